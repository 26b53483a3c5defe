"""Guests that are not Nova's, on one of Nova's nodes."""

import subprocess
import sys
import uuid

from computevol import NewVolume, VolumeManager
from tests.stock.cloud import until


def test_a_volume_from_a_real_glance_image(stock, compute):
    instance = str(uuid.uuid4())
    root = NewVolume(
        name="root", size=1, image_id=stock.image, volume_type="one"
    )
    with VolumeManager.from_config(compute.configs) as manager:
        made = manager.connect(instance, root, boot_index=0, timeout=300)
        try:
            again = manager.connect(instance, root)
            path = made.disk_xml.split('dev="')[1].split('"')[0]
            with open(path, "rb") as disk:
                assert (
                    disk.read(512)
                    == (stock.folder / "guest").read_bytes()[:512]
                )
            assert again.volume_id == made.volume_id
            assert made.mapping.source_type == "image"
        finally:
            manager.teardown(instance, failed_build=True)

    left = "SELECT id FROM cinder.volumes WHERE id = :id AND NOT deleted"
    until(lambda: not stock.select(left, id=made.volume_id))


def test_the_conformance_suite(stock, compute, server, tmp_path):
    before = compute.domain(server.id)
    configs = [w for c in compute.configs for w in ("--computevol-config", c)]

    done = subprocess.run(
        [
            *(sys.executable, "-m", "pytest", "--pyargs"),
            *("computevol.conformance", *configs),
            *("--computevol-volume-type", "one"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    print(done.stdout)
    assert done.returncode == 0 and done.stdout.count("| yes") > 18
    assert compute.domain(server.id) == before
    named = "display_name = 'computevol-conformance' AND NOT deleted"
    assert stock.select(f"SELECT id FROM cinder.volumes WHERE {named}") == []
