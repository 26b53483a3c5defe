"""An operator who believes whatever the command says."""

FOUND = 4


def audit(cloud):
    """The findings of every compute node, and of the whole cell."""
    runs = [node.computevol("audit") for node in cloud.computes.values()]
    runs.append(cloud.controller.computevol("audit", "--all-hosts"))
    for run in runs:
        assert run.code in (0, FOUND), run.stderr
    return [finding for run in runs for finding in run.rows]


def follow_advice(cloud, compute):
    """Audit, paste each next command, and repair. Returns the findings.

    A command goes to the node that its finding names, or to ``compute``.
    """
    findings = audit(cloud)
    for finding in findings:
        print(finding)
        if command := finding["next_command"]:
            node = cloud.computes.get(finding["host"], compute)
            print(node.paste(command))
    print(compute.computevol("repair", "--yes"))
    return findings
