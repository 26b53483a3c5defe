"""The sweep's cases: each leaves one server and one volume in some state."""

from tests.stock.operations import OPERATIONS, Attach, Delete, Operation
from tests.stock.scene import Scene

#: The node whose nova-compute is killed, and the other.
VICTIM, OTHER = "compute1", "compute2"


class Case:
    #: What went wrong, for the manual; {} is the operation. None if nothing.
    cause = None
    kills = False
    #: Cases of different batches are never in the cloud at the same time.
    batch = "main"

    def __init__(self, operation, point):
        self.operation, self.point = operation, point
        self.id = f"{operation.name}-{point}".replace(" ", "-")
        if operation.dead_source:
            self.batch = "dead source"

    @property
    def healthy(self):
        return self.cause is None

    def source(self):
        return OTHER if self.operation.dead_source else VICTIM

    def prepare(self, cloud):
        self.scene = Scene(cloud, self.source())
        self.operation.prepare(self.scene)

    def happen(self):
        raise NotImplementedError

    def settle(self):
        """Wait for what goes on after nova-compute's restart."""


class Fault(Case):
    cause = "The array fails in {}"

    def happen(self):
        step, _, how = self.point.partition("-")
        self.scene.watch()
        self.operation.start_with_fault(self.scene, step, how)
        self.operation.wait(self.scene)


class Kill(Case):
    """nova-compute is held just after an effect, until the batch kills it."""

    cause = "nova-compute dies in {}"
    kills = True

    def source(self):
        return VICTIM if self.point.startswith("source") else OTHER

    def happen(self):
        self.scene.watch()
        self.scene.hold_at(self.point)
        self.operation.start(self.scene)
        self.scene.wait_until_held(self.point)

    def settle(self):
        self.operation.wait_for_survivors(self.scene, self.point)


class Success(Case):
    """Nothing fails. This shows that no effect is missing from the list."""

    def happen(self):
        self.scene.watch()
        self.operation.start(self.scene)
        self.operation.wait(self.scene)
        effects = self.scene.effects()
        assert effects == self.operation.points(), effects


class Administration(Operation):
    name = "administration"


class Reset(Case):
    def __init__(self, status):
        super().__init__(Administration(), f"reset-to-{status}")
        self.status = status
        self.cause = f"An attached volume is reset to ``{status}``"

    def happen(self):
        self.scene.volume.act("os-reset_status", status=self.status)


class ResetUnattached(Case):
    cause = "A volume with no attachment is reset to ``in-use``"

    def __init__(self):
        operation = Attach()
        operation.name = Administration.name
        super().__init__(operation, "in-use-with-no-attachment")

    def happen(self):
        # Cinder 21 refuses the direct way.
        self.scene.volume.act("os-reset_status", status="detaching")
        self.scene.volume.act("os-roll_detaching")


class Archived(Case):
    cause = "The array fails in {}, and the server's rows are archived"
    batch = "dead source"  # in the other, deleted rows are evidence

    def __init__(self):
        super().__init__(Delete(), "disconnect-fail-and-archived")

    def happen(self):
        self.operation.start_with_fault(self.scene, "disconnect", "fail")
        self.operation.wait(self.scene)
        self.scene.cloud.archive_deleted_rows()


class Healthy(Operation):
    name = "healthy"


class AtRest(Case):
    """A healthy state that none of the operations ends in."""

    def __init__(self, state, action):
        super().__init__(Healthy(), state)
        self.action = action

    def source(self):
        return OTHER  # which does not offload what it shelves

    def happen(self):
        self.scene.server.act(self.action)
        self.scene.server.wait_for(self.point)


def _of(operation):
    return [
        Success(operation, "success"),
        *(Fault(operation, point) for point in operation.faults),
        *(Kill(operation, point) for point in operation.points()),
    ]


CASES = [
    *(case for operation in OPERATIONS for case in _of(operation)),
    Archived(),
    *map(Reset, ["available", "error", "detaching"]),
    ResetUnattached(),
    AtRest("stopped", "os-stop"),
    AtRest("paused", "pause"),
    AtRest("suspended", "suspend"),
    AtRest("rescued", "rescue"),
    AtRest("shelved", "shelve"),
]
