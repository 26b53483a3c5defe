"""What the places hold when they agree."""

from __future__ import annotations

from computevol.conformance._site import Places, Site

NOWHERE = Places()
#: Only Cinder's release is left.
OWED = Places(("releasing",), cinder=("attached",))
RESERVED = Places(("reserved",), cinder=("reserved",))


def is_attached(site: Site, instance_id: str, volume_id: str) -> bool:
    found = site.places(instance_id, volume_id)
    whole = found.guest and found.store == found.cinder == ("attached",)
    return whole and not site.manager.audit(instance_id, volume_id=volume_id)
