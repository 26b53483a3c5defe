"""Steps that read and change the host's storage connections."""

from __future__ import annotations

import contextlib

from computevol import ports
from computevol.engine import gather
from computevol.engine.run import Run
from computevol.engine.steps.action import Action
from computevol.model import (
    Attachment,
    Device,
    Domain,
    Fact,
    HostPaths,
    HostState,
    Mapping,
    Neighbours,
    Observation,
    Source,
    State,
    Step,
    replace,
)
from computevol.model.errors import ConfigurationError, NoLibvirt, Unavailable
from computevol.policy import disks, usage
from computevol.policy.identity import Verdict, verdict
from computevol.policy.transitions import Change


def _domains(run: Run) -> list[Domain]:
    found = gather.every_domain(run.job)
    if run.job.dry_run:
        return [usage.without_own_disk(run.mapping, each) for each in found]
    return found


def _paths(run: Run, mapping: Mapping) -> HostPaths:
    return gather.host(run.host, mappings=[mapping]).of(mapping)


def _attached_here(
    run: Run, host: ports.Host, known: HostState
) -> tuple[list[Attachment] | None, HostState]:
    """This host's attachments, and where they lead. Only an admin is told."""
    try:
        here = list(run.cinder.all_attachments(run.call, here=True))
    except ConfigurationError:
        return None, known
    infos = [each.connection for each in here]
    return here, gather.host(host, connections=infos, known=known)


def _whose_device(run: Run, mapping: Mapping) -> Verdict:
    stored, domains = run.store.rows(host=mapping.host), _domains(run)
    others, host = usage.at_same_address(mapping, stored), run.host.snapshot()
    found = gather.host(host, domains, [mapping, *others])
    evidence = usage.device(mapping, others, domains, found)
    if usage.device_needs_cinder(
        mapping, run.seen, found.of(mapping), evidence
    ):
        try:
            here, found = _attached_here(run, host, found)
            at = usage.attachments_at(mapping, stored, here or (), found)
            evidence = replace(evidence, attachments=at)
        except Unavailable:
            if mapping.state is not State.DETACHING:
                raise
            evidence = replace(evidence, cinder_is_down=True)
    return verdict(mapping, evidence)


class LookAtHost(Action):
    step = Step.LOOK_AT_HOST
    locks_export = True

    def take(self, run: Run) -> None:
        mapping, left = run.mapping, run.seen.left_connected
        found = gather.host(run.host, mappings=[mapping])
        if mapping.state is State.RELEASING:
            connected = found.of(mapping).connected
            present = connected and _whose_device(run, mapping) is Verdict.OURS
            left = connected and not present
        else:
            present = usage.source_is_connected(mapping, found)
        host = Fact.PRESENT if present else Fact.ABSENT
        run.seen = replace(run.seen, host=host, left_connected=left)


class LookAtNeighbours(Action):
    step = Step.LOOK_AT_NEIGHBOURS
    locks_export = True

    def take(self, run: Run) -> None:
        mapping = run.mapping
        stored = run.store.rows(volume_id=mapping.volume_id)
        neighbours = Neighbours(
            mappings=tuple(
                run.job.on_our_clock(each)
                for each in stored
                if each.uuid != mapping.uuid
            ),
            guests=self._readers(run)
            if usage.may_have_readers(mapping, run.seen)
            else (),
            read_at=run.job.parts.clock.time(),
        )
        run.seen = replace(run.seen, neighbours=neighbours)

    def _readers(self, run: Run) -> tuple[str, ...]:
        mapping, domains = run.mapping, _domains(run)
        others = usage.at_same_address(
            mapping, run.store.rows(host=mapping.host)
        )
        host = run.host.snapshot()
        found = gather.host(host, domains, [mapping, *others])
        if not usage.at_address(mapping, domains, found):
            return ()
        here, found = _attached_here(run, host, found)
        return usage.readers(mapping, others, domains, found, here)


class Connect(Action):
    step = Step.CONNECT
    locks_export = True

    def take(self, run: Run) -> None:
        mapping, guest = run.mapping, run.seen.guest
        assert mapping.on_host.connection and guest
        run.host.describe(mapping.on_host.connection)
        with run.job.lock_connection(mapping):
            device = run.host.connect(mapping.on_host.connection)
        disks.check_saved_image(guest.image, device)
        run.mapping = replace(
            mapping, on_host=replace(mapping.on_host, device=device)
        )
        disks.check_device_type(mapping, device)
        # The same domain may look different, now that our source is known.
        guest = gather.view(run.job, run.mapping, guest.domain)
        run.seen = replace(run.seen, guest=guest)

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        device = mapping.on_host.device or Device(
            Source(kind="block", name="")
        )
        return replace(
            mapping, on_host=replace(mapping.on_host, device=device)
        ), seen

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        return mapping, replace(seen, host=Fact.PRESENT)


class Disconnect(Action):
    step = Step.DISCONNECT
    locks_export = True

    def take(self, run: Run) -> None:
        mapping = run.mapping
        has_key = mapping.disk.secret or mapping.on_host.encrypted
        if has_key:
            self._remove_secret(run)
        with run.job.lock_connection(mapping):
            if self._is_ours(run):
                _disconnect(run, mapping)
            if has_key or mapping.on_host.has_connect:
                # Under the lock, so that two sharers cannot leave it to each
                # other.
                run.mapping = self.changes(mapping, run.seen)[0]
                run.write()

    def rehearse(self, run: Run) -> None:
        self._is_ours(run)

    def _remove_secret(self, run: Run) -> None:
        mapping = run.mapping
        stored = run.store.rows(host=mapping.host, volume_id=mapping.volume_id)
        domains = gather.every_domain(run.job)
        if not usage.secret_is_shared(mapping, stored, domains):
            with contextlib.suppress(NoLibvirt):  # this is a controller
                run.guest.remove_secret(mapping.volume_id)

    def _is_ours(self, run: Run) -> bool:
        if not run.mapping.on_host.has_connect:
            return False
        said = _whose_device(run, run.mapping)
        run.seen = replace(
            run.seen,
            left_connected=said is not Verdict.OURS,
            # What is unproven is judged again before the release.
            host=Fact.UNKNOWN if said is Verdict.UNPROVEN else Fact.ABSENT,
        )
        return said is Verdict.OURS

    def expects(self, mapping: Mapping, seen: Observation) -> Change:
        return mapping, replace(seen, host=Fact.ABSENT)

    def changes(self, mapping: Mapping, seen: Observation) -> Change:
        disk = replace(
            mapping.disk,
            secret=None,
            left_definition=False,
            unplug_asked_at=None,
        )
        return (
            replace(mapping, state=State.RELEASING, disk=disk),
            replace(seen, unlocked=False, neighbours=None),
        )


def _disconnect(run: Run, mapping: Mapping) -> None:
    on_host, force = mapping.on_host, run.mapping.request.force
    assert on_host.connection is not None
    run.host.disconnect(on_host.connection, on_host.device, force=force)


def disconnect_for_neighbours(run: Run) -> None:
    """Before an export goes, remove a device that only a neighbour knows."""
    assert run.seen.neighbours is not None
    others = run.seen.neighbours.mappings
    for other in usage.may_know_a_device(run.mapping, others):
        with run.job.lock_connection(other):
            found = _paths(run, other)
            if found.connected and not found.mount:
                if _whose_device(run, other) is Verdict.OURS:
                    _disconnect(run, other)
