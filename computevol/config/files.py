"""Reading configuration files, as people and deployment tools save them."""

from __future__ import annotations

import codecs
import contextlib
import glob
import os
import re
from collections.abc import Iterator, Sequence

from oslo_config import cfg

from computevol.config import options
from computevol.model.errors import ConfigurationError

Path = str | os.PathLike[str]

_CACHE_MODES = ("none", "writethrough", "writeback", "directsync", "unsafe")
# Indenting a file's sections or options does not make them one long value.
_INDENT = re.compile(r"^[ \t]+(?=[#;]|\[\w+\]\s*$|\w+\s*=)", re.M)


def _text(path: str) -> str:
    """The file's text, in the one form that oslo.config reads."""
    try:
        with open(path, "rb") as file:
            raw = file.read()
    except OSError as error:
        raise ConfigurationError(
            f"cannot read the config file {path}: {error.strerror}; check "
            "its name and its permissions"
        ) from None
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    text = _INDENT.sub("", re.sub(r"\r\n?", "\n", text))
    text = re.sub(r"^[#;].*", "#", text, flags=re.M)
    return re.sub(r"^\w+(?=\s*=)", lambda m: m[0].lower(), text, flags=re.M)


def _paths(files: Sequence[Path] | None, folders: Sequence[Path]) -> list[str]:
    if isinstance(files, str | os.PathLike):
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


def _parse(conf: cfg.ConfigOpts, texts: list[tuple[str, str]]) -> None:
    """oslo.config reads only files, and these hold passwords: use memory."""
    with contextlib.ExitStack() as stack:
        names = {}
        for path, text in texts:
            file = stack.enter_context(open(os.memfd_create("config"), "w"))
            try:
                file.write(text)
            except UnicodeEncodeError:
                raise ConfigurationError(
                    f"{path} has a character that the locale lacks; set "
                    "LC_ALL=C.UTF-8"
                ) from None
            file.flush()
            names[f"/proc/self/fd/{file.fileno()}"] = path
        try:
            conf([], default_config_files=[*names], default_config_dirs=[])
        except cfg.ConfigFileParseError as error:
            # The rest of its text is the line, which may hold a password.
            where = re.search(r":(\d+), ", str(error))
            raise ConfigurationError(
                f"cannot read {names.get(error.config_file)}, line "
                f"{where[1] if where else '?'}; a config file has only "
                "[section], name = value and # comment lines"
            ) from None


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """oslo.config finds a bad value only when the option is read."""
    try:
        yield
    except cfg.NoSuchOptError:
        raise ConfigurationError(
            "a value in the configuration names a $variable that has none; "
            "write $$ for a dollar sign"
        ) from None
    except (cfg.Error, ValueError) as error:
        text = re.sub(r" from LocationInfo\(.*?'\)", "", str(error))
        raise ConfigurationError(f"mend the configuration: {text}") from None


def load(
    files: Sequence[Path] | None, folders: Sequence[Path] = ()
) -> cfg.ConfigOpts:
    """A private set of options: the agent's global one is left alone."""
    texts = [(path, _text(path)) for path in _paths(files, folders)]
    conf = cfg.ConfigOpts()
    for group, members in options.GROUPS.items():
        conf.register_opts(members, None if group == "DEFAULT" else group)
    # Any option of [DEFAULT] can be a $variable, whether we know it or not.
    whole = "\n".join(text for _, text in texts)
    defined = set(re.findall(r"^([a-z]\w*)\s*=", whole, re.M))
    for name in defined & set(re.findall(r"\$\{?(\w+)", whole)):
        if not hasattr(cfg.ConfigOpts, name) and name not in conf:
            conf.register_opt(cfg.StrOpt(name))
    with reading():
        _parse(conf, texts)
        for group, members in options.GROUPS.items():
            values = conf if group == "DEFAULT" else conf[group]
            for option in members:
                value = str(values[option.dest])
                if not option.secret and re.search(r"\s[#;]", value):
                    raise ConfigurationError(
                        f"[{group}] {option.dest} is {value!r}; put the "
                        "comment on a line of its own"
                    )
    if not conf.host:
        raise ConfigurationError("[DEFAULT] host is empty; name this host")
    return conf


def cache_modes(conf: cfg.ConfigOpts) -> dict[str, str]:
    modes = {}
    for entry in conf.libvirt.disk_cachemodes:
        kind, _, mode = (part.strip(" \"'") for part in entry.partition("="))
        if mode not in (*_CACHE_MODES, "default"):
            raise ConfigurationError(
                f"[libvirt] disk_cachemodes has {entry!r}; use TYPE=MODE with "
                f"one of {', '.join(_CACHE_MODES)}"
            )
        modes[kind] = mode
    return modes
