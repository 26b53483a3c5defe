"""What is left to Nova, and what is refused so as not to strand it."""

import uuid

import libvirt
import pytest
import sqlalchemy as sa

from computevol import Conflict

slow = pytest.mark.slow
_NOVA = "http://openstack.org/xmlns/libvirt/nova/1.1"


def refuses(operator, server, volume, why):
    with operator.manager() as manager:
        for force in (False, True):
            with pytest.raises(Conflict, match=why):
                manager.detach(server.id, volume, force=force)
        with pytest.raises(Conflict, match=why):
            manager.refresh(server.id, volume)


def test_an_instance_that_nova_works_on(server, volume, make_operator, state):
    operator = make_operator(grace_time=None)
    server.attach(volume)
    server.guest.unplug("vdb", live=False)
    before = state(volume)
    for start, why in [
        (lambda: server.set(task_state="rebooting"), "task_state is reboot"),
        (lambda: server.migrate("running"), "migration that is running"),
        (lambda: server.migrate("finished"), "migration that is finished"),
        (lambda: server.set(vm_state="rescued"), "it is rescued"),
    ]:
        start()
        refuses(operator, server, volume, why)
        assert operator.findings() == []
        server.set(task_state=None, vm_state="active")
        server.peer.sql("UPDATE migrations SET status = 'confirmed'")
    assert state(volume) == before
    assert operator.findings() == ["live-only"]
    with operator.manager() as manager:
        assert [each.error for each in manager.repair()] == [None]
    assert state(volume) == "attached"


@slow
def test_another_host(server, cloud, volume, operator):
    server.attach(volume)
    server.set(host="compute-2")
    refuses(operator, server, volume, "on compute-2")
    cloud.delete_attachment(cloud.attachments(volume)[0]["id"])
    audit = operator("audit", "--all-hosts", "--volume", volume)
    assert (audit.code, audit.row["host"]) == (4, "compute-2")
    assert "run the command on compute-2" in audit.row["message"]
    assert server.guest.has_disk(volume)


@slow
def test_an_unconfirmed_resize(server, cloud, volume, operator):
    server.attach(volume)
    cloud.create_attachment(volume, server.id, host="compute-2", complete=True)
    assert operator.findings(all_hosts=True) == ["duplicate-attachment"]
    server.set(host="compute-2", vm_state="resized")
    server.migrate("finished")
    assert operator.findings() == operator.findings(all_hosts=True) == []


@slow
def test_a_shelved_instance(server, cloud, volume, operator):
    server.attach(volume)
    server.guest.unplug("vdb")
    (old,) = cloud.attachments(volume)
    bare = cloud.create_attachment(volume, server.id)["id"]
    cloud.delete_attachment(old["id"])
    server.peer.sql("UPDATE block_device_mapping SET attachment_id = ?", bare)
    server.set(host=None, vm_state="shelved_offloaded")
    second = cloud.create_volume()
    server.attach(second)  # which Nova's API does with no host
    for scope in ({}, {"volume_id": volume}, {"instance_id": server.id}):
        assert operator.findings(**scope) == []
        assert operator.findings(all_hosts=True, **scope) == []
    refuses(operator, server, volume, "shelved")


@slow
@pytest.mark.parametrize(
    ("op", "after"),
    [
        ("attach", "POST /attachments"),
        ("attach", "compute: db-write: UPDATE block_device_mapping"),
        ("detach", "persistent"),
    ],
)
def test_a_young_operation(server, volume, make_operator, op, after):
    if op == "detach":
        server.attach(volume)
    server.crash(op, volume, after)
    patient = make_operator(grace_time=None)
    refuses(patient, server, volume, "grace_time")
    audit = patient("audit")
    assert (audit.code, audit.rows) == (0, [])
    assert f"{server.id} is not judged: its {op}_volume" in audit.stderr
    assert patient.findings(all_hosts=True) == []
    assert len(make_operator().findings()) == 1


def test_an_attach_is_novas_to_make(server, volume, operator, state):
    run = operator("volume-attach", server.id, volume)
    assert run.ended == (1, "failed")
    assert f"openstack server add volume {server.id} {volume}" in run.stderr
    assert state(volume) == "detached"


def test_without_the_database(server, volume, make_operator, state):
    def mark(xml):
        kind = libvirt.VIR_DOMAIN_METADATA_ELEMENT
        server.guest.domain.setMetadata(kind, xml, xml and "nova", _NOVA)

    server.attach(volume)
    blind = make_operator(database_connection=None)
    mark("<instance/>")
    try:
        refuses(blind, server, volume, "database_connection")
        with blind.manager() as manager:
            with pytest.raises(Conflict, match="server add volume"):
                manager.attach(server.id, volume)
            assert [each.outcome for each in manager.repair()] == ["failed"]
        assert blind.findings() == ["unreadable"]
        assert blind("audit", "--all-hosts").code == 2
    finally:
        mark(None)
    assert state(volume) == "attached"


def copy_tables(source, url):
    """Nova's own tables and rows, less the keys to its other tables."""
    theirs, ours = sa.create_engine(source), sa.create_engine(url)
    with theirs.connect() as old, ours.begin() as new:
        for name in (
            "instances",
            "block_device_mapping",
            "migrations",
            "instance_actions",
            "instance_actions_events",
            "services",
        ):
            table = sa.Table(name, sa.MetaData(), autoload_with=old)
            columns = (sa.Column(c.name, c.type.as_generic()) for c in table.c)
            copy = sa.Table(name, sa.MetaData(), *columns)
            copy.create(new)
            for row in old.execute(table.select()).mappings():
                new.execute(copy.insert(), dict(row))
    theirs.dispose()
    ours.dispose()


@slow
def test_mariadb(server, cloud, volume, make_operator, mariadb, state):
    server.attach(volume)
    server.crash("detach", volume, "persistent")
    stranded = state(volume)
    url = mariadb.create_database()
    copy_tables(f"sqlite:///{server.peer.database}", url)
    name, user = sa.make_url(url).database, f"u{uuid.uuid4().hex[:8]}"
    mariadb.execute(
        f"CREATE USER {user}@localhost IDENTIFIED BY 'hunter2'",
        f"GRANT SELECT ON {name}.* TO {user}@localhost",
    )
    account = mariadb.url(name, f"{user}:hunter2")
    operator = make_operator(database_connection=account)
    audit = operator("audit")
    assert (audit.code, audit.row["finding"]) == (4, "interrupted")
    assert operator("doctor").rows[-1]["status"] == "warning"
    refused = operator("volume-detach", server.id, volume)
    assert refused.code == 2
    assert "UPDATE" in refused.stderr
    assert "hunter2" not in refused.stderr
    with operator.manager() as manager:
        assert [each.outcome for each in manager.repair()] == ["failed"]
        assert manager.recover() == []
    assert state(volume) == stranded
    mariadb.execute(
        f"GRANT UPDATE ON {name}.block_device_mapping TO {user}@localhost"
    )
    assert operator.follow(audit.row).code == 0
    assert operator("volume-attachments").rows == operator.findings() == []
    assert cloud.status(volume) == "available"
