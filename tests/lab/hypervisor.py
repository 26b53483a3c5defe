"""A private libvirtd, and the guests that tests share on it."""

import base64
import contextlib
import os
import pathlib
import signal
import uuid

import libvirt

from tests.lab.guest import Guest
from tests.lab.util import eventually, frozen, script

SHARED = "shared-"


class Hypervisor:
    def __init__(self, folder):
        self.folder = pathlib.Path(folder)
        self.uri = None
        self._connection = None
        self._lent = 0

    def start(self):
        """Also brings back a libvirtd that was killed."""
        libvirt.registerErrorHandler(lambda *unused: None, None)
        self.uri = script("hypervisor-up", self.folder).strip()

    def stop(self):
        script("hypervisor-down", self.folder)

    def kill(self):
        """End libvirtd at once. Its guests go on."""
        os.kill(self._pid(), signal.SIGKILL)
        eventually(lambda: not self._answers())

    def _pid(self):
        return int((self.folder / "libvirtd.pid").read_text())

    def frozen(self):
        """libvirtd answers nothing. Its guests go on."""
        return frozen(self._pid())

    def restart(self):
        self.kill()
        self.start()

    @contextlib.contextmanager
    def outage(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    @property
    def connection(self):
        """A libvirt connection that works, also after a restart."""
        with contextlib.suppress(libvirt.libvirtError):
            if self._connection and self._connection.numOfDomains() >= 0:
                return self._connection
        self._connection = libvirt.open(self.uri)
        return self._connection

    def add_ceph_secret(self, cloud):
        ceph = cloud.env["ceph"]
        secret = self.connection.secretDefineXML(
            "<secret><uuid>{secret_uuid}</uuid><usage type='ceph'>"
            "<name>{secret_uuid}</name></usage></secret>".format(**ceph)
        )
        secret.setValue(base64.b64decode(ceph["key"]))

    def guest(self):
        """A running guest with no disk, which earlier tests may have used."""
        self._lent += 1
        name = f"{SHARED}{self._lent}"
        for domain in self.connection.listAllDomains():
            if domain.name() == name and domain.isActive():
                return Guest(self, domain.UUIDString(), name)
        return self.boot(name)

    def boot(self, name=None, id=None, *, wait=True, **options):
        """A new guest. The options are guest-start's: ROOT_PORTS=1..."""
        name = name or f"guest-{uuid.uuid4().hex[:8]}"
        options = options | ({} if wait else {"TIMEOUT": 0})
        arguments = [self.folder, name, *filter(None, [id])]
        found = script("guest-start", *arguments, **options).strip()
        return Guest(self, found, name)

    def define(self, name=None, id=None, **options):
        """A new guest that is shut off. It costs no boot."""
        return self.boot(name, id, START=0, **options)

    def reset(self):
        """Leave only shared guests, running and with no disk."""
        if not self._answers():
            self.start()
        self._lent = 0
        for domain in self.connection.listAllDomains():
            guest = Guest(self, domain.UUIDString(), domain.name())
            if not (guest.name.startswith(SHARED) and guest.clean()):
                guest.remove()
        for secret in self.connection.listAllSecrets():
            if secret.usageType() != libvirt.VIR_SECRET_USAGE_TYPE_CEPH:
                secret.undefine()

    def _answers(self):
        try:
            return bool(self.connection)
        except libvirt.libvirtError:
            return False
