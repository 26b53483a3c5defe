"""Tests on a whole OpenStack. See README.md."""
