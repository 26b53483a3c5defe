---
features:
  - |
    ``computevol explain`` and ``VolumeManager.explain`` take a volume, a
    server, a domain or an attachment, by id or by name. They show what each
    place says, the owner, what most likely happened, and the next command with
    the host on which to run it.
  - |
    ``explain --save FILE`` writes a snapshot that holds no secret, and
    ``explain --load FILE...`` merges and explains snapshots with no
    configuration and no service.
  - |
    Each change is recorded in ``$state_path/trail.jsonl``. A change to one of
    Nova's instances is also among that server's events.
  - |
    ``doctor`` and ``volume-attachments`` work on a controller, which needs
    neither libvirt nor its Python module. INSTANCE may be a server's name.
upgrade:
  - |
    To record the server's events, the account of ``[nova]
    database_connection`` needs INSERT on ``instance_actions`` and
    ``instance_actions_events``. To remove a detached volume's tag, it needs
    SELECT and UPDATE on ``instance_extra``. Without them a change works, and
    logs a warning.
fixes:
  - |
    The detach of a tagged volume takes it out of Nova's device metadata.
