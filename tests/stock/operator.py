"""An operator who believes whatever the command says."""

import shlex
import shutil
import subprocess

from tests.stock.cloud import Refused, until

#: The exit codes of an audit that ran to its end.
AUDITED = (0, 4)
ROUNDS = 3

#: What the ``openstack`` client asks of Nova, for each command's words.
ACTIONS = {
    "set --state active": {"os-resetState": {"state": "active"}},
    "set --state error": {"os-resetState": {"state": "error"}},
    "reboot --hard": {"reboot": {"type": "HARD"}},
    "shelve --offload": {"shelveOffload": None},
    "unshelve": {"unshelve": None},
    "evacuate": {"evacuate": {}},
    "delete": None,
}
_seen = set()


def audit(cloud, at_once=False):
    """The findings of every living compute node, and of the whole cell."""
    runs = [c.computevol("audit", at_once=at_once) for c in cloud.living()]
    runs.append(
        cloud.controller.computevol("audit", "--all-hosts", at_once=at_once)
    )
    for run in runs:
        assert run.code in AUDITED, run.stderr
    return [finding for run in runs for finding in run.rows]


def advice(cloud, findings):
    """Each different command of the findings: its node, and its words."""
    commands = {}
    for finding in findings:
        if not finding["next_command"]:
            continue
        program, *words = shlex.split(finding["next_command"])
        while words[0] == "--config-file":  # those of the node that advised
            del words[:2]
        node = cloud.controller
        if program == "computevol":
            node = cloud.computes.get(finding["host"], node)
        commands[node, (program, *words)] = None
    return list(commands)


def paste(server, node, words, at_once=False):
    """Run a command, and agree to what it asks. Returns its complaint."""
    program, *words = words
    if node.name in server.cloud.dead:
        return f"{node.name} is switched off"
    if program == "openstack":
        return _openstack(server, words)
    if "--dry-run" in words and _condition_holds(server, words):
        words.remove("--dry-run")
    if words[0] == "repair":
        words.append("--yes")
    run = node.computevol(*words, at_once=at_once)
    return f"exit {run.code}: {run.stderr.strip()}" if run.code else None


def follow_advice(server, at_once=False):
    """Audit and paste, until nothing is found. Returns the first findings."""
    first = findings = audit(server.cloud, at_once)
    for _ in range(ROUNDS):
        if not findings:
            break
        for node, words in advice(server.cloud, findings):
            print(node.name, words, paste(server, node, words, at_once))
        findings = audit(server.cloud, at_once)
    return first


def _condition_holds(server, words):
    """No other service uses these volumes, so only a guest can be in doubt."""
    if "--fenced" not in words:
        return True
    host = words[words.index("--fenced") + 1]
    domain = server.cloud.computes[host].domain(server.id)
    return not (domain and domain.running)


def _openstack(server, words):
    """The client is slow to start, so it runs once for each kind of command,
    if it is installed. Otherwise this makes its request."""
    noun, *verb, name = words
    assert (noun, name) == ("server", server.id), words
    verb = " ".join(verb)
    action = ACTIONS[verb]
    if verb not in _seen and (client := shutil.which("openstack")):
        _seen.add(verb)
        line = f". ./openrc && {shlex.join([client, *words])}"
        done = subprocess.run(
            ["sh", "-c", line],
            cwd=server.cloud.folder,
            env={},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            return done.stderr.strip()
    else:
        try:
            if action:
                server.cloud.nova.post(f"{server.path}/action", action)
            else:
                server.cloud.nova.delete(server.path)
        except Refused as error:
            return str(error)
    if action:
        server.wait()
    else:
        until(lambda: not server.row())
    return None
