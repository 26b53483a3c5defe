---
fixes:
  - |
    After a restore of the store, a disk is defined with the path that the
    running guest reads, and an old release is not called ``detached`` while a
    newer attachment lives.
  - |
    A mapping follows its new attachment's connection info once no running
    guest holds the old device. If somebody had deleted its attachment, an
    attach or a reconnect could give the guest the volume that had taken the
    old LUN.
  - |
    The detach of a stopped guest's volume asks Cinder whose the host's device
    is. While Cinder is down, the device stays and the result is
    ``release-pending``.
  - |
    After a restore of the store, a refresh that has ended since is not
    resumed, and a detach finds the attachment that an unfinished attach has
    made since.
  - |
    An attach with another bus is refused while the disk is still leaving the
    guest. The disk came back on its old bus.
