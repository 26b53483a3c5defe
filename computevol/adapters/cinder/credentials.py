"""Who we are to Keystone, and where its catalog has Cinder."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import requests
from keystoneauth1 import access, session
from keystoneauth1 import exceptions as keystone
from keystoneauth1.adapter import Adapter, LegacyJsonAdapter
from keystoneauth1.plugin import AUTH_INTERFACE
from keystoneauth1.service_token import ServiceTokenAuthWrapper

from computevol.model import Reason
from computevol.model.errors import ConfigurationError, Unsent
from computevol.ports import Call

_PROJECT = re.compile(r"(?<=/v3)/[^/]+$")


@dataclasses.dataclass(frozen=True)
class Identity:
    plugin: Any = dataclasses.field(repr=False)
    project_id: str | None
    #: None for a plugin that does not tell.
    roles: frozenset[str] | None

    @property
    def admin(self) -> bool:
        return "admin" in (self.roles or ())


class _Session(session.Session):
    """After a 401, keystoneauth logs in again and resends, through these."""

    def invalidate(self, auth: Any = None) -> bool:
        super().invalidate(auth)
        return True  # also if another thread has just dropped the token

    def get_auth_headers(self, auth: Any = None) -> dict[str, str]:
        with _keystone():
            return super().get_auth_headers(auth) or {}


@dataclasses.dataclass(repr=False)
class Credentials:
    #: Our auth plugin, and the one whose token is to be the service token.
    own: Any
    service_user: Any
    service_roles: set[str]
    #: Arguments of keystoneauth's ``Adapter``.
    endpoint_filter: dict[str, Any]
    #: It has the connections and the TLS settings.
    base: session.Session
    borrowed: bool
    timeout: float
    _url: str = ""

    def session(self, call: Call) -> session.Session:
        """Has a timeout that suits the call, and none of ``base``'s retries,
        which would resend a POST."""
        remaining = max(call.remaining(), call.least)
        return _Session(
            auth=self.own,
            session=self.base.session,
            verify=self.base.verify,
            cert=self.base.cert,
            timeout=min(self.timeout, remaining),
            user_agent="computevol",
        )

    def close(self) -> None:
        if not self.borrowed:
            self.base.session.close()

    def _identify(self, call: Call, plugin: Any) -> Identity:
        client = self.session(call)
        call.waits_for("Keystone", False)
        with _keystone():
            if hasattr(plugin, "get_access"):
                return _identity(plugin, plugin.get_access(client))
            return Identity(plugin, plugin.get_project_id(client), None)

    def caller(self, call: Call) -> Identity:
        """Who makes the changes: the end user, or else we ourselves."""
        if call.auth is not None:
            call.waits_for("Keystone", False)
            with _keystone(), _users_token():
                if not call.auth.get_headers(self.session(call)):
                    raise keystone.Unauthorized()
        elif not self.own:
            raise ConfigurationError(
                "there are no credentials for Cinder; set auth_type and its "
                "options in [cinder] or [service_user], or OS_CLOUD, or the "
                "OS_* variables"
            )
        return self._identify(call, call.auth or self.own)

    def observer(self, call: Call) -> Identity:
        """Who reads: an admin if we have one, as only an admin sees hosts."""
        for plugin in (self.own, self.service_user):
            if plugin and (found := self._identify(call, plugin)).admin:
                return found
        return self.caller(call)

    def service(self, call: Call) -> Identity | None:
        """Whose token lets Cinder delete an attachment that is in use."""
        if plugin := self.service_user or self.own:
            found = self._identify(call, plugin)
            if found.roles is None or found.roles & self.service_roles:
                return found
        return None

    def validated(self, call: Call, who: Identity) -> Identity:
        """An end user as Keystone knows the token now. While Keystone is
        down, what it said at the login has to do."""
        service, client = self.service(call), self.session(call)
        if service is None or service.roles is None:
            return who  # there is no Keystone that we could ask

        def ask() -> Identity:
            reply = client.get(
                "/auth/tokens?nocatalog&allow_expired=1",
                auth=service.plugin,
                endpoint_filter={"interface": AUTH_INTERFACE, "version": 3},
                headers={"X-Subject-Token": who.plugin.get_token(client)},
                log=False,
            )
            return _identity(who.plugin, access.create(reply))

        try:
            with _keystone(), _users_token():
                try:
                    return ask()
                except keystone.NotFound:
                    if not who.plugin.invalidate():
                        raise
                    return ask()
        except Unsent:
            if who.roles is None:
                raise
            return who

    def endpoint(self, call: Call) -> str:
        """Cinder's URL without a project id."""
        self._url = self._url or self._look_up(call)
        return _PROJECT.sub("", self._url)

    def adapter(self, call: Call, who: Identity) -> LegacyJsonAdapter:
        """Sends to Cinder with ``who``'s token, and the service token."""
        auth, url = who.plugin, self.endpoint(call)
        if service := self.service(call):
            auth = ServiceTokenAuthWrapper(auth, service.plugin)
        if url != self._url:
            # The URL needs the project id, which a bare token does not tell.
            project = who.project_id or self.validated(call, who).project_id
            url = f"{url}/{project or ''}"
        return LegacyJsonAdapter(
            self.session(call),
            auth=auth,
            service_type="block-storage",
            endpoint_override=url.replace("%", "%%"),  # it is a template
            global_request_id=call.request_id,
        )

    def _look_up(self, call: Call) -> str:
        catalog = Adapter(self.session(call), **self.endpoint_filter)
        with _keystone():
            url = catalog.get_endpoint(self.own or call.auth)
        if not url:
            raise ConfigurationError(
                "the catalog has no Cinder; set [cinder] endpoint_override"
            )
        if not re.match(r"https?://[^/@]+(/|$)", url):
            raise ConfigurationError(
                "Cinder's endpoint is not a plain http or https URL; "
                "check [cinder] endpoint_override"
            )
        return url.rstrip("/")


