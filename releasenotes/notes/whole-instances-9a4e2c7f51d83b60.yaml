---
features:
  - |
    ``connect_all``, ``attach_all`` and ``shelve`` take all of an instance's
    volumes. ``reconnect`` with no instance, or ``host-reconnect``, takes all of
    the host's.
  - |
    ``begin_move``, ``prepare_move``, ``finish_move``, ``abort_move`` and
    ``handover`` migrate and evacuate an instance. ``recover`` ends a move whose
    agent has died. The commands are ``move-finish`` and ``move-abort``, the
    finding is ``unfinished-move``, and the option is ``move_grace_time``.
  - |
    A swap takes a larger volume, or two encrypted ones. A volume can be a
    ``cdrom`` or a ``lun``, or on the ``sata`` bus. ``update``, or
    ``volume-update``, changes ``delete_on_termination``.
  - |
    Another package can add a storage protocol. ``adjust_disk`` changes a disk's
    XML, and ``awaited`` makes a call under asyncio. Errors have a ``reason``,
    results and findings have ``to_dict``, and a swap's progress has numbers.
  - |
    ``pytest --pyargs computevol.conformance`` runs the regression suite on your
    own backend.
upgrade:
  - |
    The protocols are entry points, so install computevol again after you update
    a checkout.
  - |
    Upgrade every host that shares a store before you use ``begin_move``. An
    older ``recover`` drops the record of a move on its own host.
  - |
    A swap's new volume is ``attaching`` until its copy is ready, and the guest's
    writes wait for both volumes meanwhile.
  - |
    The fakes refuse a fault for a call that does not exist, XML that is not a
    disk, and an ``auth`` that is neither a keystoneauth plugin nor a
    ``FakeToken``.
fixes:
  - |
    The library no longer freezes a process that eventlet has patched.
  - |
    A ``scsi`` disk on a guest with no SCSI controller gets virtio-scsi, in
    place of an LSI controller.
  - |
    A mapping keeps its ``source_type``, ``image_id`` and ``snapshot_id`` when
    it moves to another host.
