"""The scene of the tests of a move."""

import json

from computevol.testing import FakeCloud
from tests.proof import agreement
from tests.proof.rules import Rules

LONG = 301


class Pair:
    """Hosts a and b, and a guest on a with two volumes."""

    def __init__(self, shared):
        self.cloud = cloud = FakeCloud(shared_store=shared)
        self.a, self.b = cloud.manager("a"), cloud.manager("b")
        self.guest = cloud.boot_guest(host="a")
        self.id = self.guest.id
        self.v, self.w = cloud.create_volume(), cloud.create_volume("rbd")
        self.a.attach_many(self.id, [self.v, self.w])
        self.guest.write(self.v, "old")
        self.rules = Rules(cloud)
        cloud._gate.changed = self.rules.check

    def begin(self):
        return json.loads(json.dumps(self.a.begin_move(self.id, "b")))

    def migrate(self, handover):
        disks = xml(self.b.prepare_move(handover))
        self.guest = self.guest.migrate(self.cloud.host("b"), disks)

    def boot(self, results, host="b"):
        self.guest = self.cloud.boot_guest(
            self.id, host=host, disks=xml(results)
        )

    def lose_a(self):
        handover = json.loads(json.dumps(self.a.handover(self.id)))
        self.cloud.heal()
        self.rules.fenced.add(("a", self.id))
        self.cloud.host("a").reboot()
        return handover

    def evacuate(self, handover):
        stale = self.guest
        self.boot(self.b.prepare_move(handover, fenced=True))
        xml(self.b.finish_move(handover))
        stale.destroy()
        self.a.recover()
        self.a.finish_move(handover)

    def rests(self, host, *volumes, goal="attached"):
        wanted = {
            (host, self.id, v): goal for v in volumes or (self.v, self.w)
        }
        assert agreement.goals(self.cloud) == wanted
        agreement.check(self.cloud)


def xml(results):
    assert [each.error for each in results if each.error] == []
    return [each.disk_xml for each in results]