def _identity(plugin: Any, token: Any) -> Identity:
    roles = frozenset(name.lower() for name in token.role_names or ())
    return Identity(plugin, token.project_id, roles)


@contextlib.contextmanager
def _users_token() -> Iterator[None]:
    """Keystone's answer for a token that is not valid is a 404."""
    try:
        yield
    except (keystone.NotFound, keystone.Unauthorized):
        raise ConfigurationError(
            "Keystone refuses the caller's token or password; log in again",
            reason=Reason.UNAUTHENTICATED,
        ) from None


@contextlib.contextmanager
def _keystone() -> Iterator[None]:
    """Cinder has not been asked yet, whatever goes wrong in here."""
    try:
        yield
    except (keystone.Unauthorized, keystone.Forbidden) as error:
        raise ConfigurationError(
            f"Keystone refuses the credentials (HTTP {error.http_status}); "
            "check the user, the password and the project in [cinder] and "
            "[service_user], or in the OS_* variables"
        ) from None
    except keystone.CatalogException as error:
        raise ConfigurationError(
            f"Cinder is not in the catalog: {error}; check [cinder] "
            "catalog_info and os_region_name"
        ) from None
    except keystone.HttpError as error:
        passing = error.http_status in (429, 502, 503, 504)
        raise Unsent(
            f"Keystone answered HTTP {error.http_status}; check its health, "
            "and auth_url",
            patience=8 if passing else 0,
        ) from None
    except keystone.AuthPluginException as error:
        raise ConfigurationError(
            f"the credentials are incomplete: {error}"
        ) from None
    except (keystone.ClientException, requests.RequestException) as error:
        raise Unsent(
            f"cannot log in to Keystone ({type(error).__name__}); check that "
            "it runs, and auth_url",
            patience=2,
        ) from None
    except OSError as error:
        raise ConfigurationError(f"{error}; check cafile") from None
