"""Credentials from the options, from clouds.yaml or from the environment."""

from __future__ import annotations

import os
import ssl
from typing import Any

from keystoneauth1 import loading, session
from keystoneauth1.exceptions import AuthPluginException
from oslo_config import cfg
from requests.adapters import DEFAULT_POOLSIZE, HTTPAdapter

from computevol.adapters.cinder import Credentials
from computevol.model.errors import ConfigurationError

DEFAULT_TIMEOUT = 60.0


def load_credentials(conf: cfg.ConfigOpts, given: Any = None) -> Credentials:
    """``given`` is the agent's session. A bad value raises oslo's error."""
    for group in ("cinder", "service_user"):
        loading.register_auth_conf_options(conf, group)
        loading.register_session_conf_options(conf, group)
    loading.register_adapter_conf_options(
        conf, "cinder", include_deprecated=False
    )
    service = _from_section(conf, "service_user")
    own = getattr(given, "auth", None) or _from_section(conf, "cinder")
    own, region = own or service, None
    if not own:
        own, region = _from_environment()
    options = dict(conf.cinder)  # a bad value shows when it is read
    timeout = options["timeout"] or DEFAULT_TIMEOUT
    base = given or _session(conf)
    return Credentials(
        own=own,
        service_user=service
        if conf.service_user.send_service_user_token
        else None,
        service_roles={r.lower() for r in options["service_token_roles"]},
        endpoint_filter=_endpoint_filter(conf.cinder, region),
        base=base,
        borrowed=base is given,
        timeout=base.timeout or timeout,
    )


def _session(conf: cfg.ConfigOpts) -> session.Session:
    try:
        made = loading.load_session_from_conf_options(conf, "cinder")
    except ssl.SSLError as error:
        raise ConfigurationError(f"[cinder] tls_ciphers: {error}") from None
    if made.verify and not conf.cinder.cafile:
        made.verify = os.environ.get("OS_CACERT") or made.verify
    # keystoneauth's own adapters, as they have the TLS options.
    for adapter in made.session.adapters.values():
        assert isinstance(adapter, HTTPAdapter)
        size = conf.cinder.max_concurrent_calls
        adapter.init_poolmanager(DEFAULT_POOLSIZE, size)
    return made


def _endpoint_filter(options: Any, region: str | None) -> dict[str, Any]:
    """Not all of keystoneauth's options: its retries resend a POST, and a
    version costs a discovery call."""
    kind, name, interface = (options.catalog_info + "::").split(":")[:3]
    url = options.endpoint_override or options.endpoint_template
    return {
        "endpoint_override": url,
        "service_type": options.service_type or kind,
        "service_name": options.service_name or name,
        "interface": options.valid_interfaces or interface,
        "region_name": options.os_region_name or options.region_name or region,
    }


def _from_section(conf: cfg.ConfigOpts, group: str) -> Any:
    try:
        return loading.load_auth_from_conf_options(conf, group)
    except AuthPluginException as error:
        raise ConfigurationError(f"[{group}]: {error}") from None


def _from_environment() -> tuple[Any, str | None]:
    """The auth plugin, if there is one, and the region."""
    if name := os.environ.get("OS_CLOUD"):
        return _from_clouds_yaml(name)
    region = os.environ.get("OS_REGION_NAME")
    if not os.environ.get("OS_AUTH_URL"):
        return None, region
    try:
        loader: Any = loading.get_plugin_loader(
            os.environ.get("OS_AUTH_TYPE") or "password"
        )
        plugin = loader.load_from_options_getter(
            lambda option: os.environ.get(f"OS_{option.dest.upper()}")
        )
    except AuthPluginException as error:
        raise ConfigurationError(f"the OS_* variables: {error}") from None
    return plugin, region


def _from_clouds_yaml(name: str) -> tuple[Any, str | None]:
    try:
        from openstack import config as clouds
    except ImportError:
        raise ConfigurationError(
            "OS_CLOUD needs openstacksdk; install computevol's 'clouds' "
            "extra, or use the OS_* variables"
        ) from None
    try:
        cloud = clouds.OpenStackConfig().get_one(name)
    except Exception as error:
        raise ConfigurationError(
            f"cannot use cloud {name!r} ({type(error).__name__}); check "
            "OS_CLOUD and clouds.yaml"
        ) from None
    return cloud.get_auth(), cloud.get_region_name()
