import contextlib
import itertools

import pytest

from tests.lab.command import HOST
from tests.nova.peer import Operator, Peer, Server


@pytest.fixture(scope="session")
def peer(lab, tmp_path_factory):
    home = tmp_path_factory.mktemp("nova")
    with contextlib.closing(Peer(home, lab.cloud, lab.hypervisor())) as peer:
        yield peer


@pytest.fixture
def nova(peer, tidy_lab):
    yield peer
    peer.reset()


@pytest.fixture
def server(nova, guest):
    return Server(nova, guest)


@pytest.fixture
def stopped(nova, hypervisor):
    """A server that is shut off. It costs no boot."""
    return Server(nova, hypervisor.define())


@pytest.fixture
def make_operator(nova, proxy, tmp_path):
    """The keywords are options of [nova]. By default nothing is young."""
    numbers = itertools.count()

    def make(**options):
        url = f"sqlite:///{nova.database}"
        options = {"database_connection": url, "grace_time": 0} | options
        path = tmp_path / f"nova-db-{next(numbers)}.conf"
        path.write_text(
            f"[store]\nconnection = sqlite:///{tmp_path}/computevol.sqlite\n"
            f"[cinder]\nendpoint_override = {proxy.url}\n[nova]\n"
            + "".join(
                f"{k} = {v}\n" for k, v in options.items() if v is not None
            )
        )
        return Operator(nova.conf, path)

    return make


@pytest.fixture
def operator(make_operator):
    return make_operator()


@pytest.fixture
def state(server, cloud):
    """'attached' or 'detached' if all places agree, or else what each has."""

    def state(volume):
        def count(disks):
            return sum(volume in (disk.source or "") for disk in disks)

        found = (
            server.volumes().count(volume),
            count(server.guest.live_disks()),
            count(server.guest.saved_disks()),
            cloud.exports(volume),
            [each["status"] for each in cloud.attachments(volume)],
            cloud.status(volume),
        )
        if found == (1, 1, 1, [HOST], ["attached"], "in-use"):
            return "attached"
        if found[:5] == (0, 0, 0, [], []) and found[5] in ("available", None):
            return "detached"
        return found

    return state
