"""An operator who believes whatever the command says."""

import concurrent.futures
import shlex
import shutil
import subprocess

from tests.stock.cloud import Refused, until

#: The exit codes of an audit that ran to its end.
AUDITED = (0, 4)
ROUNDS = 3
#: The whole cloud shares one machine.
PATIENT = ("--timeout", "300")

#: What the ``openstack`` client asks of Nova, for each command's words.
ACTIONS = {
    "server set --state active": {"os-resetState": {"state": "active"}},
    "server set --state error": {"os-resetState": {"state": "error"}},
    "server reboot --hard": {"reboot": {"type": "HARD"}},
    "server shelve --offload": {"shelveOffload": None},
    "server unshelve": {"unshelve": None},
    "server evacuate": {"evacuate": {}},
    "server stop": {"os-stop": None},
}
_seen = set()


def audit(cloud, at_once=False):
    """The findings of every living compute node, and of the whole cell."""

    def run_on(node):
        scope = ["--all-hosts"] * (node is cloud.controller)
        return node.computevol("audit", *scope, *PATIENT, at_once=at_once)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        runs = list(pool.map(run_on, [*cloud.living(), cloud.controller]))
    for run in runs:
        assert run.code in AUDITED, run.stderr
    return [finding for run in runs for finding in run.rows]


def advice(cloud, findings):
    """Each different command of the findings: its node, and its words."""
    commands = {}
    for finding in findings:
        if not finding["next_command"]:
            continue
        words = shlex.split(finding["next_command"])
        while "--config-file" in words:  # those of the node that advised
            start = words.index("--config-file")
            del words[start : start + 2]
        node = cloud.computes.get(finding["host"], cloud.controller)
        if "openstack" in words:
            node = cloud.controller
        commands[node, tuple(words)] = None
    return list(commands)


def paste(server, node, words, at_once=False):
    """Run a command, and agree to what it asks. Returns its complaint."""
    if node.name in server.cloud.dead:
        return f"{node.name} is switched off"
    if _condition_holds(server, words):
        words = [word for word in words if word not in ("echo", "--dry-run")]
    program, *words = words
    if program == "computevol":
        words += ["--yes", *PATIENT] * (words[0] == "repair")
        run = node.computevol(*words, at_once=at_once)
        return f"exit {run.code}: {run.stderr.strip()}" if run.code else None
    try:
        if program == "openstack":
            _openstack(server, words)
        else:
            assert program == "virsh", program
            virsh = ["virsh", "--connect", node.libvirt_uri, *words]
            _shell(server.cloud, shlex.join(virsh))
    except Refused as error:
        return str(error)
    return None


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
    *verb, name = words
    verb, cloud = " ".join(verb), server.cloud
    if verb not in _seen and (client := shutil.which("openstack")):
        _seen.add(verb)
        line = f". ./openrc && {shlex.join([client, *words])}"
        try:
            _shell(cloud, line)
        except Refused as error:
            # Zed's client fails to print the answer to an evacuation.
            if "TupleWithMeta" not in str(error):
                raise
    elif verb == "server delete":
        cloud.nova.delete(f"/servers/{name}")
    elif verb == "server rebuild":
        server.act("rebuild", imageRef=server.row()["image_ref"])
    elif verb == "volume delete":
        cloud.cinder.delete(f"/volumes/{name}")
    else:
        cloud.nova.post(f"/servers/{name}/action", ACTIONS[verb])
    until(lambda: _is_idle(server.row()))
    cloud.wait_for_deletes()


def _is_idle(row):
    """An offload clears the task first, and then the host."""
    offloading = row and row["vm_state"] == "shelved_offloaded" and row["host"]
    return not (row and (row["task_state"] or offloading))


def _shell(cloud, line):
    done = subprocess.run(
        ["sh", "-c", line],
        cwd=cloud.folder,
        env={},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise Refused(done.stderr.strip())
