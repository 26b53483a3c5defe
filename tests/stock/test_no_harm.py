"""Stories in which the advice could harm a guest, or a host is dead."""

import pytest

from tests.stock.cloud import until
from tests.stock.operator import audit, follow_advice
from tests.stock.places import disagreements


def holding(compute, server, volume):
    """What the guest, Nova and Cinder have of the server's use of it."""
    return {
        "domain": compute.domain(server.id),
        "rows": [row["attachment_id"] for row in server.mappings()],
        "attachments": {
            name: attachment
            for name, attachment in volume.attachments().items()
            if attachment[0] == server.id
        },
        "exported": compute.name in volume.exports(),
    }


def names(findings):
    return {finding["finding"] for finding in findings}


def test_a_retype_that_failed_after_the_pivot_keeps_its_disk(
    stock, compute, server, volume
):
    server.attach(volume)
    stock.fault(volume, "disconnect")
    volume.act("os-retype", new_type="two", migration_policy="on-demand")
    target = until(volume.migration_target)
    assert server.wait_for_event("compute_swap_volume") == "Error"
    stock.clear_faults()
    latest = server.write(volume, 1)
    assert target.data() == latest != volume.data()
    before = [holding(compute, server, each) for each in (volume, target)]

    for each in volume, target:
        run = compute.computevol("volume-detach", server.id, each.id)
        assert run.code == 1
    assert [holding(compute, server, v) for v in (volume, target)] == before

    findings = follow_advice(server, at_once=True)

    assert names(findings) == {"unfinished-retype"}
    assert compute.domain(server.id) == before[0]["domain"]
    assert volume.data() == latest
    assert server.write(volume, 2) == volume.data()
    assert disagreements(server, volume) == []


def test_a_volume_that_was_reset_to_detaching_stays_in_its_guest(
    stock, compute, server, volume
):
    server.attach(volume)
    before = holding(compute, server, volume)
    volume.act("os-reset_status", status="detaching")

    findings = follow_advice(server)

    assert holding(compute, server, volume) == before
    assert server.write(volume, 1) == volume.data()
    assert volume.status == "in-use"
    assert names(findings) == {"volume-stuck"}
    assert audit(stock) == []


@pytest.mark.parametrize("other_node", ["compute1", "compute2"])
def test_a_failed_detach_of_a_shared_volume_spares_the_other_server(
    stock, compute, server, make_server, make_volume, other_node
):
    other = make_server(stock.computes[other_node])
    volume = make_volume("multiattach")
    server.attach(volume)
    other.attach(volume)
    assert audit(stock) == []
    before = holding(other.compute, other, volume)
    stock.fault(volume, "disconnect")
    server.ask_to_detach(volume)
    assert server.wait_for_event("compute_detach_volume") == "Error"
    stock.clear_faults()

    findings = follow_advice(server)

    assert holding(other.compute, other, volume) == before
    assert other.write(volume, 1) == volume.data()
    assert {finding["instance_id"] for finding in findings} == {server.id}
    assert compute.domain(server.id).live == {}
    assert server.listed() == []
    assert volume.attachments() == before["attachments"]
    assert volume.status == "in-use"
    assert audit(stock) == []


def test_a_server_that_was_deleted_while_its_node_was_down_gets_no_volume(
    stock, compute, server, volume
):
    server.attach(volume)
    stock.kill(compute.service)
    stock.force_down(compute)
    server.delete()
    volume.wait_for("available")
    before = holding(compute, server, volume)
    assert before["domain"].running and volume.id in before["domain"].live

    compute.computevol("repair", "--yes")
    assert holding(compute, server, volume) == before
    assert volume.status == "available"

    findings = follow_advice(server)

    assert names(findings) == {"guest-outlived-instance"}
    assert compute.domain(server.id).live == {}
    assert (volume.status, volume.attachments()) == ("available", {})
    assert audit(stock) == []


def test_the_controller_frees_the_volume_of_a_dead_host(
    stock, compute, server, volume, make_server
):
    server.attach(volume)
    data = server.write(volume, 1)
    stock.switch_off(compute)
    detach = ["volume-detach", server.id, volume.id]
    before = holding(compute, server, volume)
    assert stock.controller.computevol(*detach).code == 1
    assert holding(compute, server, volume) == before

    run = stock.controller.computevol(*detach, "--fenced", compute.name)

    assert run.ended == (0, "detached"), run.stderr
    assert disagreements(server, volume) == []
    assert server.listed() == []
    other = make_server(stock.computes["compute2"])
    other.attach(volume)
    assert disagreements(other, volume) == []
    assert volume.data() == data


def test_a_detached_volume_leaves_the_device_metadata(
    stock, compute, server, volume, make_volume
):
    def metadata():
        query = "SELECT * FROM instance_extra WHERE instance_uuid = :id"
        return stock.select(query, id=server.id)[0]["device_metadata"]

    kept = make_volume()
    server.attach(volume, tag="going")
    server.attach(kept, tag="staying")
    assert "going" in metadata()

    run = compute.computevol("volume-detach", server.id, volume.id)

    assert run.ended == (0, "detached")
    assert "going" not in metadata() and "staying" in metadata()
    server.detach(kept)  # Nova can read what was written
    assert "staying" not in metadata()
