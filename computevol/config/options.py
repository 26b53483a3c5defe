"""The options, with Nova's name wherever Nova has one."""

from __future__ import annotations

import copy
import socket

from oslo_config import cfg

from computevol.model import limits

DEFAULT: list[cfg.Opt] = [
    cfg.StrOpt(
        "host",
        default=socket.gethostname(),
        sample_default="<the host name>",
        help="This host's name in the store and in Cinder. Keep it constant.",
    ),
    cfg.StrOpt(
        "state_path",
        default="/var/lib/computevol",
        help="The folder for the store, the locks and the mounts.",
    ),
    cfg.StrOpt(
        "my_ip",
        help="This host's address. By default, as in Nova, the IPv4 address "
        "from which its default route leaves.",
    ),
    cfg.StrOpt(
        "my_block_storage_ip",
        help="This host's address on the storage network. By default, my_ip.",
    ),
    cfg.StrOpt(
        "default_availability_zone",
        default="nova",
        help="An instance's zone, unless the caller names another.",
    ),
    cfg.FloatOpt(
        "move_grace_time",
        default=300.0,
        min=0,
        max=limits.SECONDS,
        help="Seconds for which recover leaves a move to its agent, after "
        "begin_move or prepare_move. The migration must start within them.",
    ),
    cfg.StrOpt(
        "rootwrap_config",
        help="Start privsep through 'sudo nova-rootwrap' with this file, as "
        "Nova does. By default it is started through sudo alone. Not used "
        "when running as root.",
    ),
]

STORE: list[cfg.Opt] = [
    cfg.StrOpt(
        "connection",
        default="sqlite:///$state_path/computevol.sqlite",
        secret=True,
        help="The SQLAlchemy URL of computevol's own database: SQLite, "
        "MariaDB (mysql+pymysql) or PostgreSQL (postgresql+psycopg).",
    ),
    cfg.FloatOpt(
        "timeout",
        default=10.0,
        min=0,
        max=3600,
        help="Seconds to wait for a locked or unreachable database.",
    ),
]

CINDER: list[cfg.Opt] = [
    cfg.StrOpt(
        "catalog_info",
        default="volumev3::publicURL",
        help="How to find Cinder in the catalog: type:name:interface.",
    ),
    cfg.StrOpt(
        "endpoint_template",
        help="Cinder's URL, in place of the catalog's. It may hold "
        "%(project_id)s.",
    ),
    cfg.StrOpt("os_region_name", help="The region whose Cinder is used."),
    cfg.BoolOpt(
        "cross_az_attach",
        default=True,
        help="Whether a volume may be in another zone than its instance.",
    ),
    cfg.FloatOpt(
        "settle_time",
        default=300.0,
        min=0,
        max=limits.SECONDS,
        help="Seconds for which a call that timed out may still land on the "
        "array. Set it above the longest time that the backend takes.",
    ),
    cfg.IntOpt(
        "max_concurrent_calls",
        default=8,
        min=1,
        max=1024,
        help="How many Cinder calls one manager makes at a time.",
    ),
    cfg.ListOpt(
        "service_token_roles",
        default=["service"],
        help="The roles that Cinder accepts in a service token.",
    ),
]

SERVICE_USER: list[cfg.Opt] = [
    cfg.BoolOpt(
        "send_service_user_token",
        default=False,
        help="Send this section's token to Cinder as the service token.",
    ),
]

LIBVIRT: list[cfg.Opt] = [
    cfg.StrOpt(
        "connection_uri",
        default="",
        help="libvirt's URI. By default, qemu:///system.",
    ),
    cfg.StrOpt(
        "virt_type",
        default="kvm",
        choices=["kvm", "qemu"],
        help="The hypervisor. Both are driven alike.",
    ),
    cfg.ListOpt(
        "disk_cachemodes",
        default=[],
        help="Cache modes by source type, such as "
        "file=directsync,block=none,network=writeback. By default, none.",
    ),
    cfg.BoolOpt(
        "use_default_aio_mode_for_volumes",
        default=False,
        help="Leave the I/O mode to QEMU, in place of 'native'.",
    ),
    cfg.BoolOpt(
        "volume_use_multipath",
        default=False,
        deprecated_name="iscsi_use_multipath",
        help="Use multipath for iSCSI, Fibre Channel and NVMe.",
    ),
    cfg.BoolOpt(
        "volume_enforce_multipath",
        default=False,
        help="Refuse to connect when multipathd does not run.",
    ),
    cfg.BoolOpt(
        "iser_use_multipath", default=False, help="Use multipath for iSER."
    ),
    cfg.IntOpt(
        "num_volume_scan_tries",
        default=5,
        min=0,
        max=1000,
        deprecated_name="num_iscsi_scan_tries",
        help="How often to scan for a new device.",
    ),
    cfg.IntOpt(
        "num_nvme_discover_tries",
        default=5,
        min=0,
        max=1000,
        help="How often to scan for a new NVMe device.",
    ),
    cfg.StrOpt(
        "iscsi_iface",
        deprecated_name="iscsi_transport",
        help="The iSCSI interface, for an offload card.",
    ),
    cfg.StrOpt("rbd_user", help="The Ceph user, if Cinder names no secret."),
    cfg.StrOpt(
        "rbd_secret_uuid", help="The libvirt secret with rbd_user's key."
    ),
    cfg.StrOpt(
        "nfs_mount_point_base",
        default="$state_path/mnt",
        help="The folder under which NFS shares are mounted.",
    ),
    cfg.StrOpt("nfs_mount_options", help="Options for every NFS mount."),
]

