"""What Nova does with a volume, and each point at which it can fail.

``effects`` is what nova-compute does when nothing fails, in order, with the
node that does it. The sweep checks each list against a real run.
"""

import collections
import concurrent.futures

from tests.stock.cloud import until


class Operation:
    name: str
    effects: str
    #: The array's calls that it depends on.
    faults = ()
    root = False
    #: Whether the source is switched off first.
    dead_source = False
    #: Whether the server must still have the volume afterwards.
    keeps = True

    def points(self):
        """The effects, each as ``source-row-save-2``."""
        counts, points = collections.Counter(), []
        for word in self.effects.split():
            if word.endswith(":"):
                role = word[:-1]
                continue
            counts[role, word] += 1
            points.append(f"{role}-{word}-{counts[role, word]}")
        return points

    def prepare(self, scene):
        scene.make_volume(root=self.root)
        scene.boot()
        scene.server.wait_for_boot()

    def start(self, scene):
        raise NotImplementedError

    def start_with_fault(self, scene, step, how):
        scene.cloud.fault(scene.volume, step, how)
        self.start(scene)

    def wait(self, scene):
        scene.wait_for_nova()

    def wait_for_survivors(self, scene, point):
        """Until the services that were not killed have given up."""


class Attach(Operation):
    name = "attach"
    effects = """
        source: start row-create attachment-update disk-attach row-save
            attachment-complete
    """
    faults = ("connect-fail", "connect-fail-after")
    keeps = False

    def prepare(self, scene):
        scene.make_volume()
        scene.boot(attached=False)
        scene.server.wait_for_boot()

    def start(self, scene):
        # The API answers only when nova-compute has made the row.
        pool = concurrent.futures.ThreadPoolExecutor(1)
        scene.request = pool.submit(scene.server.ask_to_attach, scene.volume)
        pool.shutdown(wait=False)

    def wait_for_survivors(self, scene, point):
        until(scene.request.done)


class Detach(Operation):
    name = "detach"
    effects = """
        source: start disk-detach disk-detach attachment-delete row-delete
    """
    faults = ("disconnect-fail",)
    keeps = False

    def start(self, scene):
        scene.server.ask_to_detach(scene.volume)


class Boot(Operation):
    name = "boot from volume"
    effects = """
        source: start row-save row-save attachment-update row-save
            attachment-complete domain-define domain-start
    """
    faults = ("connect-fail",)
    keeps = False

    def prepare(self, scene):
        scene.make_volume(root=True)

    def start(self, scene):
        scene.boot()


class Retype(Operation):
    name = "retype"
    effects = """
        source: start attachment-update domain-undefine disk-copy disk-pivot
            domain-define attachment-complete attachment-delete
            migration-complete row-save
    """
    faults = ("connect-fail", "disconnect-fail")

    def start(self, scene):
        scene.volume.act(
            "os-retype", new_type="two", migration_policy="on-demand"
        )

    def start_with_fault(self, scene, step, how):
        """What is connected is the copy, which Cinder has yet to make."""
        scene.hold_at("source-start-1")
        self.start(scene)
        scene.wait_until_held("source-start-1")
        copy = scene.volume.migration_target()
        scene.cloud.fault(
            copy if step == "connect" else scene.volume, step, how
        )
        scene.let_go()


class Extend(Operation):
    name = "extend"
    effects = "source: start row-save disk-resize"
    faults = ("extend-fail",)

    def start(self, scene):
        scene.volume.act("os-extend", new_size=2)

    def wait(self, scene):
        until(lambda: scene.volume.status != "extending")
        if scene.volume.status == "in-use":
            super().wait(scene)


class LiveMigration(Operation):
    name = "live migration"
    effects = """
        destination: start attachment-create row-save row-save
            attachment-complete
        source: start domain-migrate attachment-delete
    """
    faults = ("connect-fail", "disconnect-fail")
    root = True

    def start(self, scene):
        scene.server.act(
            "os-migrateLive",
            host=scene.destination.name,
            block_migration="auto",
        )

    def wait_for_survivors(self, scene, point):
        if point.startswith("destination"):
            until(lambda: scene.server.migrations()[-1]["status"] == "failed")


class Resize(Operation):
    name = "resize"
    effects = """
        source: start domain-shutdown attachment-create attachment-delete
            row-save
        destination: start attachment-update row-save domain-define
            domain-start attachment-complete
    """
    faults = ("connect-fail", "disconnect-fail")

    def start(self, scene):
        scene.server.act("resize", flavorRef="small")


class Resized(Operation):
    def prepare(self, scene):
        super().prepare(scene)
        Resize().start(scene)
        scene.server.wait_for("resized")


class Confirm(Resized):
    name = "resize confirm"
    effects = "source: start domain-undefine"

    def start(self, scene):
        scene.server.act("confirmResize")


class Revert(Resized):
    name = "resize revert"
    effects = """
        destination: start domain-destroy domain-undefine attachment-create
            attachment-delete row-save
        source: start attachment-update row-save domain-define domain-start
            attachment-complete
    """
    faults = ("connect-fail", "disconnect-fail")

    def start(self, scene):
        scene.server.act("revertResize")


class Shelve(Operation):
    name = "shelve"
    effects = """
        source: start domain-shutdown domain-undefine attachment-create
            attachment-delete row-save
    """
    faults = ("disconnect-fail",)

    def start(self, scene):
        scene.server.act("shelve")


class Unshelve(Operation):
    name = "unshelve"
    effects = """
        destination: start attachment-update row-save attachment-complete
            domain-define domain-start
    """
    faults = ("connect-fail",)

    def prepare(self, scene):
        super().prepare(scene)
        scene.server.offload()

    def start(self, scene):
        scene.server.act("unshelve", host=scene.destination.name)


class Evacuate(Operation):
    name = "evacuate"
    effects = """
        destination: start attachment-create attachment-delete row-save
            attachment-update row-save attachment-complete domain-define
            domain-start
    """
    faults = ("connect-fail", "disconnect-fail")
    dead_source = True

    def start(self, scene):
        scene.server.act("evacuate", host=scene.destination.name)


class Rebuild(Operation):
    name = "rebuild"
    effects = """
        source: start domain-shutdown attachment-create disk-detach
            attachment-delete row-save domain-undefine attachment-update
            row-save attachment-complete domain-define domain-start
    """
    faults = ("connect-fail", "disconnect-fail")

    def start(self, scene):
        scene.server.act("rebuild", imageRef=scene.cloud.image)


class Delete(Operation):
    name = "delete"
    effects = """
        source: start domain-destroy domain-undefine attachment-delete
    """
    faults = ("disconnect-fail",)
    keeps = False

    def start(self, scene):
        scene.cloud.nova.delete(scene.server.path)

    def wait(self, scene):
        until(lambda: not scene.server.row())


OPERATIONS = [
    kind()
    for kind in (
        *(Attach, Detach, Boot, Retype, Extend, LiveMigration),
        *(Resize, Confirm, Revert, Shelve, Unshelve, Evacuate),
        *(Rebuild, Delete),
    )
]
