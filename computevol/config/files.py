"""From configuration files to the values that oslo.config finds in them."""

from __future__ import annotations

import contextlib
import glob
import locale
import os
import pathlib
import re
import tempfile
from collections.abc import Iterator, Sequence

from keystoneauth1 import loading
from oslo_config import cfg

from computevol.config import lines, options, values
from computevol.model.errors import ConfigurationError


def load(
    files: Sequence[str | os.PathLike[str]] | None,
    folders: Sequence[str | os.PathLike[str]] = (),
) -> lines.Configuration:
    """A private set of options: the agent's global one is left alone."""
    texts = [(path, _text(path)) for path in _paths(files, folders)]
    conf = lines.Configuration(texts)
    for group, members in options.GROUPS.items():
        conf.register_opts(members, None if group == "DEFAULT" else group)
    _register_variables(conf)
    values.checked(conf, lambda: _parse(conf, texts))
    for group, members in options.GROUPS.items():
        for option in members:
            values.check(conf, group, option)
    values.checked(conf, lambda: _register_auth_types(conf))
    return conf


def _paths(
    files: Sequence[str | os.PathLike[str]] | None,
    folders: Sequence[str | os.PathLike[str]],
) -> list[str]:
    if isinstance(files, (str, os.PathLike)):
        files = [files]
    if files is None and not folders:
        files = cfg.find_config_files("computevol", "computevol")
        folders = cfg.find_config_dirs("computevol", "computevol")
    paths = [os.path.expanduser(each) for each in files or ()]
    for folder in map(os.path.expanduser, folders):
        if not os.path.isdir(folder):
            raise ConfigurationError(
                f"there is no config folder {folder}; check its name"
            )
        paths += sorted(glob.glob(glob.escape(folder) + "/*.conf"))
    return paths


def _text(path: str) -> str:
    try:
        return pathlib.Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        problem = (
            f"cannot read the config file {path}: {error.strerror}; check "
            "its name and its permissions"
        )
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        problem = (
            f"{path}, line {number}: this is not UTF-8 text; save the file "
            "as UTF-8, and not as UTF-16 or Windows-1252"
        )
    # Raised out here, with no context: that holds the file's passwords.
    raise ConfigurationError(problem)


def _register_variables(conf: lines.Configuration) -> None:
    """Nova's own options can be ``$variables``, though we do not know them."""
    used = {
        name
        for line in conf.lines
        for name in re.findall(r"\$\{?(?:libvirt\.)?(\w+)", line.value)
    }
    for line in conf.lines:
        if line.name not in used or line.ignored:
            continue
        if line.section == "libvirt" and line.name not in conf.libvirt:
            conf.register_opt(cfg.StrOpt(line.name), "libvirt")
        elif line.section == "DEFAULT" and line.name not in conf:
            with contextlib.suppress(ValueError):  # a name of oslo.config's
                conf.register_opt(cfg.StrOpt(line.name))


def _register_auth_types(conf: cfg.ConfigOpts) -> None:
    """They are checked before keystoneauth has them: it logs a wrong one."""
    for group in ("cinder", "service_user"):
        loading.register_auth_conf_options(conf, group)


def _parse(conf: cfg.ConfigOpts, texts: list[tuple[str, str]]) -> None:
    """oslo.config takes only file names, and no byte-order mark. So it gets
    copies, which are nameless and in memory, as they hold passwords."""
    with contextlib.ExitStack() as stack:
        names = [stack.enter_context(_copy(*each)) for each in texts]
        conf([], default_config_files=names, default_config_dirs=[])


@contextlib.contextmanager
def _copy(path: str, text: str) -> Iterator[str]:
    encoding = locale.getpreferredencoding(False)  # as oslo.config opens it
    content = text.encode(encoding, errors="replace")
    rows = zip(text.split("\n"), content.decode(encoding).split("\n"))
    for number, (row, copied) in enumerate(rows, 1):
        if row != copied and not row.startswith(("#", ";")):
            raise ConfigurationError(
                f"{path}, line {number}: it has a character that the locale "
                "lacks; set LC_ALL=C.UTF-8"
            )
    try:
        with tempfile.TemporaryFile(dir="/dev/shm") as file:
            file.write(content)
            file.flush()
            yield f"/proc/self/fd/{file.fileno()}"
    except OSError as error:
        raise ConfigurationError(
            f"cannot read {path} by way of /dev/shm: {error.strerror}"
        ) from None
