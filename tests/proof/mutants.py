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
BUG = "tests/functional/regressions/test_bug_1937084.py"
SHARED = (
    "tests/unit/test_simulation.py"
    "::test_random_histories_do_no_harm_on_shared_hosts"
)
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
        1, "a saved image is overlooked", "policy/planner.py",
        "if guest.image or guest.intruder:", "if guest.intruder:", RULES,
    ),
    Mutant(
        2, "the host is never disconnected", "steps/host.py",
        "if not run.left_connected:", NEVER, sweep("detach/iscsi"),
    ),
    Mutant(
        2, "a debt is paid with no look at the host", "policy/planner.py",
        "if not (row.link and row.link.shared) or seen.host is Fact.ABSENT:",
        "if True:", RULES,
    ),
    Mutant(
        3, "an effect comes before its record", "runner.py",
        "if not step.looks and step is not Step.FORGET:", NEVER,
        sweep("attach/iscsi"),
    ),
    Mutant(
        3, "the row goes before the attachment", "policy/planner.py",
        "    if row.held:\n", "    if False:\n",
        sweep("detach/iscsi"),
    ),
    Mutant(
        4, "a disk is ours by its serial alone", "policy/identity.py",
        "    if not found.at_address:\n", "    if False:\n", RULES,
    ),
    Mutant(
        4, "a shared device is disconnected", "steps/host.py",
        "if not run.left_connected:", "if True:", RULES,
    ),
    Mutant(
        4, "a late detach takes a newer attachment", "intents/down.py",
        "row.goal is Goal.GONE or attachment_id in (None, *row.held)", "True",
        RULES,
    ),
    Mutant(
        4, "another host's reservation is taken for ours", "ownership.py",
        "if not changed:", NEVER, RULES,
    ),
    Mutant(
        5, "the status is checked before reserving", "intents/up.py",
        "if not job.parts.cross_az_attach and volume.zone != zone:",
        "if volume.status != 'available':", RULES,
    ),
    Mutant(
        5, "a second guest gets a single-attach volume", "intents/up.py",
        "if not multiattach:", NEVER, RULES, sample=True,
    ),
    Mutant(
        5, "the instance gets the volume on two hosts", "policy/planner.py",
        "if not replacing and elsewhere(row, seen):", NEVER, RULES,
    ),
    Mutant(
        6, "every 404 means done", "adapters/cinder/http.py",
        ' and name == "itemNotFound" and _MISSING.match(text)', "", BUG,
    ),
    Mutant(
        6, "a hidden or foreign 404 means done", "adapters/cinder/adapter.py",
        "if (who.admin or owner) and not moved:", "if True:", BUG,
    ),
    Mutant(
        6, "Cinder's own 404 fails the detach", "steps/attachment.py",
        "except VolumeAttachmentNotFound:", "except ():", RULES,
    ),
    Mutant(
        7, "a create is sent again with no look", "steps/attachment.py",
        "        _claim(run, found)\n", "", sweep("attach/iscsi"),
    ),
    Mutant(
        7, "a timeout is taken for a no", "steps/attachment.py",
        "if late is not None:", NEVER, sweep("attach/iscsi"),
    ),
    Mutant(
        7, "a failed connect's export is left", "policy/planner.py",
        "if (row.stray or row.force) and _may_unexport(seen):", NEVER,
        sweep("attach/iscsi"),
    ),
    Mutant(
        8, "a detach waits for Keystone", "intents/down.py",
        "with contextlib.suppress(Unavailable):",
        "with contextlib.suppress():", RULES,
    ),
    Mutant(
        9, "a forced detach cuts off other attachments", "policy/planner.py",
        "each.id in row.held and (each.here or not each.connected)", "True",
        RULES,
    ),
    Mutant(
        9, "an export in use is dropped", "policy/planner.py",
        "each.connected and each.here is not False", "False", RULES,
        sample=True,
    ),
    Mutant(
        10, "Zun's attachment does not keep the device", "policy/identity.py",
        "a.volume_id == row.volume_id and not ours(a)", "False",
        sweep("detach/zun"),
    ),
    Mutant(
        10, "a disk is ours by its address alone", "policy/identity.py",
        "    named = naming.volume_named_by(disk)\n",
        "    named = naming.volume_named_by(disk)\n"
        "    if found.at_address:\n        return Verdict.OURS\n",
        SHARED,
    ),
    Mutant(
        10, "repair releases a stranger's attachment", "audit/judge.py",
        "if each.here and not stranger:", "if each.here:", SHARED,
    ),
    Mutant(
        10, "advice without proof is no dry run", "audit/__init__.py",
        'command += " --dry-run"', "pass", SHARED,
    ),
    Mutant(
        11, "'detaching' is taken for a detach", "audit/judge.py",
        "began = instance.began_detach and",
        "began = True or", SHARED,
    ),
    Mutant(
        11, "a deleted instance is judged as any other", "audit/judge.py",
        "if instance and instance.deleted and has_disk and not asked:", NEVER,
        SHARED,
    ),
    Mutant(
        12, "the attachment goes before Nova's row", "policy/planner.py",
        "Step.UPDATE_NOVA if doomed and doomed in named else delete", "delete",
        SHARED,
    ),
    Mutant(
        12, "a disk is written back plain", "adapters/guest/xml.py",
        "if spec.template:", NEVER, sweep("refresh-a-tuned-cdrom/rbd"),
    ),
]  # fmt: skip
