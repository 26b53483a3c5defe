"""Repair with nobody at the keyboard, and the playbooks on both nodes."""

import configparser
import io
import os
import subprocess

import pytest

from tests.fleet.playbooks import ROOT, Playbooks
from tests.lab import Command
from tests.stock.cloud import until
from tests.stock.operations import Detach
from tests.stock.operator import audit
from tests.stock.places import disagreements
from tests.stock.scene import Scene


@pytest.fixture
def scenes(stock, made):
    def scenes(count):
        new = [Scene(stock, "compute1") for _ in range(count)]
        for scene in new:
            scene.make_volume()
            made[1].append(scene.volume)
            scene.boot()
            made[0].append(scene.server)
        for scene in new:
            scene.server.wait_for_boot()
        return new

    return scenes


def test_a_detach_whose_nova_compute_was_killed_ends_right(
    stock, compute, scenes
):
    points = Detach().points()[:-1]  # after the last, nothing is left to do
    held = dict(zip(points, scenes(len(points)), strict=True))
    for point, scene in held.items():
        scene.watch()
        scene.hold_at(point)
        Detach().start(scene)
        scene.wait_until_held(point)
    stock.kill(compute.service)
    for scene in held.values():
        scene.let_go()
    assert all(scene.disagreements() for scene in held.values())
    configs = [*compute.configs, compute._at_once]
    words = [word for each in configs for word in ("--config-file", each)]
    words += ["repair", "--unattended", "--watch", "--interval", "2"]
    words += ["--unchanged-for", "5"]
    # Its disk has left the persistent definition, and the guest still has it.
    half = held.pop("source-disk-detach-1")

    def watch(scenes, *more):
        process = Command(None).start(*words, *more)
        try:
            until(lambda: not any(s.disagreements() for s in scenes), 120)
        finally:
            process.terminate()
            run = Command(None).finish(process)
            print(run.stderr)
        assert run.code == 0
        return run.stderr

    assert "needs --may-unplug" in watch(held.values())
    assert half.volume.id in compute.domain(half.server.id).live
    watch([half], "--may-unplug")

    for point, scene in [*held.items(), ("half", half)]:
        scene.check(point, attached=point == "source-start-1")


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    if built := os.environ.get("COMPUTEVOL_BUNDLE"):
        return built
    path = tmp_path_factory.mktemp("dist") / "computevol.pyz"
    subprocess.run([ROOT / "tools/bundle", path], check=True)
    return str(path)


@pytest.fixture
def playbooks(stock, bundle, tmp_path):
    """A node's config file has no credential, and the third node is down."""
    nodes = {"compute3": {"computevol_node_python": ["/bin/false"]}}
    for name, node in stock.computes.items():
        conf = tmp_path / f"{name}.conf"
        conf.write_text(
            f"[DEFAULT]\nhost = {name}\nstate_path = {tmp_path / name}\n"
            f"[libvirt]\nconnection_uri = {node.libvirt_uri}\n"
        )
        nodes[name] = {"computevol_node_config_files": [str(conf)]}
    etc, credentials = stock.folder / "etc", io.StringIO()
    nova = configparser.ConfigParser(interpolation=None, strict=False)
    nova.read(etc / "nova.conf")
    given = configparser.ConfigParser(interpolation=None)
    given.read_dict({name: nova[name] for name in ("cinder", "service_user")})
    for name in nova.defaults():
        for section in given.sections():
            given.remove_option(section, name)
    given.write(credentials)
    found = Playbooks(
        tmp_path,
        nodes,
        computevol_bundle=bundle,
        computevol_controller_command=["/usr/bin/python3", bundle],
        computevol_controller_config_files=[
            str(etc / name) for name in ("nova.conf", "at-once.conf")
        ],
        computevol_credentials=credentials.getvalue(),
        computevol_node_timeout=120,
    )
    database = nova["database"]["connection"].partition("@")[0]
    found.secrets = [nova["cinder"]["password"], database.partition("//")[2]]
    return found


def test_the_playbooks_find_and_mend_on_both_nodes(
    stock, playbooks, make_server, make_volume
):
    def facts(findings):
        keys = ("finding", "host", "instance_id", "volume_id", "message")
        return {tuple(each[key] for key in keys) for each in findings}

    one, two = stock.computes.values()
    pairs = [(make_server(on), make_volume()) for on in (one, two, two)]
    for server, volume in pairs:
        server.attach(volume)
    for _, volume in pairs[:2]:
        volume.act("os-reset_status", status="detaching")
    loose = make_volume()
    loose.act("os-reset_status", status="attaching")

    said = playbooks.run("repair", "--check")

    unknown, *found = playbooks.findings
    assert (unknown["finding"], unknown["host"]) == ("unreadable", "compute3")
    own = [f for f in audit(stock) if f["host"] or not f["instance_id"]]
    assert facts(found) == facts(own) and len(found) == 3
    assert said.count("computevol repair") >= 3
    assert [volume.status for _, volume in pairs[:2]] == ["detaching"] * 2
    metrics = playbooks.metrics.read_text()
    assert 'computevol_fleet_host_read{host="compute3"} 0.0' in metrics
    assert 'finding="volume-stuck",host="compute2"' in metrics

    said = playbooks.run("repair", "-vvv")

    assert [disagreements(*each) for each in pairs] == [[]] * 3
    assert loose.status == "attaching"  # its command has a condition
    assert not [each for each in playbooks.secrets if each in said]
