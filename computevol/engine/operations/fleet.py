"""The three steps of a fleet's audit. None of them changes anything."""

from __future__ import annotations

import uuid
from collections import abc
from collections.abc import Iterator, Sequence
from functools import partial

from computevol import ports
from computevol.engine import gather, survey
from computevol.engine.dispatch import Dispatch
from computevol.engine.gate import Share
from computevol.engine.job import Job, lock_name
from computevol.model import ComputeHosts, NovaInstance, Snapshot, replace
from computevol.model.errors import ComputeVolError, InvalidRequest
from computevol.model.fleet import Answers, HostRecord, Questions, Records
from computevol.policy.fleet import addresses, node, verdict
from computevol.policy.fleet.tally import Tally
from computevol.ports.fleet import Cloud


def read(
    call: Dispatch, cloud: Cloud, hosts: Sequence[str]
) -> tuple[Records, list[Questions]]:
    """Cinder and every cell, once. ``hosts`` are asked beside Nova's."""
    job, run, place = call.job(), str(uuid.uuid4()), "store"
    try:
        cells = job.patiently(partial(job.aside, cloud.cells, Share.ALL))
        place = "cinder"
        # Only within one read is a listing not held whole.
        listings = partial(_read, job, cloud, cells, run, hosts)
        return job.patiently(partial(job.aside, listings, Share.ALL))
    except ComputeVolError as error:
        unknown = dict.fromkeys(hosts, HostRecord())
        return Records(run, unknown, unread={place: str(error)}), []


def _read(
    job: Job,
    cloud: Cloud,
    cells: abc.Mapping[str, ports.Nova],
    run: str,
    hosts: Sequence[str],
) -> tuple[Records, list[Questions]]:
    tally, unread = Tally(run, hosts), {}
    tally.attachments(cloud.attachments(job.call))
    for name, cell in cells.items():
        try:
            tally.cell(name, job.patiently(cell.compute_hosts))
        except ComputeVolError as error:
            unread[name] = str(error)

    def instances() -> Iterator[tuple[str, NovaInstance]]:
        for name, cell in cells.items():
            try:
                if name not in unread:
                    yield from ((name, each) for each in cell.instances(None))
            except ComputeVolError as error:
                unread[name] = str(error)

    tally.sift(instances(), job.cinder.all_volumes(job.call))
    for host, status in tally.unplaced():
        listing = cloud.cinder_of(host).all_attachments
        tally.place(host, listing(job.call, status=status, here=True))
    records, questions = tally.results()
    return replace(records, unread_cells=unread), questions


def snapshot(call: Dispatch, questions: Questions) -> Answers:
    """It reads the guests, the host and our own store, and no service."""
    job, name = call.job(), call.parts.host_name
    if questions.host_name != name:
        raise InvalidRequest(
            f"these questions are for {questions.host_name}, and this host's "
            f"name is {name}; check [DEFAULT] host, and computevol_host"
        )
    busy: set[str] = set()

    def mappings(job: Job, found: Snapshot) -> Snapshot:
        rows = job.store.rows(host=name)
        locks = {lock_name(m.instance_id, m.volume_id): m for m in rows}
        held = job.parts.locks.held(list(locks)) if locks else ()
        busy.update(locks[each].instance_id for each in held)
        bare = map(addresses.without_secrets, rows)
        return replace(found, mappings=tuple(bare))

    readers: list[tuple[str, survey.Reader]] = [
        ("store", mappings),
        ("guest", survey.domains),
        ("host", partial(_host, questions)),
        ("guest", partial(_capacities, questions)),
    ]
    found = survey.read_places(job, Snapshot(name), readers)
    return node.answers(questions, found, busy)


def _host(questions: Questions, job: Job, found: Snapshot) -> Snapshot:
    port, domains = job.host.snapshot(), found.domains.values()
    asked = list(node.connections(questions))
    look = partial(
        gather.host, port, domains, found.mappings, asked, with_devices=True
    )
    return replace(found, host=job.aside(look, Share.HALF))


def _capacities(questions: Questions, job: Job, found: Snapshot) -> Snapshot:
    return survey.measured(job, found, node.disks_to_measure(questions, found))


def judge(
    call: Dispatch,
    cloud: Cloud,
    records: Records,
    given: abc.Mapping[str, Answers | str],
) -> verdict.Verdict:
    """It reads again only what Nova, Cinder or a host has cast doubt on.

    :param given: each host's answers, or why there are none.
    """
    job, parts = call.job(), call.parts
    cells: abc.Mapping[str, ports.Nova] = {}
    try:
        if not records.unread:
            cells = job.patiently(partial(job.aside, cloud.cells, Share.ALL))
    except ComputeVolError as error:
        records = replace(records, unread={"store": str(error)})
    blank = Snapshot(
        None,
        taken_at=parts.clock.time(),
        grace_time=parts.grace_time,
        stale_time=parts.stale_time,
    )

    def job_in(cell: str | None, host: str) -> Job:
        cinder, nova = cloud.cinder_of(host), cells.get(cell or "")
        own = replace(parts, cinder=cinder, nova=nova, host_name=host)
        return Job(own, call.deadline, call.call, "audit", "", "")

    of_cells = {
        name: replace(blank, unread=unread)
        for name, unread in verdict.unread_cells(records).items()
    }
    for name, doubts in verdict.cell_doubts(records).items():
        readers: list[tuple[str, survey.Reader]] = [
            ("store", _compute_hosts),
            ("store", partial(survey.with_instances, ids=doubts.instance_ids)),
            ("cinder", partial(survey.volumes, more=doubts.volume_ids)),
            ("store", survey.other_instances),
            ("cinder", survey.hosts_of_attachments),
        ]
        cell_job = job_in(name, parts.host_name)
        of_cells[name] = survey.read_places(cell_job, blank, readers)
    answers, of_hosts = {}, []
    for host, record in records.hosts.items():
        said = answers[host] = verdict.believed(records, host, given[host])
        found = replace(
            said.snapshot,
            taken_at=blank.taken_at,
            grace_time=blank.grace_time,
            stale_time=blank.stale_time,
        )
        if (ids := verdict.to_read(record, said)) is not None:
            cell = record.cell or next(iter(records.cells), None)
            found = _of_a_host(job_in(cell, host), found, said, ids)
        of_hosts.append(verdict.whole(found, said))
    return verdict.judge(records, answers, of_hosts, of_cells)


def _compute_hosts(job: Job, found: Snapshot) -> Snapshot:
    nova = job.parts.nova
    hosts = nova.compute_hosts(found.host_name) if nova else ComputeHosts()
    return replace(found, compute_hosts=hosts)


def _of_a_host(
    job: Job, found: Snapshot, said: Answers, ids: set[str]
) -> Snapshot:
    readers: list[tuple[str, survey.Reader]] = [
        ("store", _compute_hosts),
        ("store", partial(survey.with_instances, ids=ids)),
        ("cinder", survey.attached_here),
        ("cinder", lambda _, found: verdict.in_doubt(found, said)),
        ("cinder", survey.volumes),
        ("store", survey.other_instances),
        ("cinder", survey.hosts_of_attachments),
    ]
    return survey.read_places(job, found, readers)
