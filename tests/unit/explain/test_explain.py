"""What explain says, on a compute host and on a controller."""

import pytest

from computevol import InvalidRequest, NotFound
from tests.nova.cell import ago
from tests.unit.explain.site import HERE, PROJECT, THERE, USER, only

UNKNOWN = "99999999-9999-4999-8999-999999999999"


def lose_attachment(site, volume):
    (attachment,) = site.cinder.attachments(volume)
    site.cinder.delete_attachment(attachment.id, keep_export=True)
    site.later()
    return attachment.id


def test_a_healthy_volume(site):
    guest = site.boot()
    volume = site.attach(guest, "data")

    entry = only(site.here.explain(volume))

    assert (entry.verdict, entry.finding, entry.cause) == (
        "healthy",
        None,
        None,
    )
    assert entry.has_it == dict.fromkeys(entry.places, True)
    assert list(entry.places) == ["store", "cinder", "host", "guest"]
    assert (entry.disagree, entry.unseen) == ((), {})
    assert (entry.instance_name, entry.volume_name) == ("web-1", "data")
    assert (entry.instance_state, entry.instance_host) == ("active", HERE)
    assert (entry.project_id, entry.user_id) == (PROJECT, USER)


@pytest.mark.parametrize("machine", ["here", "there", "controller"])
def test_every_way_to_name_it(site, machine):
    guest, other = site.boot(), site.boot("web-2")
    volume = site.attach(guest, "data")
    site.attach(other)
    (attachment,) = site.cinder.attachments(volume)
    (row,) = site.cell.sql(
        "SELECT id FROM instances WHERE uuid = :u", u=guest.id
    )
    names = [volume, volume.upper(), f"volume-{volume}", "data", attachment.id]
    names += [guest.id, "web-1", f"instance-{row['id']:08x}"]

    for name in names + [guest.name] * (machine == "here"):
        entry = only(getattr(site, machine).explain(name))
        assert (entry.instance_id, entry.volume_id) == (guest.id, volume), name


@pytest.mark.parametrize("machine", ["there", "controller"])
def test_from_afar_it_is_not_called_healthy(site, machine):
    volume = site.attach(site.boot())

    entry = only(getattr(site, machine).explain(volume))

    assert entry.verdict == "partly-seen"
    assert set(entry.unseen) == {"host", "guest"}
    assert HERE in entry.unseen["guest"]
    assert list(entry.places) == ["store", "cinder"]


def test_a_name_that_several_have_lists_them(site):
    guests = [site.boot("db"), site.boot("db", THERE)]
    gone = site.boot("db", deleted=1)
    volume = site.cloud.create_volume(name="db")

    with pytest.raises(InvalidRequest, match="3 things") as refusal:
        site.controller.explain("db")

    for each in (*(g.id for g in guests), volume, PROJECT):
        assert each in str(refusal.value)
    assert gone.id not in str(refusal.value)


def test_a_server_named_after_a_domain_takes_no_command_of_that_domain(site):
    guest = site.boot()
    volume = site.attach(guest)
    site.boot(guest.name)

    with pytest.raises(InvalidRequest, match="2 things"):
        site.here.explain(guest.name)

    assert site.here.detach(guest.name, volume).instance_id == guest.id


def test_a_servers_name_serves_every_command(site):
    guest = site.boot()
    volume = site.attach(guest)

    for manager in (site.here, site.controller):
        (listed,) = manager.mappings("web-1")
        assert (listed.volume_id, listed.host) == (volume, HERE)
        assert manager.audit("web-1") == []
    assert site.here.detach("web-1", volume).outcome == "detached"


@pytest.mark.parametrize("given", [UNKNOWN, "nothing", "WEB-1"])
@pytest.mark.parametrize("machine", ["here", "controller"])
def test_what_nobody_knows(site, machine, given):
    site.boot()

    with pytest.raises(NotFound, match=given):
        getattr(site, machine).explain(given)


def test_an_id_is_not_called_unknown_while_cinder_is_down(site):
    with site.cinder.outage():
        found = site.here.explain(UNKNOWN, timeout=0)

    assert {each.name for each in found.findings} == {"unreadable"}
    assert {each.verdict for each in found.entries} == {"partly-seen"}


def test_a_volume_and_a_server_that_have_nothing(site):
    guest, volume = site.boot(), site.cloud.create_volume()

    assert only(site.controller.explain(volume)).verdict == "healthy"
    assert only(site.here.explain(guest.id)).verdict == "healthy"
    assert only(site.controller.explain(guest.id)).verdict == "partly-seen"


@pytest.mark.parametrize("machine", ["here", "controller"])
def test_a_lost_attachment_is_found_by_its_id(site, machine):
    volume = site.attach(site.boot())
    manager = getattr(site, machine)

    found = manager.explain(lose_attachment(site, volume))

    assert found.findings == manager.audit(volume_id=volume)
    entry = only(found)
    assert (entry.finding.name, entry.volume_id) == ("attachment-gone", volume)
    assert (entry.disagree, entry.has_it["cinder"]) == (("cinder",), False)
    assert "record no failure" in entry.cause


def test_a_disk_that_was_taken_by_hand_marks_the_guest(site):
    guest = site.boot()
    volume = site.attach(guest)
    guest._live.clear()

    entry = only(site.here.explain(volume))

    assert entry.disagree == ("guest",)
    assert "only in its persistent definition" in entry.places["guest"]


@pytest.mark.parametrize("machine", ["here", "there", "controller"])
@pytest.mark.parametrize("subject", ["web-1", "data"])
def test_an_instance_that_nova_works_on_is_never_healthy(
    site, machine, subject
):
    site.attach(site.boot(task_state="migrating"), "data")

    entry = only(getattr(site, machine).explain(subject))

    assert (entry.verdict, entry.finding) == ("busy", None)
    assert "task_state is migrating" in entry.message
    assert entry.instance_state == "active, migrating"


