"""Values that cannot be used, or are hardly what the file's writer meant.

Nova may run with the same file, so a doubt is a warning, and oslo.config's
value stands. No message shows a value: any may have a password in it.
"""

from __future__ import annotations

import contextlib
import errno
import logging
import math
import os
import re
import stat
from collections.abc import Callable
from typing import Any, TypeVar

from oslo_config import cfg, types

from computevol.config import options
from computevol.config.lines import Configuration, Line
from computevol.model import limits
from computevol.model.errors import ConfigurationError

LOG = logging.getLogger(__name__)
T = TypeVar("T")

_FOLDERS = ("state_path", "lock_path", "nfs_mount_point_base")
#: Who this host is, and where its records are. Nothing would fail with a
#: wrong one of these, so a doubt about one is an error.
_IDENTITY = ("host", "my_ip", "my_block_storage_ip", "connection", *_FOLDERS)

_DOUBTS = {
    r"\s[#;]|^# ": "has a comment in its value; put the comment on a line of "
    "its own",
    r"\n": "goes on in an indented line; remove the indent if that line is "
    "meant to stand alone",
    r"^[\"'\u2018-\u201f\xab\xbb]": "has typographic or unmatched quotes in "
    "its value; remove them",
    r"[\0-\x08\xa0\u200b\u200e\u200f\u2060\ufeff]": "has an invisible "
    "character in its value; type it again",
}
#: In another option's value, it would get into requests and messages.
_INDENTED_SECRET = re.compile(
    r"\n((\w*(password|secret|_key)|token)\s*[=:]|.*://\S*@)", re.I
)
_KINDS: dict[type, str] = {
    types.Boolean: "true or false",
    types.Integer: "a whole number",
    types.Float: "a number",
}
_UNREADABLE = (cfg.Error, ValueError, RecursionError)

_SOURCE_TYPES = ("file", "block", "network")
_CACHE_MODES = (
    *("default", "none", "writethrough"),
    *("writeback", "directsync", "unsafe"),
)


def checked(conf: Configuration, read: Callable[[], T]) -> T:
    """Call ``read``, and check the options that it registers in any group.

    oslo.config finds a bad value only when the option is read, and then
    quotes the value and names no line.
    """
    before = _registered(conf)
    failure = None
    try:
        result = read()
    except ConfigurationError as error:
        failure = error
    except _UNREADABLE as error:
        failure = ConfigurationError(
            f"oslo.config cannot read the configuration "
            f"({type(error).__name__}); check it with oslo-config-validator"
        )
    for group, name in sorted(_registered(conf) - before):
        check(conf, group, cfg.StrOpt(name))
    if failure:
        raise failure
    return result


def check(conf: Configuration, group: str, option: cfg.Opt) -> None:
    """Raise ``ConfigurationError`` or log a warning, if there is cause."""
    name = option.dest
    line, ignored = _lines(conf, group, option)
    where = _where(group, name, line)
    typed = line.value if line else ""
    if len(typed) > limits.CONFIG_VALUE:
        raise ConfigurationError(
            f"{where} is longer than {limits.CONFIG_VALUE >> 10} KiB"
        )
    value, problem = _value(conf, group, option)
    if problem or _INDENTED_SECRET.search(typed):
        raise ConfigurationError(f"{where} {_doubt(typed) or problem}")
    strict = name in _IDENTITY
    for each in ignored[:1]:
        text = f"{_place(each)}[{group}] {name} is not read: {each.ignored}"
        _report(text, fatal=strict and not line and not _variable(group, name))
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, str) and (doubt := _doubt(item)):
            _report(f"{where} {doubt}", fatal=strict)
    if problem := _unusable(group, name, value):
        raise ConfigurationError(f"{where} {problem}")


def cache_modes(conf: Configuration) -> dict[str, str]:
    """By source type. Like Nova, pass over an entry that is wrong."""
    modes = {}
    for number, entry in enumerate(conf.libvirt.disk_cachemodes, 1):
        kind, _, mode = entry.partition("=")
        if kind in _SOURCE_TYPES and mode in _CACHE_MODES:
            modes[kind] = mode
            continue
        line, _ = _lines(conf, "libvirt", cfg.ListOpt("disk_cachemodes"))
        LOG.warning(
            "%s: entry %d is not used; write TYPE=MODE, with one of %s and "
            "one of %s",
            *(_where("libvirt", "disk_cachemodes", line), number),
            *(", ".join(_SOURCE_TYPES), ", ".join(_CACHE_MODES)),
        )
    return modes


