"""A made-up /sys, /dev and /proc, laid out as Linux has them."""

import pathlib

from oslo_config import cfg

from computevol.adapters.host import BrickHost
from computevol.config import options


def make_conf(state_path, files=(), **sections):
    conf = cfg.ConfigOpts()
    for group, opts in options.GROUPS.items():
        conf.register_opts(opts, group=None if group == "DEFAULT" else group)
    conf([], default_config_files=list(files), default_config_dirs=[])
    conf.set_override("state_path", str(state_path))
    conf.set_default("my_ip", "127.0.0.1")
    for group, values in sections.items():
        for name, value in values.items():
            conf.set_override(
                name, value, None if group == "DEFAULT" else group
            )
    return conf


class Machine:
    def __init__(self, root):
        self.root = pathlib.Path(root)
        self._count = 0

    def host(self, **sections):
        conf = make_conf("/var/lib/computevol", **sections)
        return BrickHost(conf, root=str(self.root))

    def write(self, path, text=""):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("a") as stream:
            stream.write(text + "\n")

    def link(self, path, target):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to(target)

    def disk(self, name, wwid=None):
        self._count += 1
        self.write(f"/dev/{name}")
        self.write(f"/sys/class/block/{name}/dev", f"8:{self._count}")
        if wwid:
            file = "wwid" if name.startswith("nvme") else "device/wwid"
            self.write(f"/sys/class/block/{name}/{file}", wwid)

    def partition(self, disk, name):
        self.disk(name)
        self.write(f"/sys/class/block/{disk}/{name}/partition", "1")

    def mapper(self, name, uuid, *members):
        self.disk(name)
        self.write(f"/sys/class/block/{name}/dm/uuid", uuid)
        self.write(f"/sys/class/block/{name}/dm/name", uuid.split("-")[-1])
        for member in members:
            self.write(f"/sys/class/block/{name}/slaves/{member}")
            self.write(f"/sys/class/block/{member}/holders/{name}")

    def session(self, number, iqn, address, port=3260, **luns):
        """An iSCSI login, with disks given as ``sda=(lun, wwid)``."""
        folder = f"/sys/class/iscsi_session/session{number}"
        link = f"/sys/class/iscsi_connection/connection{number}:0"
        self.write(f"{folder}/targetname", iqn)
        self.write(f"{link}/persistent_address", address)
        self.write(f"{link}/persistent_port", str(port))
        self.luns(f"{folder}/device/target{number}:0:0", number, luns)

    def fc_port(self, number, wwpn, **luns):
        folder = f"/sys/class/fc_transport/target{number}:0:0"
        self.write(f"{folder}/port_name", f"0x{wwpn}")
        self.luns(f"{folder}/device", number, luns)

    def controller(self, name, nqn, transport="tcp", **namespaces):
        """With namespaces given as ``nvme0c0n1=(nsid, uuid)``."""
        folder = f"/sys/class/nvme/{name}"
        self.write(f"{folder}/subsysnqn", nqn)
        self.write(f"{folder}/transport", transport)
        self.write(f"{folder}/address", "traddr=192.0.2.1,trsvcid=4420")
        for entry, (nsid, uuid) in namespaces.items():
            self.namespace(name, entry, nsid, uuid)

    def namespace(self, controller, entry, nsid, uuid):
        folder = f"/sys/class/nvme/{controller}/{entry}"
        self.write(f"{folder}/nsid", str(nsid))
        self.write(f"{folder}/uuid", uuid)
        self.write(f"{folder}/nguid", "ffff" + uuid[4:])
        disk = f"{entry[:5]}n{entry.rpartition('n')[2]}"
        if not (self.root / "dev" / disk).exists():
            self.disk(disk, f"uuid.{uuid}")

    def mount(self, source, point, kind, number="0:50"):
        point = point.replace(" ", r"\040")
        line = f"36 25 {number} / {point} rw shared:1 - {kind} {source} rw"
        self.write("/proc/self/mountinfo", line)

    def luns(self, folder, number, luns):
        for name, (lun, wwid) in luns.items():
            self.disk(name, wwid)
            self.write(f"{folder}/{number}:0:0:{lun}/block/{name}/dev")
            self.write(
                f"/sys/bus/scsi/devices/{number}:0:0:{lun}/block/{name}/dev"
            )
