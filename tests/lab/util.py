"""Run the lab's scripts, and wait for things."""

import contextlib
import os
import pathlib
import signal
import subprocess
import sys
import time

ROOT = pathlib.Path(__file__).resolve().parents[2]
TOOLS = ROOT / "tools" / "lab"


def script(name, *arguments, **environment):
    """Run one of tools/lab, and return what it printed."""
    path = f"{pathlib.Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        [TOOLS / name, *map(str, arguments)],
        env=os.environ
        | {"PATH": path}
        | {key: str(value) for key, value in environment.items()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise RuntimeError(
            f"{name} {arguments} exited {done.returncode}: {done.stderr}"
        )
    return done.stdout


@contextlib.contextmanager
def frozen(pid):
    """SIGSTOP a process that the lab has started, and what it has started."""
    stopped = []

    def stop(each):
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            os.kill(each, signal.SIGSTOP)
            stopped.append(each)
            for children in pathlib.Path(f"/proc/{each}").glob(
                "task/*/children"
            ):
                for child in children.read_text().split():
                    stop(int(child))

    try:
        stop(pid)
        assert stopped, f"there is no process {pid}"
        yield
    finally:
        for each in stopped:
            with contextlib.suppress(ProcessLookupError):
                os.kill(each, signal.SIGCONT)


def eventually(condition, seconds=60):
    """Wait for a true value, and return it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was false for {seconds} s")
        time.sleep(0.02)
    return value
