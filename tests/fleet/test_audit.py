"""The audit of a fleet, on the states that Nova can leave."""

import random

import pytest

from computevol.adapters.nova import NovaTables, cells
from computevol.engine import survey
from computevol.engine.dispatch import Dispatch
from computevol.model.errors import ConfigurationError
from computevol.policy.diagnosis import diagnose
from computevol.policy.fleet import addresses
from tests.fleet.cloud import Fleet
from tests.nova.cell import Cell
from tests.states import space
from tests.states.world import World
from tests.unit.host.machine import Machine
from tests.unit.host.shapes import PASSWORD, SHAPES, shape


@pytest.fixture
def fleet(tmp_path):
    (tmp_path / "run").mkdir()

    def fleet(state):
        named = space.State.named(state) if isinstance(state, str) else state
        return Fleet(World(named), tmp_path / "run")

    return fleet


def facts(findings):
    """Less the age, which grows."""
    return {
        (
            *(f.name, f.instance_id, f.volume_id, f.host, f.next_command),
            *(f.message.partition("nothing has moved")[0], *f.places.items()),
        )
        for f in findings
    }


def names(verdict):
    return {(row.finding.name, row.finding.host) for row in verdict.rows}


@pytest.mark.parametrize(
    "count", [60, pytest.param(1500, marks=pytest.mark.slow)]
)
def test_it_finds_what_the_machines_own_audits_find(fleet, count):
    for state in random.Random(count).sample(space.states(300, 0), count):
        whole = fleet(state)
        own = [
            snapshot
            for manager in whole.world.managers.values()
            for snapshot in survey.snapshots(
                Dispatch(manager._parts, "audit", 60).job(), None, None
            )
        ]
        wanted = [each.finding for each in diagnose.merged(own).cases]

        found = [row.finding for row in whole.audit().rows]

        if dead := whole.world.dead:
            (unknown,) = (f for f in found if f.name == "unreadable")
            assert unknown.host == dead.name
            found.remove(unknown)
        assert facts(found) == facts(wanted), state


def test_what_is_in_order_is_read_once(fleet):
    whole = fleet("healthy")
    whole.read()
    whole.snapshot()
    whole.world.cloud.calls.clear()

    verdict = whole.judge()

    assert verdict.rows == [] and verdict.hosts == {"a": True, "b": True}
    assert "cinder.all_attachments" not in whole.world.cloud.calls
    assert not whole.folder.answers("a").snapshot.domains


def test_a_guest_on_two_hosts(fleet):
    rows = fleet("away=running").audit().rows
    (row,) = (each for each in rows if each.finding.name == "stray-guest")
    assert row.finding.host == "b" and row.argv is None
    assert "the guest runs on a too" in row.finding.message


def test_no_second_guest_is_started_beside_one_on_another_host(fleet):
    def reboots(state):
        rows = fleet(state).audit().rows
        return [r for r in rows if "reboot --hard" in r.finding.next_command]

    assert all(row.argv for row in reboots("home=none"))
    rows = reboots("home=none,away=running")
    assert rows and not any(row.argv for row in rows)
    assert "its guest runs on b" in rows[0].finding.message


def test_no_guest_is_started_while_a_host_is_unknown(fleet):
    whole = fleet("home=none,away=running")
    whole.read()
    whole.snapshot("a")
    assert not any(row.argv for row in whole.judge().rows)


@pytest.mark.parametrize("away", ["running", "none"])
def test_only_a_person_says_that_a_host_is_fenced(fleet, away):
    whole = fleet(f"attachments=home+away,away={away}")
    database = whole.world.database
    service = database.select("services", host="b")[0]
    database.update("services", service, forced_down=True)
    whole.read()
    whole.snapshot(*("a", "b") if away == "running" else "a")

    rows = whole.judge().rows

    fenced = [r for r in rows if "--fenced" in r.finding.next_command]
    assert fenced and not any(row.argv for row in fenced)
    for row in fenced:
        guarded = "only if b does not run the guest" in row.finding.message
        assert guarded == (away == "running")


def test_a_volume_that_cinder_works_on_is_counted(fleet):
    whole = fleet("healthy")
    whole.world.cinder.reset_status(whole.world.old.id, "backing-up")
    assert +whole.audit().unjudged == {("a", "cinder-at-work"): 1}


@pytest.mark.parametrize("answer", [None, "{", '{"run": 1}', "old"])
def test_a_host_with_no_good_answer_is_unknown(fleet, answer):
    whole = fleet("status=attaching")
    whole.audit()
    old = (whole.path / "b.answers").read_text()
    whole.read()
    whole.snapshot("a")
    if answer:
        whole.folder.write("b", "answers", old if answer == "old" else answer)

    verdict = whole.judge()

    assert names(verdict) == {("unreadable", "b"), ("volume-stuck", "a")}
    assert verdict.hosts == {"a": True, "b": False}
    assert verdict.unjudged["b", "unreadable"] == 2


def test_a_detach_during_the_audit_is_no_finding(fleet):
    whole = fleet("status=detaching")
    world = whole.world
    whole.read()
    whole.snapshot()
    assert world.managers["a"].detach(world.instance, world.old.id)

    verdict = whole.judge()

    assert verdict.rows == [] and verdict.unjudged["a", "changing"]


def test_a_cell_that_is_down_hides_no_other(fleet, tmp_path):
    whole = fleet("status=attaching")
    whole.databases["two"] = NovaTables(f"sqlite:///{tmp_path}/none")
    assert names(whole.audit()) == {
        ("unreadable", None),
        ("volume-stuck", "a"),
    }


def test_without_cinder_nothing_is_judged(fleet):
    whole = fleet("status=attaching")
    whole.world.cloud.fail("cinder.all_volumes", times=None)
    whole.read()
    assert names(whole.judge()) == {("unreadable", None)}


@pytest.mark.parametrize("protocol", SHAPES)
def test_an_address_has_no_secret(protocol):
    secrets = ("auth_password", "auth_username", "options", "config_group")
    info = shape(protocol, **dict.fromkeys(secrets, PASSWORD))
    assert PASSWORD not in addresses.address(info)


@pytest.mark.parametrize("protocol", SHAPES)
def test_an_address_means_to_a_host_what_the_whole_does(protocol, tmp_path):
    host, info = Machine(tmp_path).host(), shape(protocol)
    bare = addresses.connection(addresses.address(info))
    assert host.describe(bare).target == host.describe(info).target
    assert host.look(bare, None) == host.look(info, None)


def test_the_cells_urls_may_be_templates(tmp_path):
    api = Cell(f"sqlite:///{tmp_path}/api")
    api.sql("CREATE TABLE cell_mappings (uuid, database_connection)")
    api.sql(
        "INSERT INTO cell_mappings VALUES ('0', :zero), ('1', 'x://plain')",
        zero="{scheme}://{username}:{password}@{hostname}/{path}0?{query}",
    )
    api.close()

    found = cells.urls(api.url, "mysql://nova:p%40@db/nova?a=b", 1)

    assert list(found.values()) == [
        "x://plain",
        "mysql://nova:p%40@db/nova0?a=b",
    ]
    with pytest.raises(ConfigurationError, match="cell 0 is a template"):
        cells.urls(api.url, None, 1)
    with pytest.raises(ConfigurationError, match=r"\[api_database\]"):
        cells.urls("nonsense", None, 1)
