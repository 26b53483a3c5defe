---
features:
  - |
    Every finding has a next command. ``repair`` finishes or undoes a swap or a
    retype that Nova left half done, clears a host that an instance has left,
    closes a dead migration, corrects a volume's status, and grows a disk that
    missed its extend. The new findings are ``stale-task``,
    ``stale-migration``, ``guest-moved``, ``stray-guest``, ``leftover``,
    ``failed-build``, ``unknown-domain``, ``wrong-status``,
    ``transient-domain`` and ``not-extended``. ``repair --confirm FINDING``
    mends one that is safe only on a condition that you have checked.
  - |
    ``audit``, ``repair`` and ``volume-detach --fenced`` work on a controller.
  - |
    ``volume-detach --here-only`` takes a volume from a guest that runs on the
    wrong host. ``host-disconnect`` removes a device or a mount that shows no
    volume's id.
upgrade:
  - |
    A finding's ``next_command`` may be an ``openstack`` or a ``virsh``
    command, may start with ``echo``, and is to be run on the finding's
    ``host``, which may be another one. A script that runs it should check its
    first word.
  - |
    Give Nova's database account SELECT on ``services`` and
    ``shadow_instances``, and UPDATE on ``migrations`` and ``instances``.
    Without them, only the findings and the repairs that need them are lost.
  - |
    A ``task_state`` that is older than the new ``[nova] stale_time`` is a
    finding.
fixes:
  - |
    ``repair`` reports ``failed``, with the next command, if it has done its
    part and the volume is not yet right.
  - |
    A row of Nova's that names another host's attachment is reported as
    ``leftover``, in place of ``connection-mismatch`` with advice that would be
    refused.
