"""Attach Cinder volumes to libvirt guests, and take them away again."""
