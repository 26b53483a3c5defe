"""From a snapshot to findings, for a host or for a whole cell."""
