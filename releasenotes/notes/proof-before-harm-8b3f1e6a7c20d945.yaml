---
prelude: >
  computevol removes a disk, a device or an attachment only on proof that it
  belongs to the volume and the instance that were named. Where 1.0.0 relied on
  a guess, it reports a finding, with a command that names the thing if there
  is a safe one. Stores and the public surface of 1.0.0 keep working.
features:
  - |
    There are three new findings, which ``repair`` leaves to a person.
    ``unfinished-swap`` and ``unfinished-retype`` say that the guest reads
    another volume than Nova's row names, and which volume has the data.
    ``guest-outlived-instance`` says that Nova has deleted an instance whose
    domain is still on the host.
  - |
    ``volume-refresh --fenced HOST``, or ``refresh(fenced=HOST)``, deletes the
    instance's attachment on a host where its guest is certain not to run.
  - |
    ``Finding.remedy`` says what ``repair`` does about a finding. It is ``None``
    if ``repair`` leaves it.
  - |
    ``Event.step`` has new values, among them ``update_nova``,
    ``roll_detaching`` and ``fence``.
upgrade:
  - |
    A finding's ``next_command`` has ``--dry-run`` if it would take a disk from
    a running guest, or remove what may be another service's. A script that
    runs each ``next_command`` does not mend those findings, and ``repair``
    reports them as ``failed``.
  - |
    ``repair`` never removes an ``orphan-device``. For a LUN that is named
    after its volume, run ``volume-detach
    00000000-0000-0000-0000-000000000000 VOLUME``. For a mount, the message
    gives the ``umount`` command.
  - |
    ``repair`` leaves an ``unmapped-attachment`` whose instance has no domain
    on the host and is unknown to Nova, as it may be Zun's or another cell's.
    Release it with ``volume-detach INSTANCE VOLUME --attachment ID``.
  - |
    A volume that is ``detaching`` while its guest has the disk is
    ``volume-stuck``, and ``repair`` returns it to ``in-use``. So a detach of
    Nova's that died before it changed the guest ends attached. Run
    ``volume-detach INSTANCE VOLUME`` to finish it.
  - |
    ``volume-refresh`` is refused while the instance has an attachment on
    another host. So is ``volume-detach`` of a Nova instance that has such an
    attachment and no domain here. ``--fenced HOST`` is the only way to delete
    another host's attachment, even if Nova's row names it.
  - |
    A connect is undone and refused with ``Conflict`` if multipathd would join
    two volumes that have one WWID, as LVM with tgt can give them. With
    multipath, a host can have only one of the two. Have the backend give each
    volume its own WWID.
  - |
    Configuration files are read exactly as oslo.config reads them. 1.0.0 also
    took UTF-16, Windows-1252, indented options and upper-case option names,
    and so misread a value that goes on in an indented line. Such a file gets
    an error or a warning that names the line to mend. Save it as UTF-8.
  - |
    A relative ``state_path``, ``lock_path``, ``nfs_mount_point_base`` or SQLite
    path is refused. Write the absolute path of the folder that was in use.
  - |
    A wrong entry in ``disk_cachemodes`` is skipped with a warning, and quotes
    or spaces inside an entry are not removed, as in Nova.
  - |
    python-cinderclient is no longer needed.
security:
  - |
    With ``auth``, the user's token, project and roles are checked before
    anything is changed. In 1.0.0 a caller with an invalid token could take a
    disk from a guest. A request that Cinder refuses with 403 is never finished
    by ``recover`` or ``repair`` with the service's credentials.
fixes:
  - |
    A detach does not unplug or disconnect another volume that has been given
    the same path, LUN or WWID. If the guest's disk can be neither tied to the
    volume nor ruled out, the detach is refused with nothing changed.
  - |
    A device or a mount of Glance, Zun, Manila or a libvirt storage pool is not
    reported as ``orphan-device``. A device stays while another attachment of a
    multiattach volume is connected to the host.
  - |
    On a volume with several attachments, the status is not reported as a
    finding of an instance that is healthy.
  - |
    ``domain-gone`` does not advise a reboot while the instance has an
    attachment on another host, where its guest may be running.
  - |
    Nova's row is changed before the attachment that it names is deleted.
  - |
    A disk that a refresh, a reconnect or a repair writes back keeps its device
    type, bus, address, boot order and tuning.
  - |
    A detach that is resumed from a restored store leaves a newer attachment
    alone. ``recover`` and ``repair`` drop the old request, and report
    ``failed``.
  - |
    On a host from which the instance was evacuated, every ``reconnect`` fails
    with ``VolumeAttachmentNotFound``, and leaves nothing pending.
  - |
    A dry run fails with the same refusal as the real command.
  - |
    A ``fenced`` request that is refused changes nothing of the other host's.
  - |
    If the volume has been attached anew since the store's mapping was made,
    ``disconnect``, ``refresh`` and ``teardown`` fail with ``Conflict`` and
    drop that mapping. Each lists the volume's attachments to find out.
  - |
    ``reserve`` leaves a disk in the guest that has it, also when the store has
    lost its mapping.
  - |
    A detach of a volume that only another instance has is
    ``already-detached``, also when that instance has no mapping.
  - |
    ``repair(findings=...)`` ignores findings outside the instance and the
    volume that it is given.
  - |
    ``--force`` checks the host again before it sends ``os-force_detach``.
  - |
    An attach whose reply is lost does not leave a spare reservation on a
    volume that was already ``reserved`` or ``attaching``.
