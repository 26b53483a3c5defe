"""Who we are to Keystone, and where its catalog has Cinder."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Iterator
from typing import Any

import requests
from keystoneauth1 import access, loading, session
from keystoneauth1 import exceptions as keystone
from keystoneauth1.plugin import AUTH_INTERFACE
from oslo_config import cfg

from computevol.config import files as config
from computevol.model.errors import ConfigurationError, Unsent
from computevol.ports import Call

DEFAULT_TIMEOUT = 60.0
# A deadline cuts a read or a login short, but not below this.
_SHORTEST_TIMEOUT = 10.0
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


class Credentials:
    def __init__(self, conf: cfg.ConfigOpts, given: Any = None) -> None:
        self._conf = conf
        self._given = given
        self._url: tuple[str, bool] | None = None
        with config.reading():
            for group in ("cinder", "service_user"):
                loading.register_auth_conf_options(conf, group)
                loading.register_session_conf_options(conf, group)
            loading.register_adapter_conf_options(
                conf, "cinder", include_deprecated=False
            )
            service = _from_section(conf, "service_user")
            own = getattr(given, "auth", None) or _from_section(conf, "cinder")
            self._configured = bool(own or service)
            self._own = own or service or _from_environment()
            sent = conf.service_user.send_service_user_token
            self._service = service if sent else None
            options = dict(conf.cinder)  # a bad value shows when it is read
        self._timeout = options["timeout"] or DEFAULT_TIMEOUT
        if self._timeout < 0:
            raise ConfigurationError(
                "give [cinder] timeout as seconds above 0"
            )

    @functools.cached_property
    def _base(self) -> session.Session:
        if self._given is not None:
            return self._given  # type: ignore[no-any-return]
        made = loading.load_session_from_conf_options(self._conf, "cinder")
        if not self._conf.cinder.cafile and os.environ.get("OS_CACERT"):
            made.verify = made.verify and os.environ["OS_CACERT"]
        size = self._conf.cinder.max_concurrent_calls
        for scheme in ("http://", "https://"):
            pool = session.TCPKeepAliveAdapter(pool_maxsize=size)
            made.session.mount(scheme, pool)
        return made

    def session(self, call: Call | None = None) -> session.Session:
        """Shares the connections, and has a timeout that suits the call."""
        base = self._base
        timeout = base.timeout or self._timeout
        if call is not None:
            timeout = min(timeout, max(call.remaining(), _SHORTEST_TIMEOUT))
        return session.Session(
            auth=self._own,
            session=base.session,
            verify=base.verify,
            cert=base.cert,
            timeout=timeout,
            user_agent="computevol",
        )

    def close(self) -> None:
        if self._given is None and "_base" in vars(self):
            self._base.session.close()

    def _identify(self, call: Call, plugin: Any) -> Identity:
        with _keystone():
            if not hasattr(plugin, "get_access"):
                project = plugin.get_project_id(self.session(call))
                return Identity(plugin, project, None)
            return _identity(plugin, plugin.get_access(self.session(call)))

    def caller(self, call: Call) -> Identity:
        """Who makes the changes: the end user, or else we ourselves."""
        if not (call.auth or self._own):
            raise ConfigurationError(
                "there are no credentials for Cinder; set auth_type and its "
                "options in [cinder] or [service_user], or OS_CLOUD, or the "
                "OS_* variables"
            )
        if call.auth is None:
            return self._identify(call, self._own)
        with _keystone(), _users_token():
            call.auth.get_token(self.session(call))
        return self._identify(call, call.auth)

    def validated(self, call: Call, who: Identity) -> Identity:
        """An end user as Keystone knows the token now. While Keystone is
        down, what it said at the login has to do."""
        service = self.service(call)
        if service is None or service.roles is None:
            return who  # there is no Keystone that we could ask
        try:
            with _keystone(), _users_token():
                token = self._validate(call, service, who)
        except Unsent:
            if who.roles is None:
                raise
            return who
        return _identity(who.plugin, token)

    def _validate(self, call: Call, service: Identity, who: Identity) -> Any:
        client = self.session(call)

        def ask() -> Any:
            reply = client.get(
                "/auth/tokens?nocatalog&allow_expired=1",
                auth=service.plugin,
                endpoint_filter={"interface": AUTH_INTERFACE, "version": 3},
                headers={"X-Subject-Token": who.plugin.get_token(client)},
                log=False,
            )
            return access.create(reply)

        try:
            return ask()
        except keystone.NotFound:
            if not who.plugin.invalidate():
                raise
            return ask()

    def observer(self, call: Call) -> Identity:
        """Who reads: an admin if we have one, as only an admin sees hosts."""
        for plugin in (self._own, self._service):
            if plugin and (found := self._identify(call, plugin)).admin:
                return found
        return self.caller(call)

    def service(self, call: Call) -> Identity | None:
        """Whose token lets Cinder delete an attachment that is in use."""
        wanted = {r.lower() for r in self._conf.cinder.service_token_roles}
        if plugin := self._service or self._own:
            found = self._identify(call, plugin)
            if found.roles is None or found.roles & wanted:
                return found
        return None

    def headers(self, call: Call, who: Identity) -> dict[str, str]:
        service = self.service(call)
        with _keystone():
            headers = dict(who.plugin.get_headers(self.session(call)) or {})
            if service:
                token = service.plugin.get_token(self.session(call))
                headers["X-Service-Token"] = token
        return headers

    def log_in_again(self, who: Identity) -> None:
        for plugin in (who.plugin, self._service or self._own):
            if plugin:
                plugin.invalidate()

    def endpoint(self, call: Call) -> str:
        """Cinder's URL without a project id."""
        return self._locate(call)[0]

    def url(self, call: Call, who: Identity) -> str:
        base, with_project = self._locate(call)
        return f"{base}/{who.project_id}" if with_project else base

    def _locate(self, call: Call) -> tuple[str, bool]:
        if self._url is None:
            options = self._conf.cinder
            url = options.endpoint_override or options.endpoint_template
            url = (url or self._from_catalog(call)).rstrip("/")
            if not re.match(r"https?://[^/@]+(/|$)", url):
                raise ConfigurationError(
                    "Cinder's endpoint is not a plain http or https URL; "
                    "check [cinder] endpoint_override"
                )
            base = _PROJECT.sub("", url)
            self._url = base, base != url
        return self._url

    def _from_catalog(self, call: Call) -> str:
        options = self._conf.cinder
        kind, name, interface = (options.catalog_info + "::").split(":")[:3]
        region = options.os_region_name or options.region_name
        if not self._configured:
            region = region or _environment_region()
        with _keystone():
            url = (self._own or call.auth).get_endpoint(
                self.session(call),
                service_type=options.service_type or kind,
                service_name=options.service_name or name or None,
                interface=options.valid_interfaces
                or interface.removesuffix("URL")
                or "public",
                region_name=region,
            )
        if not url:
            raise ConfigurationError(
                "the catalog has no Cinder; set [cinder] endpoint_override"
            )
        return str(url)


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
            "Keystone refuses the caller's token or password; log in again"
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


