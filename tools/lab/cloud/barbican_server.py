"""Real Barbican, with its default policy. Usage: barbican_server.py STATE PORT"""

import os
import pathlib
import sys

state, port = pathlib.Path(sys.argv[1]), int(sys.argv[2])
del sys.argv[1:]
# Barbican reads its configuration as it is imported, from the home folder among others.
assert os.environ["HOME"] == str(state)

from paste import deploy
from werkzeug import serving

app = deploy.loadapp(f"config:{sys.prefix}/etc/barbican/barbican-api-paste.ini")
httpd = serving.make_server("127.0.0.1", port, app)
(state / "barbican.ready").touch()
httpd.serve_forever()
