"""``ports.Keys``: a volume's passphrase, from the options or castellan."""

from __future__ import annotations

import threading
from typing import Any

from oslo_config import cfg

from computevol.model import Encryption, Reason
from computevol.model.errors import (
    ComputeVolError,
    ConfigurationError,
    Conflict,
    Unavailable,
)
from computevol.ports import Call

#: The id that Cinder records for a volume made with its ``fixed_key``.
FIXED_KEY_ID = "00000000-0000-0000-0000-000000000000"


class KeyManager:
    """``auth`` is our keystoneauth plugin, for a call that has no user's."""

    def __init__(self, conf: cfg.ConfigOpts, auth: Any) -> None:
        self._conf = conf
        self._auth = auth
        self._lock = threading.Lock()

    def passphrase(self, call: Call, encryption: Encryption) -> bytes:
        provider = str(encryption.provider)
        if provider != "luks" and provider.split(".")[-1] != "LuksEncryptor":
            raise Conflict(
                f"QEMU cannot decrypt the provider {provider!r}; use a volume "
                "type whose encryption provider is 'luks'",
                reason=Reason.UNSUPPORTED,
            )
        if encryption.key_id == FIXED_KEY_ID:
            return self._fixed()
        return self._fetch(call, encryption.key_id)

    def _fixed(self) -> bytes:
        if not self._conf.key_manager.fixed_key:
            raise ConfigurationError(
                "Cinder made this volume with its fixed key; copy its "
                "[key_manager] fixed_key"
            )
        try:
            key = bytes.fromhex(self._conf.key_manager.fixed_key)
        except ValueError:
            raise ConfigurationError(
                "[key_manager] fixed_key is not hexadecimal; copy Cinder's"
            ) from None
        return key.hex().encode()

    def _castellan(self) -> Any:
        """A new one for each call, as it keeps the last caller's token."""
        try:
            from castellan import key_manager
        except ImportError:
            raise ConfigurationError(
                "this volume's key is in a key manager; install castellan"
            ) from None
        try:
            with self._lock:  # It registers its options.
                return key_manager.API(self._conf)
        except Exception as error:
            raise ConfigurationError(
                f"castellan does not start ({error}); check [key_manager] "
                "backend and that backend's options"
            ) from None

    def _fetch(self, call: Call, key_id: str) -> bytes:
        api = self._castellan()
        from oslo_context import context as oslo

        auth = call.auth or self._auth

        # Before 5.6, castellan knows a context by its class's name.
        class RequestContext(oslo.RequestContext):
            def get_auth_plugin(self) -> Any:
                return auth

        context = RequestContext(request_id=call.request_id, overwrite=False)
        try:
            key = api.get(context, key_id)
            value = bytes(key.get_encoded())
        except Exception as error:
            raise _translate(error, key_id) from None
        if key.managed_type() == "passphrase":
            return value
        return value.hex().encode()


def _translate(error: Exception, key_id: str) -> ComputeVolError:
    from castellan.common import exception

    if isinstance(error, exception.ManagedObjectNotFoundError):
        return Conflict(
            f"the key manager has no key {key_id}; without it the volume "
            "cannot be read"
        )
    # castellan wraps whatever went wrong in an error of its own.
    cause: BaseException | None = error
    while cause is not None:
        status = getattr(cause, "status_code", None) or getattr(
            cause, "http_status", None
        )
        # barbicanclient's error for a 401 has its status only in its name.
        if (
            status in (401, 403)
            or isinstance(cause, exception.Forbidden)
            or type(cause).__name__ == "HTTPAuthError"
        ):
            return ConfigurationError(
                f"the key manager will not give out the key {key_id}. "
                "Barbican's default policy (secret:get and secret:decrypt) "
                "keeps it to the volume's project; call with its owner's "
                "token, add this user to the secret's ACL, or widen those "
                "two rules"
            )
        cause = cause.__context__
    return Unavailable(
        f"cannot get the key {key_id} ({error}); check the key manager"
    )
