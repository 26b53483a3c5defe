"""The story that tools/demo tells."""

import contextlib
import shutil
import signal
import sys
import tempfile
import textwrap

from computevol import VolumeManager
from tests.lab import Command, Lab, Proxy, places, write_config
from tests.lab.command import HOST

INTERRUPTS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)


class Story:
    def __init__(self, cloud, guest, proxy, config, manager):
        self.cloud, self.guest, self.proxy = cloud, guest, proxy
        self.command, self.manager = Command(config), manager

    def tell(self):
        self.there_and_back()
        self.deleted_volume()
        self.stuck_volume()

    def there_and_back(self):
        vm, volume = self.guest.name, self.cloud.create_volume()

        chapter("1. Attach a new volume")
        self.run("volume-attach", vm, volume)
        self.show(volume, places.ATTACHED)

        chapter("2. Write to it from the guest")
        self.guest.write(volume, "Hello from the guest")
        with self.cloud.path(volume).open() as data:
            say(f"The volume on the array now begins: {data.readline()}")
        self.show(volume, places.ATTACHED)

        chapter("3. Detach it")
        self.run("volume-detach", vm, volume)
        self.show(volume, places.NOWHERE)

        chapter("4. Detach it again", "Asking twice is safe.")
        self.run("volume-detach", vm, volume)
        self.show(volume, places.NOWHERE)

    def deleted_volume(self):
        vm, volume = self.guest.name, self.cloud.create_volume()

        chapter(
            "5. The volume is deleted in the middle of its detach",
            "Cinder frees the volume, its owner deletes it at once, and the "
            "detach gets a 404. In Launchpad bug 1937084 the deleted volume "
            "then stayed attached for ever. A proxy forces that race here.",
        )
        self.run("volume-attach", vm, volume)
        gone = {"code": 404, "message": f"Volume {volume} could not be found."}
        self.proxy.on(
            "DELETE",
            "/attachments/",
            forward=True,
            after=lambda call: self.cloud.delete_volume(volume),
            status=404,
            body={"itemNotFound": gone},
        )
        self.run("volume-detach", vm, volume)
        self.show(volume, places.NOWHERE)

    def stuck_volume(self):
        cloud = self.cloud
        volume = cloud.create_volume(name="reports")

        chapter(
            "6. A stuck volume",
            "Some other program died half way through a detach. The guest has "
            "no disk, but Cinder will neither attach nor delete the volume.",
        )
        cloud.create_attachment(
            volume, self.guest.id, host=HOST, complete=True
        )
        cloud.action(volume, "os-begin_detaching")
        stuck = places.Places(cinder=("attached",), exports=(HOST,))
        self.show(volume, stuck)

        chapter("7. Explain it", "The ticket gives only the volume's name.")
        self.run("explain", "reports", expect=4)

        chapter("8. Repair it")
        self.run("repair", "--yes")
        self.show(volume, places.NOWHERE)

        chapter("9. Look again", "The repair has left a trail.")
        self.run("explain", "reports")
        self.run("audit")

    def run(self, *arguments, expect=0):
        print(f"\n$ computevol {' '.join(arguments)}")
        run = self.command(*arguments)
        print(f"{run.stderr}{run.stdout}(exit {run.code})")
        if run.code != expect:
            sys.exit(f"The demo expected exit {expect}.")

    def show(self, volume, expected):
        seen = places.look(self.manager, self.cloud, self.guest, volume)
        status = self.cloud.status(volume) or "deleted"
        print(
            f"\n  store   {listed('mapping', seen.store)}"
            f"\n  guest   {listed('disk', seen.live)}"
            f"\n  Cinder  volume {status}, {listed('attachment', seen.cinder)}"
            f", {listed('export', [f'to {h}' for h in seen.exports])}"
        )
        if seen != expected:
            sys.exit(f"The demo expected {expected}.")


def listed(noun, values):
    return f"{noun} {', '.join(values)}" if values else f"no {noun}"


def say(text):
    print(textwrap.fill(text, 79))


def chapter(title, text=None):
    print(f"\n\n{title}\n{'=' * len(title)}")
    if text:
        say(text)


def interrupted(number, frame):
    ignore_interrupts()
    sys.exit(128 + number)


def ignore_interrupts():
    for number in INTERRUPTS:
        signal.signal(number, signal.SIG_IGN)


def play(lab):
    say("Starting Keystone and Cinder. The first run installs them.")
    cloud = lab.cloud
    say("Starting libvirt, and booting a guest.")
    # A libvirtd that has no pid file yet could not be stopped.
    signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
    hypervisor = lab.hypervisor()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPTS)
    guest = hypervisor.boot("vm1")
    with contextlib.closing(Proxy(cloud.url)) as proxy:
        path = lab.folder / "computevol.conf"
        write_config(path, cloud, hypervisor, cinder_url=proxy.url)
        with VolumeManager.from_config([path]) as manager:
            Story(cloud, guest, proxy, path, manager).tell()


def main():
    for number in INTERRUPTS:
        signal.signal(number, interrupted)
    lab = Lab(tempfile.mkdtemp(prefix="computevol-demo-"), full=False)
    try:
        play(lab)
    finally:
        ignore_interrupts()
        lab.stop()
        shutil.rmtree(lab.folder)
        print("\nThe guest and the services are stopped and removed.")


if __name__ == "__main__":
    main()
