"""A compute service in the lab's catalog, for Cinder to call."""

import contextlib


@contextlib.contextmanager
def in_catalog(cloud, url):
    keystone, auth_url = cloud.session("admin"), cloud.env["auth_url"]
    service = {"service": {"type": "compute", "name": "nova"}}
    made = keystone.post(f"{auth_url}/services", json=service).json()[
        "service"
    ]
    endpoint = {
        "service_id": made["id"],
        "interface": "public",
        "region_id": cloud.env["region"],
        "url": url,
    }
    try:
        keystone.post(f"{auth_url}/endpoints", json={"endpoint": endpoint})
        yield
    finally:
        keystone.delete(f"{auth_url}/services/{made['id']}")
