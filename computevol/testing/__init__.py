"""A cloud in memory, for testing code that uses computevol.

It needs the ``testing`` extra. The library itself never imports it.
"""

from computevol.testing._cinder import FakeAttachment, FakeCinder
from computevol.testing._clock import FakeClock
from computevol.testing._cloud import FakeCloud, FakeHost
from computevol.testing._faults import Crash, Fault
from computevol.testing._guest import FakeGuest
from computevol.testing._tokens import FakeToken

__all__ = [
    "Crash",
    "FakeAttachment",
    "FakeCinder",
    "FakeClock",
    "FakeCloud",
    "FakeGuest",
    "FakeHost",
    "FakeToken",
    "Fault",
]
