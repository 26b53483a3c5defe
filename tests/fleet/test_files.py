"""The collection and the alert rules, as their own tools judge them."""

import os
import re
import subprocess

import pytest

from tests.fleet.playbooks import ROOT

RULES = ["alerts.yaml", "prometheus/fleet-alerts.yaml"]


def run(*words, **options):
    done = subprocess.run(
        words,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_collection_passes_ansible_lint(tmp_path):
    environment = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8"}
    environment |= {"HOME": str(tmp_path), "ANSIBLE_HOME": str(tmp_path)}
    run("cp", "-r", ROOT / "ansible/ansible_collections", tmp_path)
    run(
        *("ansible-lint", "--offline", "--strict"),
        cwd=tmp_path / "ansible_collections/computevol/fleet",
        env=environment | {"ANSIBLE_COLLECTIONS_PATH": str(tmp_path)},
    )


@pytest.mark.parametrize("name", RULES)
def test_the_alert_rules_are_valid(name):
    run("promtool", "check", "rules", ROOT / "etc" / name)


def test_the_fleets_alerts_fire_when_they_should():
    tests = ROOT / "etc/prometheus/fleet-alerts-test.yaml"
    run("promtool", "test", "rules", tests)


@pytest.mark.parametrize("name", RULES)
def test_the_rules_name_only_metrics_of_the_manual(name):
    def metrics(path):
        return set(re.findall(r"computevol_\w+", (ROOT / path).read_text()))

    assert metrics(f"etc/{name}") <= metrics("doc/source/admin/monitoring.rst")
