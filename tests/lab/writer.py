"""A guest that keeps writing, and a check that it lost no write."""

from tests.lab.util import eventually


class Writer:
    """Writes N into sector N, synced, for N = 1, 2, 3..."""

    def __init__(self, guest, serial):
        self._serial = serial
        guest.exec(
            f"disk=$(find-disk {serial} 40); rm -f /stop /done; echo 0 >/n; "
            "(n=0; until [ -e /stop ]; do n=$((n + 1)); echo $n | dd of=$disk "
            "bs=512 seek=$n conv=sync,fsync || break; echo $n >/m; mv /m /n; "
            "done; touch /done) >/dev/null 2>&1 &"
        )
        self.wait_for_more(guest)

    def wait_for_more(self, guest):
        before = int(guest.exec("cat /n"))
        eventually(lambda: int(guest.exec("cat /n")) > before + 2)

    def stop(self, guest):
        """Returns how many writes the guest was told had succeeded."""
        self.wait_for_more(guest)
        guest.exec("touch /stop; until [ -e /done ]; do sleep 0.1; done")
        return int(guest.exec("cat /n"))


def holds_every_write(path, count):
    with open(path, "rb") as file:
        file.seek(512)
        found = [file.read(512).split(b"\n")[0] for _ in range(count)]
    return found == [b"%d" % n for n in range(1, count + 1)]
