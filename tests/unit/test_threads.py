"""Real workers: they are used again, and keep no process alive."""

import subprocess
import sys
import threading

import pytest

from computevol import Pending
from computevol.adapters.locks import FileLocks
from computevol.model.errors import Busy
from tests.lab import eventually

HANGS = """
import threading
from computevol import Unavailable
from computevol.testing import FakeCloud

cloud = FakeCloud()
guest, volume = cloud.boot_guest(), cloud.create_volume()
cloud._gate.choose = lambda *_: threading.Event().wait()
with cloud.manager(max_threads=2) as manager:
    try:
        manager.attach(guest.id, volume, timeout=0.1)
    except Unavailable as error:
        print(error)
"""


def test_a_call_that_hangs_does_not_keep_the_process():
    run = subprocess.run(
        [sys.executable, "-c", HANGS], capture_output=True, timeout=120
    )
    assert (run.returncode, run.stderr) == (0, b"")
    assert b"has not answered" in run.stdout


def test_few_threads_serve_many_calls_and_end_at_close(
    fake_cloud, fake_guest, fake_volume
):
    threads = set()
    manager = fake_cloud.manager(
        max_threads=2,
        on_event=lambda _: threads.add(threading.current_thread()),
    )
    for _ in range(20):
        manager.attach(fake_guest.id, fake_volume)
        manager.detach(fake_guest.id, fake_volume)
    assert threading.current_thread() not in threads
    assert len(threads) < 10
    manager.close()
    eventually(lambda: not any(each.is_alive() for each in threads))
    assert manager.mappings() == []


def test_a_listener_can_call_the_manager_and_close_it(
    fake_cloud, fake_guest, fake_volume
):
    seen = []

    def on_event(event):
        if event.step == "connect":
            seen.extend(manager.mappings())
            manager.close()

    manager = fake_cloud.manager(max_threads=2, on_event=on_event)
    with pytest.raises(Pending, match="cancelled"):
        manager.attach(fake_guest.id, fake_volume)
    assert [each.state for each in seen] == ["attaching"]


def test_a_wait_for_a_lock_file_is_cancelled(tmp_path):
    locks, cancelled = FileLocks(str(tmp_path)), threading.Event()
    threading.Timer(0.1, cancelled.set).start()
    with locks.hold("computevol-a", 0), pytest.raises(Busy):
        locks.hold("computevol-a", 10**6, cancelled=cancelled).__enter__()
