"""A story for each finding that repair can mend."""

from functools import partial

from computevol.model import NOBODY
from tests.proof.stage import TIMEOUT, A, Story, story


def _mending(s, finding, goal, force=False):
    manager = s.manager(A)
    assert [each.name for each in manager.audit()] == [finding]
    repair = partial(manager.repair, timeout=TIMEOUT)

    def detach_and_repair():
        return [s.do("detach", force=force), *repair()]

    return Story(repair, s.state(goal), detach_and_repair, s.state(), None)


@story("rbd")
def repair_volume_gone(s):
    made = s.do("attach").mapping.attachment_id
    s.guest.stop()
    s.rules.excused.add(s.storage())
    s.rules.precious.clear()
    s.cinder.delete_attachment(made)
    s.cinder.delete_volume(s.volume)
    return _mending(s, "volume-gone", None)


@story("iscsi stopped")
def repair_attachment_gone(s):
    made = s.do("attach").mapping.attachment_id
    s.rules.orphans.add(s.storage())
    s.cinder.delete_attachment(made, keep_export=True)
    # A plain detach takes Cinder's word that nothing is left to release.
    return _mending(s, "attachment-gone", "attached", force=True)


@story("iscsi nfs")
def repair_device_gone(s):
    s.do("attach")
    s.cloud.host(A).reboot()
    return _mending(s, "device-gone", "attached")


@story("fc encrypted")
def repair_unmapped_disk(s):
    s.do("attach")
    s.lose_record()
    return _mending(s, "unmapped-disk", "attached")


@story("iscsi")
def remove_orphan_device(s):
    """repair leaves it, so an operator names it."""
    s.guest.destroy()
    made = s.do("connect").mapping.attachment_id
    s.lose_record()
    s.rules.excused.add(s.storage())
    s.cinder.delete_attachment(made)
    manager = s.manager(A)
    assert [each.name for each in manager.audit()] == ["orphan-device"]
    remove = partial(manager.detach, NOBODY, s.volume, timeout=TIMEOUT)
    return Story(remove, s.state(), remove, s.state(), None)


@story("iscsi")
def repair_interrupted(s):
    s.do("attach")
    s.cloud.fail("host.disconnect")
    s.manager(A).detach_many(s.instance, [s.volume])
    return _mending(s, "interrupted", None)


@story("iscsi")
def repair_domain_gone(s):
    s.do("attach")
    s.guest.destroy()
    return _mending(s, "domain-gone", None)


@story("iscsi")
def repair_disk_gone(s):
    s.do("attach")
    s.guest._live.clear()
    s.guest._saved.clear()
    return _mending(s, "disk-gone", None)


@story("iscsi")
def repair_live_only(s):
    s.do("attach")
    s.guest._saved.clear()
    return _mending(s, "live-only", "attached")


@story("iscsi")
def repair_saved_only(s):
    s.do("attach")
    s.guest._live.clear()
    return _mending(s, "saved-only", "attached")


@story("iscsi")
def repair_volume_stuck(s):
    s.cinder._update(s.do("attach").mapping.attachment_id, A)
    return _mending(s, "volume-stuck", "attached")


@story("iscsi")
def repair_unmapped_attachment(s):
    s.do("connect")
    s.lose_record()
    return _mending(s, "unmapped-attachment", None)
