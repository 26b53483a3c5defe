"""Cinder's attachment API."""

from computevol.cinder.adapter import CinderApi
from computevol.cinder.credentials import Credentials

__all__ = ["CinderApi", "Credentials"]
