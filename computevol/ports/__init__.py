"""What the core asks of each adapter. All of it is private.

An adapter raises only ``ComputeVolError``, and never answers "absent" for
something that it could not read.
"""

from computevol.ports.call import Call
from computevol.ports.cinder import Cinder
from computevol.ports.guest import Guest
from computevol.ports.host import Host
from computevol.ports.nova import Nova
from computevol.ports.parts import Keys, Parts
from computevol.ports.store import Store
from computevol.ports.trail import Trail

__all__ = [
    "Call",
    "Cinder",
    "Guest",
    "Host",
    "Keys",
    "Nova",
    "Parts",
    "Store",
    "Trail",
]
