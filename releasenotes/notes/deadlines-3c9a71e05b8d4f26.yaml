---
features:
  - |
    Every call and command returns within its timeout plus 3 seconds, whatever
    hangs, and its message names what did not answer. A call that is left
    behind keeps its volume's lock, and its late result is recorded.
    ``mappings``, ``volume-attachments`` and ``doctor`` take a timeout too.
  - |
    Every change takes ``cancel``, a ``threading.Event``. ``close()``, Ctrl-C
    and SIGTERM cancel in the same way.
  - |
    ``recover --watch`` gives each guest rounds of its own, logs what it is
    waiting for, and answers systemd's watchdog. There are two new metrics,
    ``computevol_waiting_seconds`` and ``computevol_abandoned_calls``, and
    ``computevol_pending`` has the states ``extending`` and ``settling``.
  - |
    ``audit`` reports a domain that cannot be read as an ``unreadable`` finding
    of that instance, and judges the other instances.
upgrade:
  - |
    A timeout also covers os-brick, libvirt and changes in Cinder, which 1.0.0
    always waited for. Give one that is long enough for your storage, or the
    call ends as pending. ``timeout=0`` still asks once, and has 30 seconds for
    the answers. ``repair`` has one timeout for its audit and its mending.
  - |
    Ctrl-C or SIGTERM during ``volume-swap`` aborts the copy, and the guest
    keeps the old volume. Use ``--timeout`` to leave a copy running.
  - |
    ``on_event`` is called in one of the manager's threads, also in a call for
    one volume.
  - |
    ``etc/computevol-recover.service`` has ``Type=notify`` and ``WatchdogSec``.
    Install it again to have systemd watch the process.
fixes:
  - |
    With Keystone or Cinder hung, a detach frees the guest, and the wait does
    not grow with the number of volumes.
  - |
    ``[cinder] settle_time`` lasts as long if the host's clock is set back or
    forward.
  - |
    A request to unplug is sent again only after 10 seconds, and not to a paused
    guest. With native PCIe hot-plug, 1.0.0 repeated each one while the guest
    was at work on it, which can crash libvirtd 9.0.
