"""Ways to break each safety rule, and the tests that must notice."""

from typing import NamedTuple


class Mutant(NamedTuple):
    rule: int
    what: str
    file: str
    old: str
    new: str
    tests: str
    #: The unit tests run it too.
    sample: bool = False

    def applied_to(self, source):
        assert source.count(self.old) == 1, f"{self.file}: {self.old}"
        return source.replace(self.old, self.new)


def sweep(case):
    name = "test_every_fault_and_some_pairs"
    return f"tests/unit/test_fault_sweep.py::{name}[{case}]"


RULES = "tests/unit/test_rules.py"
STALE = "tests/unit/test_stale_records.py"
BUG = "tests/functional/regressions/test_bug_1937084.py"
SHARED = (
    "tests/unit/test_simulation.py"
    "::test_random_histories_do_no_harm_on_shared_hosts"
)
FINDINGS = "policy/diagnosis/findings/"
NEVER = "if False:"

MUTANTS = [
    Mutant(
        1, "the host is disconnected with no unplug", "policy/planner.py",
        "if guest.live:", NEVER, sweep("detach/iscsi"),
    ),
    Mutant(
        1, "the saved definition keeps the disk", "policy/planner.py",
        "if guest.saved:", NEVER, sweep("detach/iscsi"),
    ),
    Mutant(
        1, "QEMU is not known to have closed the disk", "policy/planner.py",
        "if guest.running and not seen.closed:", NEVER, RULES, sample=True,
    ),
    Mutant(
        1, "a saved image is overlooked", "policy/vetoes.py",
        "if guest.image:", NEVER, RULES,
    ),
    Mutant(
        2, "the host is never disconnected", "engine/steps/host.py",
        "if self._is_ours(run):", NEVER, sweep("detach/iscsi"),
    ),
    Mutant(
        2, "a release needs no look at the host", "policy/planner.py",
        "if not mapping.on_host.has_connect or seen.host is Fact.ABSENT:",
        "if True:", RULES,
    ),
    Mutant(
        3, "an effect comes before its record", "engine/loop.py",
        "if action.needs_record:", NEVER,
        sweep("attach/iscsi"),
    ),
    Mutant(
        3, "the row goes before the attachment", "policy/planner.py",
        "    if held:\n", "    if False:\n",
        sweep("detach/iscsi"),
    ),
    Mutant(
        4, "a disk is ours by its serial alone", "policy/identity.py",
        "    if not found.at_address:\n", "    if False:\n", STALE,
    ),
    Mutant(
        4, "a shared device is disconnected", "policy/identity.py",
        "if found.used:", NEVER, RULES,
    ),
    Mutant(
        4, "a late detach takes a newer attachment",
        "policy/admission/detach.py",
        "asked.attachment_id in (None, *mapping.attachment_ids)", "True",
        RULES,
    ),
    Mutant(
        4, "another host's reservation is taken for ours",
        "policy/attachments.py",
        "if revision == cinder.volume_revision:", NEVER, STALE,
    ),
    Mutant(
        5, "the status is checked before reserving",
        "policy/admission/attach.py",
        "if required is not None and volume.zone != required:",
        "if volume.status != 'available':", RULES,
    ),
    Mutant(
        5, "a second guest gets a single-attach volume",
        "policy/admission/attach.py",
        "not own and not mapping.volume.multiattach", "False", RULES,
        sample=True,
    ),
    Mutant(
        5, "the instance gets the volume on two hosts", "policy/planner.py",
        "if not replacing and (veto := vetoes.attached_elsewhere(mapping, "
        "seen)):", NEVER, RULES,
    ),
    Mutant(
        6, "every 404 means done", "adapters/cinder/http.py",
        ' and name == "itemNotFound" and _MISSING.match(text)', "",
        "tests/functional/test_conformance.py",
    ),
    Mutant(
        6, "a hidden or foreign 404 means done", "adapters/cinder/adapter.py",
        "if (who.admin or owner) and not moved:", "if True:", BUG,
    ),
    Mutant(
        6, "Cinder's own 404 fails the detach", "engine/steps/attachment.py",
        "except VolumeAttachmentNotFound:", "except ():", RULES,
    ),
    Mutant(
        7, "a create is sent again with no look", "engine/steps/attachment.py",
        "if attachments.may_claim(mapping, seen):", NEVER,
        sweep("attach/iscsi"),
    ),
    Mutant(
        7, "a timeout is taken for a no", "policy/attachments.py",
        "timed_out_call=call,", "timed_out_call=None,", sweep("attach/iscsi"),
    ),
    Mutant(
        7, "a failed connect's export is left", "policy/planner.py",
        "if may_remain and _export_is_unused(seen):", NEVER,
        sweep("attach/iscsi"),
    ),
    Mutant(
        8, "a detach waits for Keystone", "engine/operations/common.py",
        "with contextlib.suppress(Unavailable):",
        "with contextlib.suppress():", RULES,
    ),
    Mutant(
        9, "a forced detach cuts off other attachments", "policy/planner.py",
        "each.id in mapping.attachment_ids and (each.here or not "
        "each.connected)", "True", RULES,
    ),
    Mutant(
        9, "an export in use is dropped", "policy/planner.py",
        "each.may_be_here for each in seen.attachments or ()", "()",
        RULES,
        sample=True,
    ),
    Mutant(
        10, "Zun's attachment does not keep the device", "policy/identity.py",
        "a.volume_id == mapping.volume_id and not may_own(mapping, a)",
        "False", sweep("detach/zun"),
    ),
    Mutant(
        10, "a disk is ours by its address alone", "policy/identity.py",
        "    named = naming.volume_named_by(disk)\n",
        "    named = naming.volume_named_by(disk)\n"
        "    if found.at_address:\n        return Verdict.OURS\n",
        SHARED,
    ),
    Mutant(
        10, "repair releases a stranger's attachment",
        FINDINGS + "leftovers.py",
        "if stranger and (each.here is not False or not each.connected):",
        NEVER, SHARED,
    ),
    Mutant(
        10, "advice without proof is no dry run",
        "policy/diagnosis/wording.py",
        'command += " --dry-run"', "pass", SHARED,
    ),
    Mutant(
        11, "'detaching' is taken for a detach", FINDINGS + "guest.py",
        "on_record = began_detach and",
        "on_record = True or", SHARED,
    ),
    Mutant(
        11, "a deleted instance is judged as any other", FINDINGS + "guest.py",
        "if pair.instance_deleted and has_disk and not asked:", NEVER,
        SHARED,
    ),
    Mutant(
        12, "the attachment goes before Nova's row", "policy/planner.py",
        "Step.UPDATE_NOVA if going and going in named else delete", "delete",
        SHARED,
    ),
    Mutant(
        12, "a disk is written back plain", "adapters/guest/xml.py",
        "if spec.template:", NEVER, sweep("refresh-a-tuned-cdrom/rbd"),
    ),
]  # fmt: skip
