import collections
import contextlib
import pathlib
import statistics
import tempfile
import time

from tests.lab import Lab


@contextlib.contextmanager
def services():
    """A lab of its own, and a folder."""
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        folder = pathlib.Path(name)
        lab = Lab(folder / "lab", full=False)
        try:
            yield lab, folder
        finally:
            lab.stop()


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def interleaved(sides, rounds, warm_up=1):
    """Medians by side and by name. Each side returns {name: seconds}.

    The order rotates, so that no side always follows the same one.
    """
    names, seconds = list(sides), collections.defaultdict(list)
    for turn in range(-warm_up, max(round(rounds), 1)):
        shift = turn % len(names)
        for side in names[shift:] + names[:shift]:
            for name, taken in sides[side]().items():
                if turn >= 0:
                    seconds[side, name].append(taken)
    return {key: statistics.median(taken) for key, taken in seconds.items()}


def ms(seconds):
    return round(seconds * 1000, 1 if seconds >= 0.01 else 2)


def ratio(ours, theirs):
    return round(ours / theirs, 2)
