"""Run the lab's scripts, and wait for things."""

import os
import pathlib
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


def eventually(condition, seconds=60):
    """Wait for a true value, and return it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was false for {seconds} s")
        time.sleep(0.02)
    return value
