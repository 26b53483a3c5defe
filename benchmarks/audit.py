"""audit's own time and memory, at a size and at a tenth of it."""

import dataclasses
import tempfile
import tracemalloc
import uuid

from benchmarks.common import ratio, timed
from computevol import VolumeManager
from computevol.adapters.nova import NovaTables
from computevol.model import Attachment, Project, Volume
from computevol.testing import FakeCloud
from tests.nova import cell
from tests.unit.host.crowd import crowded_host


def one_host(count, folder):
    return crowded_host(f"{folder}/{count}", count).audit


class Listings:
    """A Cinder in which every volume is properly attached."""

    def __init__(self, count):
        self.count = count

    def attached(self):
        for number in range(self.count):
            yield Attachment(
                id=str(uuid.UUID(int=number)),
                volume_id=str(uuid.UUID(int=number, version=4)),
                instance_id=str(uuid.UUID(int=number // 4, version=5)),
                status="attached",
                host=f"host-{number // 100}",
            )

    def all_attachments(self, call, **filters):
        return ()

    def all_volumes(self, call, ids=None):
        project = Project("https://cinder.invalid/v3", "demo")
        for each in self.attached() if ids is None else ():
            yield Volume(
                each.volume_id, project, 1, "in-use", attachments=(each,)
            )


def whole_cell(count, folder):
    """Nova's real tables in SQLite, with 4 volumes to an instance."""
    cinder = Listings(count)
    tables = cell.Cell(f"sqlite:///{folder}/{count}.sqlite")
    attachments = list(cinder.attached())
    usual = {"vm_state": "active", "deleted": 0}
    tables.insert(
        "instances",
        *(
            {"uuid": each.instance_id, "host": f"host-{n // 25}", **usual}
            for n, each in enumerate(attachments[::4])
        ),
    )
    tables.insert(
        "block_device_mapping",
        *(
            cell.mapping(a.instance_id, a.volume_id, attachment_id=a.id)
            for a in attachments
        ),
    )
    parts = dataclasses.replace(
        FakeCloud().manager()._parts,
        cinder=cinder,
        nova=NovaTables(tables.url, grace_time=600),
    )
    return lambda: VolumeManager(parts).audit(all_hosts=True)


def measure(audit):
    assert audit() == []
    seconds = min(timed(audit) for _ in range(3))
    tracemalloc.start()
    audit()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 2**20


def run(scale):
    rows = []
    for work, prepare, size in (
        ("audit", one_host, 1000),
        ("audit --all-hosts", whole_cell, 100_000),
    ):
        size = round(size * scale)
        with tempfile.TemporaryDirectory() as folder:
            tenth, whole = (
                measure(prepare(count, folder)) for count in (size // 10, size)
            )
        rows.append(
            {
                "work": work,
                "volumes": size,
                "s": round(whole[0], 2),
                "MiB": round(whole[1], 1),
                "s, a tenth": round(tenth[0], 3),
                "MiB, a tenth": round(tenth[1], 2),
                "time ratio": ratio(whole[0], tenth[0]),
                "memory ratio": ratio(whole[1], tenth[1]),
            }
        )
    return rows
