"""What Nova itself shows after computevol has changed one of its servers."""

import json

import pytest


def test_a_detach_is_among_the_events_and_its_tag_is_gone(
    server, cloud, volume, operator
):
    kept = cloud.create_volume()
    server.attach(volume, tag="scratch")
    server.attach(kept, tag="database")
    assert sorted(server.ask("show")["tags"]) == ["database", "scratch"]

    run = operator("volume-detach", server.id, volume)

    assert run.ended == (0, "detached")
    assert server.ask("show")["tags"] == ["database"]
    ours, *novas = server.ask("events", admin=True)["actions"]
    assert ours["action"] == "computevol_detach"
    assert [each["action"] for each in novas] == ["attach_volume"] * 2
    (event,) = ours["events"]
    details = json.loads(event["details"])
    assert (event["result"], details["volume_id"]) == ("Success", volume)
    assert "Nova's row" in details["before"]["store"]
    # The owner learns neither the host nor the operator's account.
    (seen,) = server.ask("events")["actions"][0]["events"]
    assert not {"details", "host"} & seen.keys()

    entry = operator("explain", volume).row
    assert entry["history"][-1]["request_id"] == ours["request_id"]
    server.detach(kept)
    assert server.ask("show")["tags"] == []


@pytest.mark.slow
def test_explain_tells_of_a_detach_that_nova_never_ended(
    server, cloud, operator
):
    volume = cloud.create_volume(name="the data")
    server.attach(volume)
    server.crash("detach", volume, "libvirt")

    by_volume = operator("explain", "the data")

    entry = by_volume.row
    assert (by_volume.code, entry["instance_id"]) == (4, server.id)
    assert entry["project_id"] == cloud.project_id()
    assert "detach_volume on compute-1 began, and never" in entry["cause"]
    assert "cinder" in entry["disagree"]
