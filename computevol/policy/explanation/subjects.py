"""Which one of the things that bear a name is meant."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from computevol.model import Volume, as_uuid
from computevol.model.errors import InvalidRequest
from computevol.model.explanation import Reading, Server

_LISTED = 20


@dataclass(frozen=True)
class Subject:
    """An instance, a volume, both (an attachment), or neither (everything)."""

    instance_id: str | None = None
    volume_id: str | None = None
    #: What tells it from its namesakes.
    words: str = field(default="", compare=False)
    deleted: bool = field(default=False, compare=False)


class Ambiguous(InvalidRequest):
    def __init__(self, lead: str, candidates: Sequence[str] = ()) -> None:
        super().__init__(f"{lead} {'; '.join(candidates)}".strip())
        self.lead, self.candidates = lead, candidates


def id_in(given: object) -> str | None:
    """An array and its logs call a volume ``volume-ID``."""
    bare = given.removeprefix("volume-") if isinstance(given, str) else given
    return as_uuid(bare)


def of_server(server: Server) -> Subject:
    facts = _facts(server.vm_state, server.project_id)
    deleted = server.vm_state == "deleted"
    return Subject(server.id, None, f"server {server.id}{facts}", deleted)


def of_volume(volume: Volume) -> Subject:
    facts = _facts(volume.status, volume.project.project_id)
    return Subject(None, volume.id, f"volume {volume.id}{facts}")


def _facts(state: str | None, project_id: str | None) -> str:
    project = project_id and f"project {project_id}"
    return "".join(f", {each}" for each in (state, project) if each)


def only(name: str, candidates: Iterable[Subject]) -> Subject | None:
    """A deleted server counts only if nothing else has its name."""
    # A domain and its server are one, and the server's words say more.
    found = list({each: each for each in candidates}.values())
    found = [each for each in found if not each.deleted] or found
    if len(found) <= 1:
        return next(iter(found), None)
    listed = sorted(each.words for each in found)[:_LISTED]
    if len(found) > _LISTED:
        listed.append(f"and {len(found) - _LISTED} more")
    lead = f"{len(found)} things are called {name!r}; give the UUID of one:"
    raise Ambiguous(lead, listed)


def in_readings(given: str, readings: Sequence[Reading]) -> Subject | None:
    """As a search of the places would have found it."""
    uuid = id_in(given)
    return only(
        given,
        (
            subject
            for reading in readings
            for label, subject in _labels(reading)
            if label == (uuid or given)
        ),
    )


def _labels(reading: Reading) -> Iterator[tuple[str | None, Subject]]:
    """Each id and name, with what it stands for."""
    snapshot = reading.snapshot
    novas = (m for each in snapshot.instances.values() for m in each.mappings)
    held = [
        (each.instance_id, each.volume_id, each.attachment_ids)
        for each in (*snapshot.mappings, *novas)
    ] + [
        (each.instance_id or "", each.volume_id, (each.id,))
        for listed in snapshot.attachments.values()
        for each in listed
    ]
    for instance_id, volume_id, attachment_ids in held:
        yield instance_id, Subject(instance_id)
        yield volume_id, Subject(None, volume_id)
        for each in attachment_ids:
            yield each, Subject(instance_id or None, volume_id)
    yield from ((each, Subject(each)) for each in snapshot.instances)
    for domain in snapshot.domains.values():
        subject = Subject(domain.id, words=f"domain {domain.id}")
        yield from ((each, subject) for each in (domain.id, domain.name))
    for server in reading.servers.values():
        yield server.name, of_server(server)
    for volume in snapshot.volumes.values():
        yield from ((n, of_volume(volume)) for n in (volume.id, volume.name))
