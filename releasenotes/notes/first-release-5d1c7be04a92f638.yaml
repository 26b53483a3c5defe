---
prelude: >
  The first release of computevol, a library and a command that attach Cinder
  volumes to libvirt guests and detach them.
features:
  - |
    Every operation is recorded before its first effect. After a crash, a lost
    reply or an outage, the same request or ``computevol recover`` finishes it.
  - |
    A detach succeeds when Cinder has already deleted the attachment or the
    volume, and frees the guest and the host while Cinder is down.
  - |
    An attach leaves it to Cinder to decide whether a volume may be attached.
  - |
    ``computevol audit`` compares the store, Cinder, the host and the guest,
    and ``computevol repair`` mends what it finds.
  - |
    The store is SQLite by default, or MariaDB or PostgreSQL for a fleet.
