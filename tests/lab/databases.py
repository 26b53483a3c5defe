"""Private MariaDB and PostgreSQL servers, on unix sockets alone."""

import contextlib
import glob
import os
import pathlib
import shutil
import signal
import subprocess
import tempfile
import uuid
from importlib.util import find_spec

import sqlalchemy as sa

from tests.lab.util import eventually, frozen


class _Server:
    def __init__(self):
        # Short, for the socket's sake, and in reach of another user.
        self.folder = pathlib.Path(tempfile.mkdtemp(prefix="db-", dir="/tmp"))
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        self._process = None

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.push(self)
            assert self._run(self._initialise()).wait() == 0, self._log()
            self.start()
            undo.pop_all()
        return self

    def __exit__(self, *error):
        self.kill()
        shutil.rmtree(self.folder)

    def start(self):
        self._process = self._run(self._serve())
        eventually(self._answers)

    def kill(self):
        """Stop with no chance to write anything more."""
        if self._process and self._process.poll() is None:
            self._process.send_signal(self.KILL)
            self._process.wait()

    def frozen(self):
        return frozen(self._process.pid)

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def execute(self, *statements):
        engine = sa.create_engine(
            self.url(self.SYSTEM),
            isolation_level="AUTOCOMMIT",
            poolclass=sa.NullPool,
        )
        with engine.connect() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    def _run(self, arguments):
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                arguments,
                user=self._user,
                cwd=self.folder,
                env={"PATH": "/usr/sbin:/usr/bin:/bin"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _log(self):
        return (self.folder / "log").read_text()

    def _answers(self):
        assert self._process.poll() is None, self._log()
        with contextlib.suppress(sa.exc.OperationalError):
            self.execute("SELECT 1")
            return True
        return False


class MariaDB(_Server):
    KILL = signal.SIGKILL
    SYSTEM = "mysql"

    def url(self, name, login="root"):
        return f"mysql+pymysql://{login}@/{name}?unix_socket={self.folder}/s"

    def _options(self):
        data = f"--datadir={self.folder}/data"
        return ["--no-defaults", data, "--innodb-log-file-size=16M"]

    def _initialise(self):
        login = "--auth-root-authentication-method=normal"
        return [
            "mariadb-install-db",
            *self._options(),
            login,
            "--skip-test-db",
        ]

    def _serve(self):
        socket = f"--socket={self.folder}/s"
        return ["mariadbd", *self._options(), socket, "--skip-networking"]


class PostgreSQL(_Server):
    KILL = signal.SIGQUIT
    SYSTEM = "postgres"

    def url(self, name, login="root"):
        # SQLAlchemy 1.4 does not know psycopg 3.
        driver = "psycopg" if find_spec("psycopg") else "psycopg2"
        return f"postgresql+{driver}://{login}@/{name}?host={self.folder}"

    def _program(self, name):
        found = sorted(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"))
        return found[-1] if found else name

    def _initialise(self):
        options = ["-U", "root", "-A", "trust", "-E", "UTF8", "--no-sync"]
        return [self._program("initdb"), "-D", "data", *options]

    def _serve(self):
        options = ["-k", self.folder, "-c", "listen_addresses="]
        return [self._program("postgres"), "-D", "data", *options]
