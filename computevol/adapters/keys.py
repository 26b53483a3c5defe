"""``ports.Keys``: a volume's passphrase, from the options or castellan."""

from __future__ import annotations

import threading
from typing import Any

from oslo_config import cfg

from computevol.model import Encryption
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
        self._api: Any = None
        self._lock = threading.Lock()

    def passphrase(self, call: Call, encryption: Encryption) -> bytes:
        provider = str(encryption.provider)
        if provider != "luks" and provider.split(".")[-1] != "LuksEncryptor":
            raise Conflict(
                f"QEMU cannot decrypt the provider {provider!r}; use a volume "
                "type whose encryption provider is 'luks'"
            )
        if self._conf.key_manager.fixed_key and (
            encryption.key_id == FIXED_KEY_ID or not self._names_backend()
        ):
            return self._fixed()
        return self._fetch(call, encryption.key_id)

    def _fixed(self) -> bytes:
        try:
            key = bytes.fromhex(self._conf.key_manager.fixed_key)
        except ValueError:
            raise ConfigurationError(
                "[key_manager] fixed_key is not hexadecimal; copy Cinder's"
            ) from None
        return key.hex().encode()

    def _names_backend(self) -> bool:
        """Whether the cloud is on its way from a fixed key to castellan."""
        try:
            from castellan.key_manager import key_manager_opts
        except ImportError:
            return False
        conf = self._conf
        with self._lock:
            conf.register_opts(key_manager_opts, group="key_manager")
        origin = conf.get_location("backend", "key_manager")
        return bool(
            origin
            and origin.location is not cfg.Locations.opt_default
            and not conf.key_manager.backend.endswith("ConfKeyManager")
        )

    def _castellan(self) -> Any:
        with self._lock:
            if self._api is None:
                try:
                    from castellan import key_manager
                except ImportError:
                    raise ConfigurationError(
                        "an encrypted volume needs a key manager; install "
                        "castellan, or set [key_manager] fixed_key"
                    ) from None
                try:
                    self._api = key_manager.API(self._conf)
                except Exception as error:
                    raise ConfigurationError(
                        f"castellan does not start ({error}); check "
                        "[key_manager] backend and that backend's options"
                    ) from None
            return self._api

    def _fetch(self, call: Call, key_id: str) -> bytes:
        api = self._castellan()
        from oslo_context.context import RequestContext

        auth = call.auth or self._auth

        class Context(RequestContext):
            def get_auth_plugin(self) -> Any:
                return auth

        context = Context(request_id=call.request_id, overwrite=False)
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
                f"the key manager will not give out the key {key_id}; call "
                "with its owner's token, or let this user read it"
            )
        cause = cause.__context__
    return Unavailable(
        f"cannot get the key {key_id} ({error}); check the key manager"
    )
