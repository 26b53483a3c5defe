"""What Nova and Cinder leave behind, and an operator who follows advice."""

import pytest

from tests.stock.cloud import until
from tests.stock.operator import audit, follow_advice


def holding(server, volume):
    """What the guest, Nova and Cinder have of the server's use of it."""
    return {
        "running": server.compute.runs(server.id),
        "live": server.disks(),
        "saved": server.disks(saved=True),
        "rows": server.mappings(),
        "attachments": {
            attachment: status
            for attachment, (instance, status) in volume.attachments().items()
            if instance == server.id
        },
        "exported": server.compute.name in volume.exports(),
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
    assert target.first_sector() == latest != volume.first_sector()
    before = holding(server, volume), holding(server, target)

    findings = follow_advice(stock, compute)

    assert (holding(server, volume), holding(server, target)) == before
    assert server.write(volume, 2) == target.first_sector()
    for each in volume, target:
        assert (
            compute.computevol("volume-detach", server.id, each.id).code == 1
        )
    assert (holding(server, volume), holding(server, target)) == before

    assert names(findings) == {"unfinished-retype"}
    for finding in findings:
        assert target.id in finding["message"]
        assert finding["next_command"] is None


def test_a_volume_that_was_reset_to_detaching_stays_in_its_guest(
    stock, compute, server, volume
):
    server.attach(volume)
    before = holding(server, volume)
    volume.act("os-reset_status", status="detaching")

    findings = follow_advice(stock, compute)

    assert holding(server, volume) == before
    assert server.write(volume, 1) == volume.first_sector()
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
    before = holding(other, volume)
    stock.fault(volume, "disconnect")
    server.detach(volume)
    assert server.wait_for_event("compute_detach_volume") == "Error"
    stock.clear_faults()

    findings = follow_advice(stock, compute)

    assert holding(other, volume) == before
    assert other.write(volume, 1) == volume.first_sector()
    assert {finding["instance_id"] for finding in findings} == {server.id}
    assert server.disks() == server.mappings() == {}
    assert volume.attachments().keys() == before["attachments"].keys()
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
    before = holding(server, volume)
    assert before["running"] and volume.id in before["live"]

    findings = follow_advice(stock, compute)

    assert holding(server, volume) == before
    assert volume.status == "available"
    assert names(findings) == {"guest-outlived-instance"}
