"""Usage: killed.py POINT ARGUMENT...

Runs the real command, and kills it at a point of kill_points.py.
"""

import sys

from kill_points import die_at

from computevol.cmd.main import main

die_at(sys.argv[1])
sys.exit(main(sys.argv[2:]))
