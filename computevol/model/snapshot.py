"""What the places say, read once, for the policy to judge."""

from __future__ import annotations

from collections import abc
from dataclasses import dataclass, field

from computevol.model.cinder import Attachment, ConnectionInfo, Volume
from computevol.model.errors import ComputeVolError, Conflict, Unavailable
from computevol.model.guest import Domain
from computevol.model.host import Device, HostPaths, Location
from computevol.model.mapping import Mapping
from computevol.model.nova import ComputeHosts, NovaInstance


def paths_key(connection: ConnectionInfo, device: Device | None) -> str:
    """What a connect recorded can tell two volumes at one address apart."""
    recorded = sorted(device.info.items()) if device else []
    return f"{connection.key} {recorded}"


@dataclass(frozen=True)
class HostState:
    """The host's answers about some sources and some connection info."""

    #: Each source, with its symbolic links followed.
    resolved: abc.Mapping[str, str] = field(default_factory=dict)
    #: By connection key: what it means here, or why it cannot be used.
    locations: abc.Mapping[str, Location | str] = field(default_factory=dict)
    #: By ``paths_key``.
    paths: abc.Mapping[str, HostPaths] = field(default_factory=dict)
    #: Connection info for each device and mount, if they were listed.
    devices: tuple[ConnectionInfo, ...] = ()

    def resolve(self, source: str) -> str:
        return source and self.resolved[source]

    def location(self, connection: ConnectionInfo) -> Location:
        found = self.locations[connection.key]
        if isinstance(found, str):
            raise Conflict(found)
        return found

    def at(
        self, connection: ConnectionInfo | None, device: Device | None = None
    ) -> HostPaths:
        """What the host has there. Nothing, in a protocol that we lack."""
        if connection is None or isinstance(
            self.locations[connection.key], str
        ):
            return HostPaths()
        return self.paths[paths_key(connection, device)]

    def of(self, mapping: Mapping) -> HostPaths:
        on_host = mapping.on_host
        if on_host.location is None:
            return HostPaths()
        return self.at(on_host.connection, on_host.device)


@dataclass(frozen=True)
class Evidence:
    """What the places hold of one instance and one volume."""

    domain: Domain | None
    #: None if the instance is not Nova's.
    instance: NovaInstance | None = None
    #: The instance's mappings on this host, less the one that is rebuilt.
    siblings: tuple[Mapping, ...] = ()
    #: The volume's mappings on all hosts.
    everywhere: tuple[Mapping, ...] = ()
    volume: Volume | None = None
    #: The volume's. None if they were not read, or ``trouble`` says why not.
    attachments: tuple[Attachment, ...] | None = None
    trouble: ComputeVolError | None = None
    host: HostState = HostState()
    # These are read only if no disk is plainly the volume's.
    #: The instance's attachments on this host. None if Cinder does not say.
    attached_here: tuple[Attachment, ...] | None = None
    #: All of this host's mappings.
    on_this_host: tuple[Mapping, ...] = ()

    @property
    def outage(self) -> Unavailable | None:
        return self.trouble if isinstance(self.trouble, Unavailable) else None


@dataclass(frozen=True)
class Snapshot:
    """What the places hold of a host's volumes, or of a whole cell's."""

    #: None for a cell, of which no guest and no host is read.
    host_name: str | None
    #: The scope, if it is narrowed.
    instance_id: str | None = None
    volume_id: str | None = None
    #: Why each place that could not be read could not.
    unread: abc.Mapping[str, str] = field(default_factory=dict)
    #: The same for single domains. One that is in ``domains`` all the same
    #: lacks only what its QEMU would have said.
    unread_domains: abc.Mapping[str, str] = field(default_factory=dict)

    #: In seconds since the epoch.
    taken_at: float = 0.0
    #: For how long a change of Nova's, and a job of Cinder's, is left to them.
    grace_time: float = 600.0
    stale_time: float = 21600.0

    #: This host's mappings.
    mappings: tuple[Mapping, ...] = ()
    #: Other hosts' mappings of the volumes that have attachments to explain.
    other_hosts: tuple[Mapping, ...] = ()
    #: The instances that Nova knows, deleted ones too.
    instances: abc.Mapping[str, NovaInstance] = field(default_factory=dict)
    domains: abc.Mapping[str, Domain] = field(default_factory=dict)
    compute_hosts: ComputeHosts = field(default_factory=ComputeHosts)
    host: HostState = HostState()
    #: The bytes that a guest sees, where that is in doubt, by domain and disk.
    capacities: abc.Mapping[str, abc.Mapping[str, int]] = field(
        default_factory=dict
    )
    #: The hosts on which each domain runs, if their snapshots were merged.
    guests_elsewhere: abc.Mapping[str, tuple[str, ...]] = field(
        default_factory=dict
    )

    #: Cinder's URL. None if the credentials do not reach it.
    endpoint: str | None = None
    #: This host's attachments, whoever's they are, with connection info.
    attached_here: tuple[Attachment, ...] = ()
    #: Every attachment of each volume that matters here.
    attachments: abc.Mapping[str, abc.Sequence[Attachment]] = field(
        default_factory=dict
    )
    #: The volumes that matter here. Of a whole cell, only those that are not
    #: plainly in order.
    volumes: abc.Mapping[str, Volume] = field(default_factory=dict)