def _from_section(conf: cfg.ConfigOpts, group: str) -> Any:
    try:
        return loading.load_auth_from_conf_options(conf, group)
    except keystone.AuthPluginException as error:
        raise ConfigurationError(f"[{group}]: {error}") from None


@functools.cache
def _cloud(name: str) -> Any:
    try:
        from openstack import config as clouds
    except ImportError:
        raise ConfigurationError(
            "OS_CLOUD needs openstacksdk; install computevol's 'clouds' "
            "extra, or use the OS_* variables"
        ) from None
    try:
        return clouds.OpenStackConfig().get_one(name)
    except Exception as error:
        raise ConfigurationError(
            f"cannot use cloud {name!r} ({type(error).__name__}); check "
            "OS_CLOUD and clouds.yaml"
        ) from None


def _environment_region() -> str | None:
    if name := os.environ.get("OS_CLOUD"):
        return _cloud(name).get_region_name() or None
    return os.environ.get("OS_REGION_NAME")


def _from_environment() -> Any:
    if name := os.environ.get("OS_CLOUD"):
        return _cloud(name).get_auth()
    if not os.environ.get("OS_AUTH_URL"):
        return None
    try:
        loader: Any = loading.get_plugin_loader(
            os.environ.get("OS_AUTH_TYPE") or "password"
        )
        return loader.load_from_options_getter(
            lambda option: os.environ.get(f"OS_{option.dest.upper()}")
        )
    except keystone.AuthPluginException as error:
        raise ConfigurationError(f"the OS_* variables: {error}") from None