def test_what_changes_between_the_two_looks_is_not_a_finding(site):
    guest = site.cloud.boot_guest()
    volume = site.cloud.create_volume()
    site.here.attach(guest.id, volume)
    lose_attachment(site, volume)
    lock = f"computevol-{guest.id}-{volume}"

    with site.here._parts.locks.hold(lock, 0):
        assert only(site.here.explain(volume)).verdict == "busy"
    assert only(site.here.explain(volume)).verdict == "wrong"


def failed(site, guest, action, began, details=None):
    event = {"result": "Error", "host": HERE, "details": details}
    site.cell.action(guest.id, action, began, (began, began - 1), **event)


def test_the_cause_is_the_failure_that_fits(site):
    guest = site.boot()
    volume, other = site.attach(guest), site.attach(guest)
    site.cell.action(guest.id, "detach_volume", 9000, (8999, None), host=HERE)
    # Later, and about something else.
    failed(site, guest, "attach_volume", 5000)
    failed(site, guest, "createImage", 4000)
    failed(site, guest, "detach_volume", 3000, f"Volume {other} is busy")
    site.cinder.reset_status(volume, "detaching")
    site.later()

    entry = only(site.controller.explain(volume))

    assert entry.cause.startswith("3 hours ago, at ")
    assert entry.cause.endswith(
        f"Nova's detach_volume on {HERE} began, and never ended"
    )
    assert [each.action for each in entry.history] == [
        "detach_volume",
        "attach_volume",
        "createImage",
        "detach_volume",
    ]


def test_a_failed_migration_is_told_with_its_hosts(site):
    guest = site.boot()
    volume = site.attach(guest)
    failed(site, guest, "live-migration", 9000, "no route; password=hunter22")
    move = {"instance_uuid": guest.id, "status": "error", "deleted": 0}
    move |= {"source_compute": HERE, "dest_compute": THERE}
    move |= {"migration_type": "live-migration", "created_at": ago(8990)}
    site.cell.insert("migrations", move)
    site.cinder.create_attachment(volume, guest.id, THERE)
    site.later()

    entry = site.controller.explain(volume).entries[0]

    assert f"live-migration from {HERE} to {THERE} failed" in entry.cause
    assert "no route" in entry.cause and "hunter22" not in entry.cause
    assert entry.disagree == ("cinder",)


def test_cinders_message_is_a_cause(site):
    volume = site.attach(site.boot())
    site.cinder._fail_extend(volume)
    site.later()

    entry = only(site.here.explain(volume))

    assert "Cinder's extend volume failed" in entry.cause


@pytest.mark.parametrize("lost", ["cinder.messages", "migrations.source"])
def test_a_detail_that_cannot_be_read_costs_only_itself(site, lost):
    volume = site.attach(site.boot())
    lose_attachment(site, volume)
    if lost == "cinder.messages":
        site.cloud.fail(lost, times=None)
    else:
        site.cell.sql("ALTER TABLE instances DROP COLUMN display_name")

    entry = only(site.here.explain(volume))

    assert entry.finding.name == "attachment-gone"
    if lost == "cinder.messages":
        assert list(entry.unseen) == ["Cinder's messages"]
        assert entry.cause is None  # it cannot say that nothing failed
    else:
        assert entry.project_id == PROJECT


def test_the_calls_do_not_grow_with_the_healthy_volumes(site):
    guest = site.boot()
    lose_attachment(site, site.attach(guest))

    def calls():
        before = len(site.cloud.calls)
        site.here.explain()
        return [c for c in site.cloud.calls[before:] if "cinder" in c]

    few = calls()
    for _ in range(20):
        site.attach(guest)
    assert calls() == few


def test_the_terminal_has_80_columns_and_commands_paste(site):
    volume = site.attach(site.boot("w" * 200 + "\x1b[2J\x9b"), "d\x07ata")
    lose_attachment(site, volume)
    (finding,) = site.here.audit()

    run = site.text(site.here, volume)

    lines = run.stdout.splitlines()
    assert run.code == 4
    pasted = run.stdout.partition("run:\n")[2].partition("\n\n")[0]
    assert pasted.replace("\\\n", "").split() == finding.next_command.split()
    assert [x for x in lines if len(x) > 79] == []
    assert [x for x in lines if not x.isprintable()] == []
    assert [x.split()[1] for x in lines if x.startswith("!")] == ["Cinder"]
    assert f"on {HERE}, run:" in run.stdout


def test_a_crowded_host_is_summed_up(site):
    for number in range(3):
        guest = site.boot(f"web-{number}")
        volumes = [site.attach(guest) for _ in range(20)]
        for volume in volumes[:12]:
            lose_attachment(site, volume)

    run = site.text(site.here)

    assert run.stdout.count("has it  says") == 10
    words = " ".join(run.stdout.split())
    assert "36 wrong (36 attachment-gone), 24 healthy." in words
    assert len(run.stdout.splitlines()) < 300


def test_a_controller_says_what_it_has_not_seen_or_judged(site):
    site.attach(site.boot())

    quiet = site.text(site.controller)
    site.attach(site.boot("web-2", task_state="migrating"))
    busy = site.text(site.controller)

    assert (quiet.code, quiet.stdout) == (0, "Nothing to mend.\n")
    assert "No guest and no host was seen" in quiet.stderr
    assert "Nothing to mend" not in busy.stdout
    assert "task_state is migrating" in " ".join(busy.stdout.split())
