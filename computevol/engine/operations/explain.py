"""explain. It changes nothing."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from computevol.engine import names, survey
from computevol.engine.dispatch import Dispatch
from computevol.engine.job import Job
from computevol.engine.operations import audit
from computevol.model import Snapshot, replace
from computevol.model.errors import ComputeVolError, NotFound
from computevol.model.explanation import Explanation, Reading
from computevol.policy.admission import arguments
from computevol.policy.diagnosis import diagnose
from computevol.policy.explanation import entries, looks, redaction
from computevol.policy.explanation.subjects import Subject, id_in

T = TypeVar("T")


def explain(call: Dispatch, given: object) -> Explanation:
    job = call.job()
    uuid, subject = id_in(given), None
    if uuid:
        # An id that nobody knows may be of a volume that Cinder has deleted.
        subject = names.by_id(job, uuid)
    elif given is not None:
        name = arguments.text(given, "id or name")
        subject = names.by_name(job, name)
        if subject is None:
            raise NotFound(
                f"no server, domain or volume is called {name!r}, as far as "
                f"{job.parts.host_name} can see; give its UUID"
            )
    readings = _read(job, subject or Subject(None, uuid))
    found = entries.entries(readings)
    if uuid and not subject and looks.show_nothing(found):
        raise NotFound(
            f"{uuid} is no server, domain, volume or attachment that "
            f"{job.parts.host_name} can see; check the id, and the region"
        )
    readings[0] = _with_past(
        job, readings[0], *looks.to_trace(found, named=given is not None)
    )
    key, unread = os.urandom(32), readings[0].unread
    safe = tuple(
        redaction.redacted(replace(each, unread=unread), key)
        for each in readings
    )
    return Explanation(entries.entries(safe), safe)


def _read(job: Job, subject: Subject) -> list[Reading]:
    """As audit does, it believes a finding only on a second look."""
    look = partial(
        survey.snapshots, job, subject.instance_id, subject.volume_id
    )
    snapshots: Sequence[Snapshot] = look()
    cases = sure = diagnose.merged(snapshots).cases
    if not all(map(diagnose.is_unreadable, cases)):
        again = look()
        if not looks.is_blinder(again, snapshots):
            snapshots, cases = again, diagnose.merged(again).cases
            sure = diagnose.confirmed(sure, cases)
    changing = looks.passing(cases, audit.unlocked(job, sure))
    machine, now = job.parts.host_name, job.now()
    return [Reading(machine, now, each, changing) for each in snapshots]


def _with_past(
    job: Job,
    reading: Reading,
    to_name: set[str],
    instance_ids: set[str],
    volume_ids: set[str],
) -> Reading:
    """Each source is asked until it fails, which loses only its details."""
    nova, trail, unread = job.parts.nova, job.parts.trail, {}

    def ask(source: str, read: Callable[[], Iterable[T]]) -> list[T]:
        try:
            return [] if source in unread else list(read())
        except ComputeVolError as error:
            unread[source] = str(error)
            return []

    servers, past, traced = [], [], instance_ids | volume_ids
    if nova and "store" not in reading.snapshot.unread:
        servers = ask("Nova's names", partial(nova.history.servers, to_name))
        # The change that detached a volume is among its last server's events.
        holders = set(instance_ids)
        for each in () if instance_ids else sorted(volume_ids):
            former = partial(nova.history.former_holders, each)
            holders.update(ask("Nova's history", former))
        for each in sorted(holders):
            read = partial(nova.history.happenings, each)
            past += ask("Nova's history", read)
    if "cinder" not in reading.snapshot.unread:
        for each in sorted(volume_ids):
            read = partial(job.cinder.messages, job.call, each)
            past += ask("Cinder's messages", read)
    if trail and traced:
        past += ask("the trail", partial(trail.read, traced))
    return replace(
        reading,
        servers={each.id: each for each in servers},
        traced=frozenset(traced),
        happenings=tuple(past),
        unread=unread,
    )
