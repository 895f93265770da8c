"""A throwaway Postgres server on a Unix socket in a private folder."""

import os
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg

from tests.support.programs import need

DEBIAN_VERSIONS = Path("/usr/lib/postgresql")
PATIENCE = 60
SETTINGS = ("listen_addresses=", "fsync=off", "full_page_writes=off", "max_connections=200")


class Postgres:
    """Running inside a `with` block, and gone with all its data after it."""

    def __init__(self):
        self._programs = _find_programs()
        self._process = None
        # Postgres refuses to run as root.
        self._account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

    def __enter__(self):
        # Not TMPDIR: a socket's path must be short, and the server's account must reach it.
        self._folder = Path(tempfile.mkdtemp(prefix="victor-pg-", dir="/tmp"))
        try:
            if self._account:
                os.chown(self._folder, self._account.pw_uid, self._account.pw_gid)
            options = ("--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C")
            if self._spawn("initdb", "--no-sync", *options).wait(PATIENCE):
                raise self._failure("initdb failed")
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def url(self, database="postgres"):
        return f"postgresql://postgres@/{database}?host={self._folder}&port=5432"

    def dump(self):
        """The first database as SQL, which any client can run."""
        sql = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", self.url()])
        # Only psql understands the lines that begin with a backslash, and newer servers' settings.
        return re.sub(rb"(?m)^(\\|SET (?!check_function_bodies)).*\n", b"", sql)

    @contextmanager
    def database(self):
        """The URL of a new, empty database, which is dropped afterwards."""
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name}")
        try:
            yield self.url(name)
        finally:
            self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def start(self):
        """Return once the server takes connections, at the same URL as before."""
        if self._process:
            return None
        settings = (f"--{setting}" for setting in SETTINGS)
        self._process = self._spawn("postgres", "-k", self._folder, "-p", "5432", *settings)
        deadline = time.monotonic() + PATIENCE
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return self._execute("SELECT 1")
            except psycopg.OperationalError:
                time.sleep(0.02)
        self.stop(crash=True)
        raise self._failure("Postgres did not start")

    def stop(self, *, crash=False):
        """Drop every connection and stop. After `crash`, the next start replays the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(PATIENCE)
            self._process = None

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def _execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def _spawn(self, program, *args):
        account = self._account
        identity = (
            {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []} if account else {}
        )
        with (self._folder / "log").open("ab") as log:
            return subprocess.Popen(
                [self._programs / program, "-D", self._folder / "data", *args],
                cwd=self._folder,
                env={"LC_ALL": "C", "PATH": os.defpath},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **identity,
            )

    def _failure(self, what):
        return RuntimeError(f"{what}:\n{(self._folder / 'log').read_text()}")


def _find_programs():
    # Debian keeps the server's programs off PATH.
    folders = [*os.get_exec_path(), *map(str, sorted(DEBIAN_VERSIONS.glob("*/bin"), reverse=True))]
    return Path(need("initdb", os.pathsep.join(folders))).resolve().parent
