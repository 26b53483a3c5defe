"""From a configuration to the real adapters."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from computevol.adapters.cinder import CinderApi
from computevol.adapters.clock import SystemClock
from computevol.adapters.host import BrickHost
from computevol.adapters.keys import KeyManager
from computevol.adapters.locks import FileLocks
from computevol.adapters.no_libvirt import NoGuests
from computevol.adapters.store import SqlStore
from computevol.adapters.threads import Threads
from computevol.adapters.trail import TrailFile
from computevol.config import values
from computevol.config.credentials import load_credentials
from computevol.config.lines import Configuration
from computevol.model import BlockDeviceMapping, Event
from computevol.ports import Guest, Parts


def build(
    conf: Configuration,
    session: Any = None,
    engine: Any = None,
    libvirt_connection: Any = None,
    on_event: Callable[[Event], None] | None = None,
    adjust_disk: Callable[[str, BlockDeviceMapping], str] | None = None,
) -> Parts:
    credentials = values.checked(conf, lambda: load_credentials(conf, session))
    listeners = [on_event] if on_event else []
    if conf.notifications.send_computevol_events:
        from computevol.adapters.notifications import Notifier

        listeners.append(Notifier(conf))
    nova = None
    if conf.nova.database_connection:
        from computevol.adapters.nova import NovaTables

        nova = NovaTables(
            conf.nova.database_connection,
            grace_time=conf.nova.grace_time,
            stale_time=conf.nova.stale_time,
            timeout=conf.store.timeout,
        )
    url = None if engine is not None else conf.store.connection
    return Parts(
        store=SqlStore(url, engine=engine, timeout=conf.store.timeout),
        cinder=CinderApi(
            credentials, conf.host, conf.cinder.max_concurrent_calls
        ),
        host=BrickHost(conf),
        guest=_guest(conf, libvirt_connection, adjust_disk),
        keys=KeyManager(conf, credentials.own),
        locks=FileLocks(conf.oslo_concurrency.lock_path),
        clock=SystemClock(),
        workers=Threads(),
        nova=nova,
        trail=TrailFile(conf.state_path),
        listeners=tuple(listeners),
        host_name=conf.host,
        zone=conf.default_availability_zone,
        cross_az_attach=conf.cinder.cross_az_attach,
        settle_time=conf.cinder.settle_time,
        grace_time=conf.nova.grace_time,
        stale_time=conf.nova.stale_time,
        move_grace_time=conf.move_grace_time,
        max_repairs=conf.repair.max_repairs,
    )


def _guest(conf: Configuration, connection: Any, adjust: Any) -> Guest:
    try:
        from computevol.adapters.guest.adapter import LibvirtGuest
    except ImportError:  # as on a controller
        return NoGuests()
    uri = conf.libvirt.connection_uri or "qemu:///system"
    return LibvirtGuest(uri, connection, values.cache_modes(conf), adjust)