def _registered(conf: Configuration) -> set[tuple[str, str]]:
    found = set()
    for group in conf:
        with contextlib.suppress(*_UNREADABLE):
            if isinstance(conf[group], conf.GroupAttr):
                found |= {(group, name) for name in conf[group]}
    return found


def _lines(
    conf: Configuration, group: str, option: cfg.Opt
) -> tuple[Line | None, list[Line]]:
    """The line that gives the option its value, and those that seem to."""
    names = [(group, option.dest)] + [
        (old.group or group, old.name or option.dest)
        for old in option.deprecated_opts
    ]
    # Nearly every option has one name, and then its lines are at hand.
    named = conf.lines if names[1:] else conf.named.get(option.dest, [])
    found = [each for each in named if (each.section, each.name) in names]
    ignored = [each for each in found if each.ignored]
    read = [each for each in found if not each.ignored]
    if not read or _variable(group, option.dest):
        return None, ignored
    # The last file wins, and in it the last line with the newest name.
    last = [each for each in reversed(read) if each.path == read[-1].path]
    return min(last, key=lambda x: names.index((x.section, x.name))), ignored


def _variable(group: str, name: str) -> str | None:
    """The environment variable that overrides the files, if it is set."""
    variable = f"OS_{group}__{name}".upper()
    return variable if variable in os.environ else None


def _place(line: Line | None) -> str:
    return f"{line.path}, line {line.number}: " if line else ""


def _where(group: str, name: str, line: Line | None) -> str:
    return _variable(group, name) or f"{_place(line)}[{group}] {name}"


def _value(
    conf: Configuration, group: str, option: cfg.Opt
) -> tuple[Any, str | None]:
    """The option's value, or else why it has none."""
    name = option.dest
    try:
        value = (conf if group == "DEFAULT" else conf[group])[name]
    except ValueError:
        return None, _wanted(group, name)
    except (cfg.Error, RecursionError):
        return None, (
            "names a $variable that has none; set that in these files, or "
            "write $$ for a dollar sign"
        )
    empty = value is None and option.default is not None
    if empty or (isinstance(value, float) and math.isnan(value)):
        return None, _wanted(group, name)
    return value, None


def _wanted(group: str, name: str) -> str:
    listed = dict(options.list_opts()).get(group, [])
    kind = next((each.type for each in listed if each.dest == name), None)
    if choices := getattr(kind, "choices", None):
        return f"must be one of {', '.join(choices)}"
    wanted = _KINDS.get(type(kind), "of the type that its documentation gives")
    least, most = getattr(kind, "min", None), getattr(kind, "max", None)
    return (
        f"must be {wanted}"
        + ("" if least is None else f", {least} or more")
        + ("" if most is None else f" and at most {most}")
    )


def _doubt(text: str) -> str | None:
    return next((v for k, v in _DOUBTS.items() if re.search(k, text)), None)


def _report(text: str, *, fatal: bool) -> None:
    if fatal:
        raise ConfigurationError(text)
    LOG.warning("%s", text)


def _unusable(group: str, name: str, value: Any) -> str | None:
    if name == "host" and not 0 < len(value) <= limits.TEXT:
        return f"is empty, or over {limits.TEXT} characters; name this host"
    if name == "connection":
        found = re.match(r"sqlite[^:]*:///([^?]+)", value)
        return _wrong_path(found[1], "file") if found else None
    # An empty one in [os_brick] stands for [oslo_concurrency]'s.
    if name in _FOLDERS and (value or group != "os_brick"):
        return _wrong_path(value, "folder")
    if group != "cinder" or value is None:
        return None
    if name == "timeout" and not 0 <= value <= limits.SECONDS:
        return f"must be a number, 0 or more and at most {limits.SECONDS}"
    if name in ("cafile", "certfile", "keyfile") and value:
        if not (os.path.isfile(value) or os.path.isdir(value)):
            return "names no file that this user can see; check the path"
    return None


def _wrong_path(path: str, kind: str) -> str | None:
    """One that is missing is made later, and rights are checked then."""
    if not path.startswith("/"):
        return (
            "is not an absolute path, and so would differ in each working "
            "folder; write it from / on, as ~ is not expanded"
        )
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        wrong = (errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP)
        if error.errno in wrong:
            return f"cannot be a {kind} ({error.strerror}); check the path"
        return None
    fits = stat.S_ISDIR(mode) if kind == "folder" else stat.S_ISREG(mode)
    return None if fits else f"is not a {kind}; check the path"
