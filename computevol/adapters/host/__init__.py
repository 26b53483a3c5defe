"""The host's side of a volume: its device or its mount."""

from computevol.adapters.host.adapter import BrickHost

__all__ = ["BrickHost"]
