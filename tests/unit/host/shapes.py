"""Connection details in the shapes that Cinder's drivers return."""

from computevol.model import ConnectionInfo

VOLUME = "5b7c1a2e-0c1d-4e3f-8a9b-0123456789ab"
OTHER = "99999999-0c1d-4e3f-8a9b-0123456789ab"
IQN = f"iqn.2010-10.org.openstack:volume-{VOLUME}"
NQN = "nqn.2010-06.com.example:array"
PASSWORD = "open sesame"

SHAPES = {
    "local": {"device_path": "/srv/volume"},
    "rbd": {
        "name": f"volumes/volume-{VOLUME}",
        "hosts": ["192.0.2.1", "[2001:db8::2]", "2001:db8::3"],
        "ports": ["6789", "3300", 6789],
        "auth_enabled": True,
        "auth_username": "cinder",
        "secret_type": "ceph",
        "secret_uuid": OTHER,
    },
    "iscsi": {
        "target_portal": "192.0.2.1:3260",
        "target_iqn": IQN,
        "target_lun": 1,
        "target_portals": ["192.0.2.1:3260", "[2001:DB8:0::2]:3260"],
        "target_iqns": [IQN, IQN],
        "target_luns": [1, 1],
        "auth_method": "CHAP",
        "auth_username": "user",
        "auth_password": PASSWORD,
    },
    "iser": {
        "target_portal": "192.0.2.1:3260,1",
        "target_iqn": IQN,
        "target_lun": "1",
    },
    "fibre_channel": {
        "target_wwn": ["500A098280FEEBA5", "500A098290FEEBA5"],
        "target_lun": 1,
        "initiator_target_map": {"21000024ff30441c": ["500A098280FEEBA5"]},
    },
    "nvmeof": {
        "target_nqn": NQN,
        "vol_uuid": VOLUME,
        "portals": [["192.0.2.1", 4420, "tcp"]],
    },
    "nfs": {"export": "192.0.2.1:/cinder", "name": f"volume-{VOLUME}"},
    "scaleio": {
        "scaleIO_volname": "W3waLgwdTj+KmwEjRWeJqw==",
        "scaleIO_volume_id": "6a2b0c5d00000001",
    },
    "storpool": {"client_id": "3", "volume": VOLUME, "access_mode": "rw"},
    "lightos": {"subsysnqn": NQN, "uuid": VOLUME, "lightos_nodes": {}},
}


def shape(protocol, **changes):
    """A change to ``...`` removes the key."""
    data = SHAPES[protocol] | changes
    return ConnectionInfo(
        protocol, {k: v for k, v in data.items() if v is not ...}
    )
