"""Real targets on the VM's loopback, and ways to break them."""

import itertools
import json
import os
import pathlib
import signal
import socket
import subprocess

from computevol.model import ConnectionInfo
from tests.lab.util import eventually

MIB = 1 << 20
PASSWORD = "open sesame 42"
NVMET = pathlib.Path("/sys/kernel/config/nvmet")

_numbers = itertools.count(1)
_ports = itertools.count(5000)


def run(*command):
    done = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def tgt(mode, op, *more):
    return run("tgtadm", "--lld", "iscsi", "--mode", mode, "--op", op, *more)


def sessions():
    return os.listdir("/sys/class/iscsi_session")


def block_devices():
    names = os.listdir("/sys/block")
    return sorted(name for name in names if not name.startswith("loop"))


def wwids():
    files = pathlib.Path("/sys/block").glob("sd*/device/wwid")
    return [file.read_text().strip() for file in files]


def await_offline(count=1):
    def states():
        files = pathlib.Path("/sys/block").glob("sd*/device/state")
        return [file.read_text().strip() for file in files]

    eventually(lambda: states().count("transport-offline") == count)


def write(path, data):
    with open(path, "r+b") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def read(path, size):
    with open(path, "rb") as file:
        return file.read(size)


class Cable:
    """A relay to a port, which can be pulled out and put back."""

    def __init__(self, to):
        self.port, self._to, self._relay = next(_ports), to, None
        self.mend()

    def mend(self):
        listen = f"TCP-LISTEN:{self.port},bind=127.0.0.1,fork,reuseaddr"
        self._relay = subprocess.Popen(
            [
                "socat",
                f"{listen},nodelay",
                f"TCP:127.0.0.1:{self._to},nodelay",
            ],
            start_new_session=True,
        )
        eventually(self._listens)

    def cut(self):
        if self._relay:
            os.killpg(self._relay.pid, signal.SIGKILL)
            self._relay.wait()
            self._relay = None

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Volume:
    """A file of 64 MiB, exported."""

    def __init__(self, kind, protocol, name=""):
        self.number = next(_numbers)
        self.file = pathlib.Path(f"/run/volumes/{self.number}")
        self.protocol = protocol
        self.data = json.loads(run("storage-target", kind, self.number, name))
        self.cables = []

    @property
    def connection(self):
        return ConnectionInfo(self.protocol, self.data)

    def but(self, **changes):
        return ConnectionInfo(self.protocol, self.data | changes)

    def grow(self, size):
        os.truncate(self.file, size)


class ISCSIVolume(Volume):
    def __init__(self, paths, name):
        super().__init__("iscsi", "iscsi", name)
        user = f"user{self.number}"
        tgt("account", "new", "--user", user, "--password", PASSWORD)
        tgt("account", "bind", "--tid", self.number, "--user", user)
        self.cables = [Cable(3260) for _ in range(paths)]
        portals = [f"127.0.0.1:{cable.port}" for cable in self.cables]
        self.data |= {
            "target_portal": portals[0],
            "auth_method": "CHAP",
            "auth_username": user,
            "auth_password": PASSWORD,
        }
        if paths > 1:
            self.data |= {
                "target_portals": portals,
                "target_iqns": [self.data["target_iqn"]] * paths,
                "target_luns": [1] * paths,
            }

    def add_lun(self, lun, content=b""):
        """Another volume behind this target. Returns its connection."""
        number = next(_numbers)
        file = self.file.with_name(str(number))
        file.write_bytes(content)
        os.truncate(file, 64 * MIB)
        self._lun("new", lun, "--backing-store", file)
        self._lun("update", lun, "--params", f"scsi_id={number:032x}")
        luns = {"target_luns": [lun] * len(self.cables)}
        return self.but(target_lun=lun, **luns if self.cables[1:] else {})

    def take_wwid_of(self, other):
        """What a second tgtd does to its target with the other's id."""
        ids = f"scsi_id=IET     {other.number:04x}0001"
        ids += f",scsi_sn=beaf{other.number}1"
        self._lun("update", 1, "--params", ids)

    def remove_lun(self, lun):
        self._lun("delete", lun)

    def unexport(self):
        tgt("target", "delete", "--force", "--tid", self.number)

    def grow(self, size):
        super().grow(size)
        self._lun("update", 1, "--params", f"online=0,path={self.file}")

    def _lun(self, op, lun, *more):
        tgt("logicalunit", op, "--tid", self.number, "--lun", lun, *more)


class NVMeVolume(Volume):
    def __init__(self, paths):
        super().__init__("nvme", "nvmeof")
        self.cables = [Cable(4420) for _ in range(paths)]
        self.data["portals"] = [
            ["127.0.0.1", cable.port, "tcp"] for cable in self.cables
        ]
        self._spaces = NVMET / "subsystems" / self.data["target_nqn"]
        self._spaces /= "namespaces"

    def add_namespace(self, nsid):
        """Another volume in this subsystem. Returns its connection."""
        file = self.file.with_name(str(next(_numbers)))
        file.touch()
        os.truncate(file, 64 * MIB)
        folder = self._spaces / str(nsid)
        folder.mkdir()
        loop = run("losetup", "--find", "--show", file).strip()
        (folder / "device_path").write_text(loop)
        (folder / "enable").write_text("1")
        return self.but(vol_uuid=(folder / "device_uuid").read_text().strip())

    def remove_namespace(self, nsid):
        (self._spaces / str(nsid)).rmdir()

    def grow(self, size):
        super().grow(size)
        loop = (self._spaces / "1/device_path").read_text().strip()
        run("losetup", "--set-capacity", loop)


class Array:
    def __init__(self):
        self._volumes = []

    def iscsi(self, paths=1, name=""):
        """With CHAP, and a cable for each path."""
        return self._keep(ISCSIVolume(paths, name))

    def discoverable_iscsi(self):
        """With one portal in its details, and no list of paths."""
        return self._keep(Volume("iscsi", "iscsi"))

    def nvme(self, paths=1):
        return self._keep(NVMeVolume(paths))

    def nfs(self):
        """Every one is on the same export."""
        return self._keep(Volume("nfs", "nfs"))

    def close(self):
        """Clear the host too, so that one failure does not cause others."""
        commands = []
        if any(name.startswith("dm-") for name in block_devices()):
            commands.append("dmsetup remove_all --force")
        if sessions():
            commands.append("iscsiadm -m session --logout")
        # nvme-cli would wait for a namespace that has no path.
        for controller in pathlib.Path("/sys/class/nvme").glob("nvme*"):
            commands.append(f"tee {controller}/delete_controller")
        if " nfs4 " in pathlib.Path("/proc/mounts").read_text():
            commands.append("umount -a -l -t nfs4")
        commands.append("rm -rf /etc/iscsi/nodes /etc/iscsi/send_targets")
        for command in commands:
            subprocess.run(command.split(), input=b"1", check=False)
        for volume in self._volumes:
            for cable in volume.cables:
                cable.cut()

    def _keep(self, volume):
        self._volumes.append(volume)
        return volume
