"""The audit of a fleet: what is asked of each host, and what is believed."""
