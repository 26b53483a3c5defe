"""Ceph. QEMU talks to the cluster, so the host has nothing to connect."""

from __future__ import annotations

from computevol.adapters.host.driver import Details, Driver, text
from computevol.model import Device, HostPaths, Location, Source
from computevol.model.errors import ConfigurationError


class RBD(Driver):
    protocol = "rbd"

    def describe(self, data: Details) -> Location:
        source = self._source(data)
        return Location(target=source.name, source=source)

    def connect(self, data: Details) -> Device:
        source = self._source(data)
        if (data.get("auth_enabled") or source.auth_secret) and not (
            source.auth_user and source.auth_secret
        ):
            raise ConfigurationError(
                "Ceph needs a user and a libvirt secret, and Cinder has not "
                "named both; set [libvirt] rbd_user and rbd_secret_uuid"
            )
        return Device(source)

    def look(self, data: Details, device: Device | None) -> HostPaths:
        return HostPaths(paths=frozenset({data["name"]}))

    def _source(self, data: Details) -> Source:
        name = text(data, "name")
        if "/" not in name.strip("/") or name.startswith("/"):
            raise ValueError("name is not pool/image")
        hosts, ports = data.get("hosts") or [], data.get("ports") or []
        if isinstance(hosts, str) or len(hosts) != len(ports):
            raise ValueError("hosts and ports do not pair up")
        user, secret = self._credentials(data)
        return Source(
            kind="network",
            name=name,
            protocol="rbd",
            # libvirt puts the brackets around an IPv6 address itself.
            hosts=tuple(
                (host.strip("[]"), str(int(port)))
                for host, port in zip(hosts, ports)
            ),
            auth_user=user,
            auth_secret=secret,
        )

    def _credentials(self, data: Details) -> tuple[str | None, str | None]:
        # A user goes with its own secret: the two sources are never mixed.
        if data.get("auth_enabled") and data.get("secret_uuid"):
            return data.get("auth_username"), data["secret_uuid"]
        options = self.conf.libvirt
        if options.rbd_secret_uuid:
            return options.rbd_user, options.rbd_secret_uuid
        return None, None
