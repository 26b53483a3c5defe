"""Usage: bare_detach.py CONFIG INSTANCE VOLUME

Imports only what a detach with nothing left to do needs, and makes its calls.
"""

import sys

import cliff.app
import cliff.lister  # noqa: F401
import libvirt
import sqlalchemy
from keystoneauth1 import adapter, loading
from oslo_concurrency import lockutils
from oslo_config import cfg

config, instance, volume = sys.argv[1:]
conf = cfg.ConfigOpts()
conf.register_opt(cfg.StrOpt("state_path"))
conf.register_opt(cfg.StrOpt("connection_uri"), "libvirt")
groups = ("cinder", "service_user")
for group in groups:
    loading.register_auth_conf_options(conf, group)
loading.register_session_conf_options(conf, "cinder")
conf(["--config-file", config])
user, service = (loading.load_auth_from_conf_options(conf, g) for g in groups)
session = loading.load_session_from_conf_options(conf, "cinder", auth=user)
engine = sqlalchemy.create_engine(
    f"sqlite:///{conf.state_path}/computevol.sqlite"
)
with lockutils.lock(volume, external=True, lock_path=conf.state_path):
    with engine.connect() as connection:
        query = "SELECT * FROM computevol_mappings WHERE volume_id = :id"
        assert not connection.execute(
            sqlalchemy.text(query), {"id": volume}
        ).all()
    domain = libvirt.open(conf.libvirt.connection_uri).lookupByUUIDString(
        instance
    )
    for flags in (0, libvirt.VIR_DOMAIN_XML_INACTIVE):
        assert volume not in domain.XMLDesc(flags)
    cinder = adapter.LegacyJsonAdapter(session, service_type="block-storage")
    headers = {
        "X-Service-Token": service.get_token(session),
        "OpenStack-API-Version": "volume 3.69",
    }
    cinder.get(f"/volumes/{volume}", headers=headers)
    listed = f"/attachments/detail?all_tenants=1&volume_id={volume}"
    assert not cinder.get(listed, headers=headers)[1]["attachments"]
print("already-detached")
