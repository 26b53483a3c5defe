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
    Volumes follow an instance through boot, reboot, extend, swap, shelve,
    migration, evacuation and deletion.
  - |
    Ceph, iSCSI, NFS, NVMe over TCP and local volumes work, with multipath,
    multiattach and LUKS encryption. Fibre Channel has not met hardware.
  - |
    On a Nova compute node it mends the volumes of Nova's instances, and
    updates Nova's database.
  - |
    The store is SQLite by default, or MariaDB or PostgreSQL for a fleet.
