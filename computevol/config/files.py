"""From configuration files to the values that oslo.config finds in them."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
from collections.abc import Iterable, Iterator

from keystoneauth1 import loading
from oslo_config import cfg

from computevol.adapters.files import read
from computevol.config import lines, options, values
from computevol.model import limits
from computevol.model.errors import ConfigurationError


def load(
    files: Iterable[str | os.PathLike[str]] | None,
    folders: Iterable[str | os.PathLike[str]] = (),
) -> lines.Configuration:
    """A private set of options: the agent's global one is left alone."""
    if files is None and not folders:
        files = cfg.find_config_files("computevol", "computevol")
        folders = cfg.find_config_dirs("computevol", "computevol")
    paths = _paths(files or (), "files")
    for folder in _paths(folders or (), "folders"):
        paths = _paths(paths + _files_in(folder), "files")
    conf = lines.Configuration(_texts(paths))
    for group, members in options.GROUPS.items():
        conf.register_opts(members, None if group == "DEFAULT" else group)
    _register_variables(conf)
    values.checked(
        conf, lambda: conf([], default_config_files=[], default_config_dirs=[])
    )
    _default_addresses(conf)
    for group, members in options.GROUPS.items():
        for option in members:
            values.check(conf, group, option)
    values.checked(conf, lambda: _register_auth_types(conf))
    return conf


def _paths(given: Iterable[str | os.PathLike[str]], what: str) -> list[str]:
    if isinstance(given, (str, os.PathLike)):
        given = [given]
    try:
        named = limits.listed(given, limits.CONFIG_FILES, f"config {what}")
        return [os.path.expanduser(os.fsdecode(each)) for each in named]
    except (TypeError, ValueError) as error:
        raise ConfigurationError(str(error)) from None


def _files_in(folder: str) -> list[str]:
    if not os.path.isdir(folder):
        raise ConfigurationError(
            f"there is no config folder {folder}; check its name"
        )
    found = glob.iglob(glob.escape(folder) + "/*.conf")
    return sorted(itertools.islice(found, limits.CONFIG_FILES + 1))


def _texts(paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    room = limits.CONFIG_BYTES
    for path in paths:
        try:
            content = read(path, room)
        except (OSError, ValueError) as error:
            raise ConfigurationError(
                f"cannot read the config file {path}: "
                f"{getattr(error, 'strerror', error)}; check its name and its "
                "permissions"
            ) from None
        if (room := room - len(content)) < 0:
            raise ConfigurationError(
                f"with {path}, the config files are larger than "
                f"{limits.CONFIG_BYTES >> 20} MiB; check its name"
            )
        yield path, _decoded(path, content)


def _decoded(path: str, content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
    # Raised out here, with no context: that holds the file's passwords.
    raise ConfigurationError(
        f"{path}, line {number}: this is not UTF-8 text; save the file as "
        "UTF-8, and not as UTF-16 or Windows-1252"
    )


def _register_variables(conf: lines.Configuration) -> None:
    """Nova's own options can be ``$variables``, though we do not know them."""
    used = {name for line in conf.lines for name in line.variables}
    for line in conf.lines:
        if line.name not in used or line.ignored:
            continue
        if line.section == "libvirt" and line.name not in conf.libvirt:
            conf.register_opt(cfg.StrOpt(line.name), "libvirt")
        elif line.section == "DEFAULT" and line.name not in conf:
            with contextlib.suppress(ValueError):  # a name of oslo.config's
                conf.register_opt(cfg.StrOpt(line.name))


def _default_addresses(conf: lines.Configuration) -> None:
    """As ``$variables`` they need Nova's defaults, which take a look-up."""
    used = {name for line in conf.lines for name in line.variables}
    if "my_block_storage_ip" in used:
        conf.set_default("my_block_storage_ip", "$my_ip")
        used.add("my_ip")
    given = conf.named.get("my_ip", ())
    if "my_ip" in used and not any(x.section == "DEFAULT" for x in given):
        from oslo_utils import netutils

        conf.set_default("my_ip", netutils.get_my_ipv4())


def _register_auth_types(conf: cfg.ConfigOpts) -> None:
    """They are checked before keystoneauth has them: it logs a wrong one."""
    for group in ("cinder", "service_user"):
        loading.register_auth_conf_options(conf, group)
