"""computevol, the floor and Nova, in turn, on the same Cinder and guest."""

import contextlib
import functools
import time

from benchmarks.common import interleaved, ms, ratio, services, timed
from benchmarks.floor import Floor
from computevol import VolumeManager
from tests.lab import write_config
from tests.nova.peer import Peer

VERBS = ("attach", "detach")


def compare(cloud, guest, manager, peer, count, rounds, verbs=VERBS):
    volumes = [cloud.create_volume() for _ in range(count)]
    manager.audit(guest.id)  # which starts libvirt's event loop
    floor = Floor(cloud, guest)

    def ours(verb):
        many = getattr(manager, f"{verb}_many")
        return timed(many, guest.id, volumes)

    def novas(verb):
        reply = peer.ask(verb, instance=guest.id, volumes=volumes)
        assert reply["ok"], reply
        return reply["seconds"]

    def cycle(act):
        seconds = {}
        for verb, expected in zip(VERBS, (count, 0), strict=True):
            seconds[verb] = act(verb)
            statuses = {cloud.status(each) for each in volumes}
            assert statuses == {"in-use" if expected else "available"}
            assert (
                len(guest.live_disks()) == len(guest.saved_disks()) == expected
            )
            # The guest hears an unplug only once its kernel has the disk.
            disks = "$(ls /sys/block | grep -c ^vd)"
            guest.exec(f"until [ {disks} = {expected} ]; do sleep .1; done")
            time.sleep(0.3)
        return seconds

    acts = {
        "computevol": ours,
        "floor": lambda verb: timed(floor.run, verb, volumes),
        "nova": novas,
    }
    sides = {side: functools.partial(cycle, act) for side, act in acts.items()}
    took = interleaved(sides, rounds, warm_up=int(verbs == VERBS))
    return [
        {
            "work": f"{verb} {count}",
            "rounds": max(round(rounds), 1),
            **{f"{side}, ms": ms(took[side, verb]) for side in sides},
            "/ floor": ratio(took["computevol", verb], took["floor", verb]),
            "/ nova": ratio(took["computevol", verb], took["nova", verb]),
        }
        for verb in verbs
    ]


def run(scale):
    with services() as (lab, folder), contextlib.ExitStack() as stack:
        cloud, hypervisor = lab.cloud, lab.hypervisor()
        config = write_config(folder / "computevol.conf", cloud, hypervisor)
        manager = stack.enter_context(VolumeManager.from_config([config]))
        peer = Peer(folder / "nova", cloud, hypervisor)
        stack.callback(peer.close)

        def on(**options):
            guest = hypervisor.boot(**options)
            assert peer.ask("adopt-guest", instance=guest.id)["ok"]
            return functools.partial(compare, cloud, guest, manager, peer)

        acpi = on()
        rows = acpi(1, 90 * scale) + acpi(8, 24 * scale)
        (native,) = on(NATIVE_HOTPLUG=1)(8, 3 * scale, ["detach"])
        return [*rows, native | {"work": "detach 8, native PCIe"}]
