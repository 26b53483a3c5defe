"""A host's snapshot, less the guests that are as Nova and Cinder expect.

What is left out can have no finding, and bears on none. The controller's work
then grows with what is wrong, and hardly with what is right.
"""

from __future__ import annotations

from collections import abc
from collections.abc import Iterable, Iterator

from computevol.model import (
    ConnectionInfo,
    Disk,
    Domain,
    HostPaths,
    HostState,
    Snapshot,
    paths_key,
    replace,
)
from computevol.model.fleet import Answers, Questions
from computevol.policy import naming
from computevol.policy.fleet import addresses

_Volumes = abc.Mapping[str, list[ConnectionInfo]]


def connections(questions: Questions) -> Iterator[ConnectionInfo]:
    yield from map(addresses.connection, questions.addresses)
    for volumes in questions.expected.values():
        for some in volumes.values():
            yield from map(addresses.connection, some)


def disks_to_measure(
    questions: Questions, seen: Snapshot
) -> Iterator[tuple[str, Disk]]:
    """The size of a volume that is in our own store is not known here."""
    ids = questions.to_measure | {each.instance_id for each in seen.mappings}
    for domain_id in sorted(ids & seen.domains.keys()):
        for disk in seen.domains[domain_id].live:
            if naming.volume_named_by(disk):
                yield domain_id, disk


def answers(questions: Questions, seen: Snapshot, busy: set[str]) -> Answers:
    if seen.unread:
        blind = Snapshot(seen.host_name, unread=seen.unread)
        return Answers(questions.run, blind)
    host = seen.host
    expected = {
        instance_id: {
            volume_id: list(map(addresses.connection, some))
            for volume_id, some in volumes.items()
        }
        for instance_id, volumes in questions.expected.items()
    }
    fine = {
        each.id
        for each in seen.domains.values()
        if each.id in expected and _is_in_order(each, expected[each.id], host)
    } - {each.instance_id for each in seen.mappings}
    asked = list(map(addresses.connection, questions.addresses))
    touched = _touched(seen, fine, asked + _infos(expected, fine))
    fine = {
        each
        for each in fine
        if touched.isdisjoint(expected[each])
        if touched.isdisjoint(_paths(host, expected[each]))
    }
    rest = {i: d for i, d in seen.domains.items() if i not in fine}
    asked += _infos(expected, fine)
    used = {p for each in fine for p in _paths(host, expected[each])}
    read = {host.resolve(s) for i in fine for s in seen.domains[i].sources}
    idle = not (rest or asked or seen.mappings)
    devices = [
        info
        for info in host.devices
        if used.isdisjoint(host.at(info).paths)
        if not (idle and any(map(host.at(info).serves, read)))
    ]
    found = [host.at(info) for info in devices]
    in_order = tuple(_bare(seen.domains[i], host, found) for i in sorted(fine))
    seen = replace(
        seen,
        domains={i: _without_xml(each) for i, each in rest.items()},
        host=replace(host, devices=tuple(devices)),
    )
    missing = {i for i, v in expected.items() if v} - fine - rest.keys()
    return Answers(
        questions.run,
        replace(seen, host=_needed(seen, in_order, asked)),
        in_order,
        frozenset(missing),
        frozenset(busy),
    )


def _is_in_order(domain: Domain, volumes: _Volumes, host: HostState) -> bool:
    if domain.image or not domain.persistent:
        return False
    for disks in [domain.saved] + [domain.live] * domain.running:
        named = [(v, d) for d in disks if (v := naming.volume_named_by(d))]
        if sorted(volume_id for volume_id, _ in named) != sorted(volumes):
            return False
        if not all(_leads(host, volumes[v], disk) for v, disk in named):
            return False
    return not any(each.mirror for each in domain.live)


def _leads(host: HostState, infos: list[ConnectionInfo], disk: Disk) -> bool:
    path, found = host.resolve(disk.source), map(host.at, infos)
    return (
        all(path in each.paths - each.ambiguous for each in found)
        and len({host.location(each).target for each in infos}) == 1
    )


def _infos(
    expected: abc.Mapping[str, _Volumes], but: set[str]
) -> list[ConnectionInfo]:
    volumes = (each for i, each in expected.items() if i not in but)
    return [i for each in volumes for infos in each.values() for i in infos]


def _paths(host: HostState, volumes: _Volumes) -> set[str]:
    found = (host.at(info) for infos in volumes.values() for info in infos)
    return {path for each in found for path in each.paths}


def _touched(
    seen: Snapshot, fine: set[str], infos: Iterable[ConnectionInfo]
) -> set[str | None]:
    """The paths and the volumes that anything in doubt names."""
    host = seen.host
    found: set[str | None] = {p for i in infos for p in host.at(i).paths}
    for mapping in seen.mappings:
        found |= {mapping.volume_id, *host.of(mapping).paths}
    for domain in seen.domains.values():
        if domain.id not in fine:
            found.update(map(host.resolve, domain.sources))
            found.update(map(naming.volume_in, domain.sources))
            found.update(map(naming.volume_named_by, domain.disks))
    return found


def _bare(domain: Domain, host: HostState, found: list[HostPaths]) -> Domain:
    """It keeps the sources that account for a device that is reported."""
    sources = [
        source
        for source in sorted(domain.sources)
        if any(each.serves(host.resolve(source)) for each in found)
    ]
    return Domain(
        domain.id, "", domain.running, True, other_sources=tuple(sources)
    )


def _without_xml(domain: Domain) -> Domain:
    """A disk's can hold anything."""
    live, saved, image = (
        tuple(replace(disk, xml="") for disk in disks)
        for disks in (domain.live, domain.saved, domain.image)
    )
    return replace(domain, live=live, saved=saved, image=image)


def _needed(
    seen: Snapshot, in_order: Iterable[Domain], asked: list[ConnectionInfo]
) -> HostState:
    host, infos = seen.host, [*asked, *seen.host.devices]
    keys = {paths_key(each, None) for each in infos}
    domains = (*seen.domains.values(), *in_order)
    sources = {source for each in domains for source in each.sources}
    for on_host in (each.on_host for each in seen.mappings):
        if on_host.device:
            sources.add(on_host.device.source.name)
        if on_host.connection and on_host.location:
            infos.append(on_host.connection)
            keys.add(paths_key(on_host.connection, on_host.device))
    locations = {each.key: host.locations[each.key] for each in infos}
    for each in locations.values():
        if not isinstance(each, str) and each.source:
            sources.add(each.source.name)
    return HostState(
        {each: host.resolved[each] for each in sources},
        locations,
        {key: each for key, each in host.paths.items() if key in keys},
        host.devices,
    )
