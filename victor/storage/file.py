"""Creates, checks and connects to the file of a store."""

import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

from victor.errors import StoreError
from victor.storage import index, schema
from victor.storage.failures import NOT_SQLITE
from victor.storage.locks import PRIVATE, Locks

# Closing any descriptor of a file drops the process's locks on it, SQLite's among them. So no
# thread may connect to a new file while another still has it open from creating it.
_creating = threading.Lock()


def create(path: Path) -> None:
    """Make an empty file unless there is one. SQLite gives its side files the same mode."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _creating, suppress(FileExistsError):
        path.touch(PRIVATE, exist_ok=False)


def prepare(path: Path, locks: Locks, timeout: float) -> None:
    """Bring the file up to date, or refuse it before anything is written."""
    if path.stat().st_size == 1:  # SQLite would take it for an empty file, and overwrite it.
        raise StoreError(f"The store {path} {NOT_SQLITE}.")
    # On closing, a connection that may write folds a log into the file, and one that may not
    # leaves a new log behind.
    mode = "ro" if _beside(path, "-wal").exists() else "rw"
    with closing(connect(path, timeout, mode)) as connection:
        connection.execute("BEGIN")
        if schema.is_current(connection, path):
            return
    # SQLite does not wait its turn to switch to WAL, so processes take turns here.
    with locks.guard():
        for file in (path, _beside(path, "-wal"), _beside(path, "-shm")):
            with suppress(FileNotFoundError):
                file.chmod(file.stat().st_mode & PRIVATE)
        with closing(connect_to_write(path, timeout)) as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            if not schema.is_current(connection, path):
                schema.migrate(connection)
                index.catch_up_all(connection)


def connect(path: Path, timeout: float, mode: str = "rw") -> sqlite3.Connection:
    uri = f"{path.as_uri()}?mode={mode}"
    return sqlite3.connect(uri, timeout=timeout, isolation_level=None, uri=True)


def connect_to_write(path: Path, timeout: float) -> sqlite3.Connection:
    connection = connect(path, timeout)
    try:
        # On macOS, only `fullfsync` makes the drive empty its cache.
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_mode = WAL"
        )
        # A short log is soon overwritten in place, and that syncs faster than a file that grows.
        connection.execute("PRAGMA wal_autocheckpoint = 128").fetchall()
    except BaseException:
        connection.close()
        raise
    return connection


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)
