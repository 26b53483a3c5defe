"""Fills the stock cloud through its APIs. Every step is safe to repeat.

Usage: populate.py DIR identity|content
"""

import json
import pathlib
import sys

from keystoneauth1 import session
from keystoneauth1.identity import v3

DIR = pathlib.Path(sys.argv[1])
PORTS = dict(line.split("=") for line in (DIR / "ports").read_text().split())
URL = {
    name: f"http://127.0.0.1:{PORTS[name + '_port']}{path}"
    for name, path in {
        "keystone": "/v3",
        "glance": "",
        "placement": "",
        "neutron": "",
        "nova": "/v2.1",
        "cinder": "/v3/%(project_id)s",
    }.items()
}
ADMIN = session.Session(
    v3.Password(
        URL["keystone"],
        username="admin",
        password="admin-password",
        project_name="admin",
        user_domain_id="default",
        project_domain_id="default",
    )
)


def ensure(url, kind, query="", /, **fields):
    """The id of the thing with this name, which is made if there is none."""
    for item in ADMIN.get(url + query).json()[kind + "s"]:
        if query or item["name"] == fields["name"]:
            return item["id"]
    return ADMIN.post(url, json={kind: fields}).json()[kind]["id"]


def identity():
    def make(kind, query="", **fields):
        return ensure(f"{URL['keystone']}/{kind}s", kind, query, **fields)

    def user(name, project, *roles):
        user_id, project_id = (
            make("user", name=name, password=f"{name}-password"),
            make("project", name=project),
        )
        for role in roles:
            role_id = make("role", name=role)
            ADMIN.put(f"{URL['keystone']}/projects/{project_id}/users/{user_id}/roles/{role_id}")

    user("demo", "demo", "member")
    for name, kind in {
        "glance": "image",
        "placement": "placement",
        "neutron": "network",
        "nova": "compute",
        "cinder": "volumev3",
    }.items():
        user(name, "service", "admin", "service")
        service = make("service", name=name, type=kind)
        for interface in "public", "internal":
            make(
                "endpoint",
                f"?service_id={service}&interface={interface}",
                service_id=service,
                interface=interface,
                url=URL[name],
                region_id="RegionOne",
            )


def image():
    images = f"{URL['glance']}/v2/images"
    fields = {"name": "tiny", "disk_format": "raw", "container_format": "bare"}
    (found,) = ADMIN.get(f"{images}?name=tiny").json()["images"] or [
        ADMIN.post(images, json={**fields, "visibility": "public"}).json()
    ]
    if found["status"] != "active":
        ADMIN.put(
            f"{images}/{found['id']}/file",
            data=(DIR / "guest").read_bytes().ljust(2**20, b"\0"),
            headers={"Content-Type": "application/octet-stream"},
        )
    return found["id"]


def content():
    # Neutron 21.0 cannot list ports until some other query has set up its models.
    ADMIN.get(f"{URL['neutron']}/v2.0/networks")
    # With no size of its own, a root disk is as small as the image.
    for name, ram in ("tiny", 32), ("small", 48):
        ensure(f"{URL['nova']}/flavors", "flavor", id=name, name=name, ram=ram, vcpus=1, disk=0)
    types = URL["cinder"] % {"project_id": ADMIN.get_project_id()} + "/types"
    for name in "one", "two":
        ensure(types, "volume_type", name=name, extra_specs={"volume_backend_name": name})
    ensure(types, "volume_type", name="multiattach", extra_specs={"multiattach": "<is> True"})
    luks = f"{types}/{ensure(types, 'volume_type', name='luks')}/encryption"
    if not ADMIN.get(luks).json():
        ADMIN.post(
            luks,
            json={
                "encryption": {
                    "provider": "luks",
                    "cipher": "aes-xts-plain64",
                    "key_size": 256,
                    "control_location": "front-end",
                }
            },
        )
    (DIR / "env.json").write_text(
        json.dumps(
            {
                "urls": URL,
                "image": image(),
                "nova_conf": f"{DIR}/etc/nova.conf",
                "users": {
                    name: {
                        "username": name,
                        "password": f"{name}-password",
                        "project_name": name,
                        "user_domain_id": "default",
                        "project_domain_id": "default",
                    }
                    for name in ("admin", "demo")
                },
                "cell_database": f"mysql+pymysql://stock:stock@127.0.0.1:{PORTS['db_port']}/nova",
                "computes": {
                    uri.parent.name: {
                        "nova_conf": f"{DIR}/etc/nova-{uri.parent.name}.conf",
                        "libvirt_uri": uri.read_text().strip(),
                    }
                    for uri in sorted(DIR.glob("compute*/uri"))
                },
            },
            indent=2,
        )
        + "\n"
    )


{"identity": identity, "content": content}[sys.argv[2]]()
