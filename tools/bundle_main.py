"""The ``__main__.py`` of computevol.pyz.

A Python 3 too old for computevol must be able to read this file, to say so.
"""

import importlib.machinery
import importlib.util
import os
import sys

#: The Python of nova-compute has these. Its libraries have the rest.
NEEDED = (
    "alembic",
    "cliff",
    "keystoneauth1",
    "oslo_concurrency",
    "oslo_config",
    "oslo_utils",
    "sqlalchemy",
)


class Spare:
    """Finds the libraries in the bundle. It is asked last, so the node's own
    win. On ``sys.path``, a folder in a zip file would trip stevedore."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        folder = os.path.join(os.path.dirname(__file__), "spare")
        finder = importlib.machinery.PathFinder
        return finder.find_spec(name, [folder]) if path is None else None


def refuse(reason):
    print(
        f"computevol: {sys.executable} {reason}; run this file with the "
        "Python that runs nova-compute, in its container if it has one",
        file=sys.stderr,
    )
    sys.exit(2)


if sys.version_info < (3, 9):  # noqa: UP036
    refuse("is older than Python 3.9")

missing = [name for name in NEEDED if not importlib.util.find_spec(name)]
if missing:
    refuse("lacks " + ", ".join(missing))

sys.meta_path.append(Spare)
sys.exit(importlib.import_module("computevol.cmd.main").main())
