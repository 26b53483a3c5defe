"""Cinder's attachment API."""

from computevol.adapters.cinder.adapter import CinderApi
from computevol.adapters.cinder.credentials import Credentials

__all__ = ["CinderApi", "Credentials"]
