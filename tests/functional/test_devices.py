"""Other devices than a virtio disk, and an agent's own changes to them."""

from xml.etree import ElementTree

import pytest

import computevol
from tests.lab import eventually
from tests.lab.places import NOWHERE


def test_scsi_on_a_guest_with_no_controller(hypervisor, manager, volume):
    guest = hypervisor.define(MACHINE="pc")
    tree = ElementTree.fromstring(guest.domain.XMLDesc())
    tree.find("devices").remove(tree.find("devices/controller[@type='scsi']"))
    hypervisor.connection.defineXML(ElementTree.tostring(tree, "unicode"))
    guest.power_on()

    manager.attach(guest.id, volume, bus="scsi")

    guest.write(volume, "seen")
    assert "lsilogic" not in guest.domain.XMLDesc()
    guest.power_off()
    guest.power_on()
    assert guest.read(volume) == "seen"


def test_a_cdrom_comes_and_goes(command, places, guest, volume):
    attach = ("volume-attach", guest.id, volume, "--device-type", "cdrom")
    assert command.json(*attach).ended == (0, "attached")

    (disk,) = guest.live_disks()
    assert 'device="cdrom"' in disk.xml and disk.read_only
    eventually(lambda: "5" in guest.exec("cat /sys/bus/scsi/devices/*:*/type"))
    assert command.json("volume-detach", guest.id, volume).code == 0
    assert places(guest, volume) == NOWHERE


def test_sata_is_for_a_guest_that_is_shut_off(
    manager, places, stopped, guest, volume
):
    with pytest.raises(computevol.Conflict, match="stop the guest"):
        manager.attach(guest.id, volume, bus="sata")
    assert places(guest, volume) == NOWHERE

    manager.attach(stopped.id, volume, bus="sata")
    stopped.power_on(wait=False)
    assert [disk.bus for disk in stopped.live_disks()] == ["sata"]
    assert manager.attach(stopped.id, volume).outcome == "already-attached"
    with pytest.raises(computevol.Conflict, match="stop the guest"):
        manager.detach(stopped.id, volume)
    stopped.power_off()
    assert manager.detach(stopped.id, volume).outcome == "detached"


def test_a_lun_needs_a_block_device(proxy, manager, places, stopped, volume):
    with pytest.raises(computevol.Conflict, match="SCSI device"):
        manager.attach(stopped.id, volume, device_type="lun")
    assert places(stopped, volume) == NOWHERE


def test_the_hook_gives_a_disk_an_iothread(hypervisor, config, volume):
    guest = hypervisor.define()
    guest.domain.addIOThread(1, 2)
    guest.power_on()

    def on_iothread(xml, mapping):
        assert mapping.tag == "fast"
        return xml.replace("<driver ", "<driver iothread='1' ")

    with computevol.VolumeManager.from_config(
        [config], adjust_disk=on_iothread
    ) as manager:
        manager.attach(guest.id, volume, tag="fast")

    for disk in guest.live_disks() + guest.saved_disks():
        assert 'iothread="1"' in disk.xml
    guest.write(volume, "works")


def test_delete_on_termination_changes_in_place(
    cloud, command, manager, stopped, volume
):
    attachment = manager.attach(stopped.id, volume).mapping.attachment_id
    update = ("volume-update", stopped.id, volume, "--delete-on-termination")

    assert command.json(*update).row["attachment_id"] == attachment
    assert command.json(*update).ended == (0, "already-done")

    stopped.remove()
    manager.teardown(stopped.id)
    eventually(lambda: cloud.volume(volume) is None)
