"""The findings: one function, with its row of the table, for each.

An instance's volume gets the first finding of ``KINDS`` whose function has a
problem with it. The manual's table and the metrics are made from the rows.
"""

from computevol.policy.diagnosis.findings import (
    cinder,
    guest,
    leftovers,
    moves,
    nova,
    swaps,
)

KINDS = (
    *moves.KINDS,
    *nova.KINDS,
    *swaps.KINDS,
    *guest.KINDS,
    *cinder.KINDS,
    *leftovers.KINDS,
)
