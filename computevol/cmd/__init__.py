"""The command line. It loads the library only once a command runs."""

import os
import sys

# A closed stream is None, with which an older cliff cannot be imported. Every
# write to this one fails too.
sys.stdout = sys.stdout or open(os.devnull)  # noqa: SIM115
sys.stderr = sys.stderr or open(os.devnull)  # noqa: SIM115
