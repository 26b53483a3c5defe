"""libvirt as Kolla sets it up: over TCP, with a password in auth.conf."""

import contextlib
import tempfile

from tests.lab.hypervisor import Hypervisor

PASSWORD = "sasl-sesame"


class GuardedHypervisor(Hypervisor):
    """``uri`` is its socket, which asks for no password."""

    @classmethod
    @contextlib.contextmanager
    def running(cls, language=""):
        with tempfile.TemporaryDirectory(prefix="hv-") as folder:
            hypervisor = cls(folder)
            (hypervisor.folder / "language").write_text(language)
            (hypervisor.folder / "sasl-password").write_text(PASSWORD)
            try:
                hypervisor.start()
                yield hypervisor
            finally:
                hypervisor.stop()

    @property
    def tcp_uri(self):
        return (self.folder / "tcp-uri").read_text().strip()


def write_auth_conf(path, password):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "[credentials-default]\nauthname=nova\n"
        + (f"password={password}\n" if password else "")
        + "[auth-libvirt-default]\ncredentials=default\n"
    )
