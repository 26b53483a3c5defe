"""A reading without its secrets, on which the diagnosis is the same.

Each value of connection info that is not known to be harmless gives way to a
digest, under a key that is not kept. So values that were equal still are, and
nobody can test a guess at a password.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
from collections import abc
from typing import Any

from computevol.model import (
    ConnectionInfo,
    Device,
    Domain,
    HostState,
    OnHost,
    Source,
    Volume,
    paths_key,
    replace,
)
from computevol.model.explanation import Reading, Server

#: The keys of connection info, and of a device, that say only where it is.
_HARMLESS = {
    *("access_mode", "attachment_id", "auth_method", "encrypted", "volume_id"),
    *("device_path", "export", "name", "hosts", "ports", "cluster_name"),
    *("target_iqn", "target_lun", "target_portal", "target_wwn"),
    *("target_iqns", "target_luns", "target_portals", "target_wwns"),
    *("target_nqn", "nqn", "portals", "vol_uuid"),
    *("type", "path", "multipath_id", "scsi_wwn"),
}
#: A URL's user and password, with or without its scheme.
_LOGIN = re.compile(r"(?<=://)[^\s'\"]+@|(?<![^\s'\"=(])[^\s'\"/:@]+:\S+@")
_SETTING = re.compile(
    r"(?i)\b(\w*(?:pass|pwd|secret|token|key)\w*['\"]?\s*=\s*)[^\s&,]+"
)
#: The same in an error's text, as a dictionary's key or a command's option.
_QUOTED = re.compile(
    r"(?i)((?:['\"]\w{0,40}(?:pass|secret|token|key)\w{0,40}['\"]: ?"
    r"|--[\w-]{0,40}(?:pass|secret|token|key)[\w-]{0,40} ))[^\s,}]+"
)
#: A shorter value may as well be a word of the message that it is found in.
_TELLING = 8


def redacted(reading: Reading, key: bytes) -> Reading:
    """``key`` is random."""
    redactor = _Redactor(key)
    plain: Reading = redactor.walk(reading)
    host = redactor.host(reading.snapshot.host, plain.snapshot.host)
    unread = redactor.prose(plain.snapshot.unread)
    return replace(
        plain,
        snapshot=replace(plain.snapshot, host=host, unread=unread),
        unread=redactor.prose(plain.unread),
        happenings=tuple(
            replace(h, detail=h.detail and redactor.unquoted(h.detail))
            for h in plain.happenings
        ),
    )


def _text(text: str) -> str:
    if "@" in text:
        text = _LOGIN.sub("***@", text)
    return _SETTING.sub(r"\1***", text) if "=" in text else text


class _Redactor:
    def __init__(self, key: bytes) -> None:
        self._key = key
        #: The new key of each entry of a ``HostState``, by its old one.
        self._keys: dict[str, str] = {}
        self._secrets: set[str] = set()

    def walk(self, value: Any) -> Any:
        if type(value) is str:
            return _text(value)
        if isinstance(value, ConnectionInfo):
            new = ConnectionInfo(value.protocol, self._details(value.data))
            self._keys[value.key] = new.key
            self._keys[paths_key(value, None)] = paths_key(new, None)
            return new
        if isinstance(value, abc.Mapping):
            return {self.walk(k): self.walk(v) for k, v in value.items()}
        if isinstance(value, (tuple, list, frozenset)):
            return type(value)(map(self.walk, value))
        return (
            self._record(value) if dataclasses.is_dataclass(value) else value
        )

    def _record(self, old: Any) -> Any:
        values = {
            field.name: self.walk(getattr(old, field.name))
            for field in dataclasses.fields(old)
            if field.name != "xml"  # a disk's can hold anything
        }
        if isinstance(old, (Domain, Server, Volume)):
            values["name"] = old.name  # whatever it looks like
        elif isinstance(old, Device):
            values["info"] = self._details(old.info)
        elif isinstance(old, Source):
            values["auth_user"] = self._digest(old.auth_user)
            values["auth_secret"] = self._digest(old.auth_secret)
        elif isinstance(old, OnHost) and old.connection:
            new_key = paths_key(values["connection"], values["device"])
            self._keys[paths_key(old.connection, old.device)] = new_key
        return type(old)(**values)

    def _details(self, data: abc.Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value
            if name in _HARMLESS and _is_plain(value)
            else self._digest(value)
            for name, value in data.items()
        }

    def _digest(self, value: Any) -> Any:
        if not value or value is True:
            return value
        if isinstance(value, str) and len(value) >= _TELLING:
            self._secrets.add(value)
        text = json.dumps(value, sort_keys=True, default=str).encode()
        digest = hashlib.blake2b(text, key=self._key, digest_size=8)
        return f"hidden-{digest.hexdigest()}"

    def host(self, old: HostState, walked: HostState) -> HostState:
        """The old keys are digests of the passwords, under no key."""
        keys = self._keys
        return replace(
            walked,
            locations={
                keys[key]: self.unquoted(new) if isinstance(new, str) else new
                for key, each in old.locations.items()
                if key in keys
                for new in [self.walk(each)]
            },
            paths={
                keys[key]: self.walk(each)
                for key, each in old.paths.items()
                if key in keys
            },
        )

    def prose(self, texts: abc.Mapping[str, str]) -> dict[str, str]:
        return {name: self.unquoted(text) for name, text in texts.items()}

    def unquoted(self, text: str) -> str:
        """A driver's or a service's error may quote what it was given."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return _QUOTED.sub(r"\1***", text)


def _is_plain(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return all(map(_is_plain, value))
    if isinstance(value, str):
        return _text(value) == value
    return not isinstance(value, abc.Mapping)
