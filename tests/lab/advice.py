"""An operator who trusts the tool, and does all that it says."""

import shlex


def paste(run, next_command):
    """``run`` is a ``Command``, or anything else that takes its words."""
    program, *words = shlex.split(next_command)
    assert program == "computevol"
    done = run(*words, *["--yes"] * ("repair" in words))
    assert "usage:" not in done.stderr
    return done


def follow_all(manager, run):
    """Paste every next command, and then repair. Returns the findings."""
    findings = manager.audit()
    for finding in findings:
        # What starts with echo changes nothing, and the rest is Nova's.
        if finding.next_command.startswith("computevol"):
            paste(run, finding.next_command)
    manager.repair()
    return findings
