---
upgrade:
  - |
    Each size and count that computevol takes in has a limit, which the page
    "Limits" gives. A path in the configuration that can never serve, or a
    number outside its option's range, is a usage error that names the option.
    ``BlockDeviceMapping.from_dict`` refuses a value of the wrong type.
security:
  - |
    Text from users, Cinder, Nova and libvirt cannot control a terminal, forge a
    line of the log, or be a formula in CSV. JSON and YAML hold it exactly.
fixes:
  - |
    A full log disk, and a full or closed standard output, print no traceback.
  - |
    A detach from the SATA or IDE bus of a running guest is refused before
    anything changes, and says that the guest must stop.
  - |
    A volume that Nova attached with dm-crypt on the host is not reported as
    ``device-gone``, and a detach closes the mapping.
  - |
    An attach or a ``disconnect`` of a volume that has been deleted fails with
    ``NotFound``, and leaves nothing pending. Its dry run fails too.
  - |
    A dry run checks that Nova's row can be written, and says on which condition
    a volume is deleted.
  - |
    If Cinder was down during ``volume-detach --fenced``, ``recover`` reports an
    attachment that the fenced host still has.
  - |
    A damaged row of the store blocks only its own volume. ``audit`` reports it
    as ``unreadable``, and ``repair`` rebuilds it. A request for that volume
    raises ``Conflict``, and the command exits 1.
  - |
    One ``repair`` rebuilds any number of lost mappings, also after a reboot of
    the host, and ends with a summary. A mapping that a restored backup brings
    back goes, although its volume is in another guest on the host.
  - |
    A store that is lost or replaced is noticed by a program that has it open.