KEY_MANAGER: list[cfg.Opt] = [
    cfg.StrOpt(
        "fixed_key",
        secret=True,
        deprecated_group="keymgr",
        help="One key, in hex, for all volumes. Without it, keys come from "
        "castellan, which reads its own options from the same files.",
    ),
]

OSLO_CONCURRENCY: list[cfg.Opt] = [
    cfg.StrOpt(
        "lock_path",
        default="$state_path/locks",
        deprecated_group="DEFAULT",
        help="The folder for lock files. Every program on the host that "
        "attaches volumes must use the same one.",
    ),
]

OS_BRICK: list[cfg.Opt] = [
    cfg.StrOpt(
        "lock_path",
        help="The folder for os-brick's lock files. By default, "
        "[oslo_concurrency] lock_path.",
    ),
    cfg.IntOpt(
        "wait_mpath_device_attempts",
        min=1,
        max=1000,
        help="For os-brick: how often to see if a multipath map is ready.",
    ),
    cfg.IntOpt(
        "wait_mpath_device_interval",
        min=1,
        max=1000,
        help="For os-brick: the seconds on which those waits are based.",
    ),
    cfg.StrOpt(
        "lightos_discovery_client_address",
        help="For os-brick: the address of Lightbits' discovery client.",
    ),
    cfg.IntOpt(
        "lightos_discovery_client_port",
        min=1,
        max=65535,
        help="For os-brick: that client's port.",
    ),
    cfg.StrOpt(
        "lightos_discovery_client_dir_path",
        help="For os-brick: the folder of that client's files.",
    ),
]

REPAIR: list[cfg.Opt] = [
    cfg.IntOpt(
        "max_repairs",
        default=10,
        min=1,
        help="How many volumes one run of repair may change. Writing a lost "
        "or damaged mapping again does not count.",
    ),
]

NOTIFICATIONS: list[cfg.Opt] = [
    cfg.BoolOpt(
        "send_computevol_events",
        default=False,
        help="Send start, end and error events through oslo.messaging, as "
        "set up in [oslo_messaging_notifications].",
    ),
]

NOVA: list[cfg.Opt] = [
    cfg.StrOpt(
        "database_connection",
        secret=True,
        help="The SQLAlchemy URL of the Nova cell's database. Set it to work "
        "on Nova's instances.",
    ),
    cfg.FloatOpt(
        "grace_time",
        default=600.0,
        min=0,
        max=limits.SECONDS,
        help="Seconds for which an attach or a detach is left to Nova.",
    ),
    cfg.FloatOpt(
        "stale_time",
        default=21600.0,
        min=0,
        max=limits.SECONDS,
        help="Seconds for which an instance's task, a swap, or a job of "
        "Cinder's such as a backup, is taken to be under way. After that it "
        "is a finding.",
    ),
]

GROUPS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": DEFAULT,
    "store": STORE,
    "cinder": CINDER,
    "service_user": SERVICE_USER,
    "libvirt": LIBVIRT,
    "key_manager": KEY_MANAGER,
    "oslo_concurrency": OSLO_CONCURRENCY,
    "os_brick": OS_BRICK,
    "repair": REPAIR,
    "notifications": NOTIFICATIONS,
    "nova": NOVA,
}


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """For oslo-config-generator and the documentation."""
    from keystoneauth1 import loading

    auth = [
        *loading.get_auth_common_conf_options(),
        *loading.get_auth_plugin_conf_options("password"),
        *loading.get_session_conf_options(),
    ]
    adapter = loading.get_adapter_conf_options(include_deprecated=False)
    wanted = ("endpoint_override", "region_name", "valid_interfaces")
    extra = {
        "cinder": auth + [opt for opt in adapter if opt.dest in wanted],
        "service_user": auth,
    }
    return [
        (group, copy.deepcopy(options + extra.get(group, [])))
        for group, options in GROUPS.items()
    ]
