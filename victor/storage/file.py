"""Creates, checks and connects to the file of a store."""

import os
import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeAlias

from victor.errors import StoreError
from victor.storage import index, schema
from victor.storage.failures import NOT_SQLITE
from victor.storage.locks import PRIVATE, Locks

# Closing any descriptor of a file drops the process's locks on it, SQLite's among them. So no
# thread may connect to a new file while another still has it open from creating it.
_creating = threading.Lock()

Identity: TypeAlias = tuple[int, int]
"""A file's device and inode, which stay with it when its name is given to another."""

_open: dict["Connection", tuple[int, Identity]] = {}
"""The process and the file of each open connection. A forked child inherits the entries."""


class Connection(sqlite3.Connection):
    """A connection to the file `identity`, which can tell whether `path` still leads to it."""

    def __init__(self, path: Path, identity: Identity, timeout: float, mode: str = "rw") -> None:
        self._path = path
        self._files = {path: identity}
        self._require_same_files()
        # SQLite counts a process's locks in memory, so a child would take its parent's for its own.
        if any(file == identity and pid != os.getpid() for pid, file in _open.copy().values()):
            raise forked(path)
        uri = f"{path.as_uri()}?mode={mode}"
        super().__init__(uri, timeout=timeout, isolation_level=None, uri=True)
        _open[self] = os.getpid(), identity

    def close(self) -> None:
        super().close()
        _open.pop(self, None)

    def require_in_place(self) -> None:
        """Call after a transaction. SQLite goes on using files that nobody can open again."""
        self._require_same_files()
        # The log appears with the first transaction, and then stays while any connection is open.
        if len(self._files) == 1 and (log := identity_of(_beside(self._path, "-wal"))):
            self._files[_beside(self._path, "-wal")] = log

    def _require_same_files(self) -> None:
        for file, identity in self._files.items():
            if identity_of(file) != identity:
                raise StoreError(
                    f"{file} was deleted, moved or replaced while the store was open, so new "
                    "records would be lost. Close the store in every process, and open it again. "
                    f"If you restored a backup, first delete {self._path.name}-wal and "
                    f"{self._path.name}-shm, which belong to the old file."
                )


def identity_of(path: Path) -> Identity | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_dev, status.st_ino


def forked(path: Path) -> StoreError:
    return StoreError(
        f"The store {path} was in use before this process forked, which SQLite does not survive. "
        "Close it before the fork, use it only after the fork, or start processes by spawning."
    )


def create(path: Path) -> None:
    """Make an empty file unless there is one. SQLite gives its side files the same mode."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _creating, suppress(FileExistsError):
        path.touch(PRIVATE, exist_ok=False)


def prepare(path: Path, identity: Identity, locks: Locks, timeout: float) -> None:
    """Bring the file up to date, or refuse it before anything is written."""
    if path.stat().st_size == 1:  # SQLite would take it for an empty file, and overwrite it.
        raise StoreError(f"The store {path} {NOT_SQLITE}.")
    # On closing, a connection that may write folds a log into the file, and one that may not
    # leaves a new log behind.
    mode = "ro" if _beside(path, "-wal").exists() else "rw"
    with closing(Connection(path, identity, timeout, mode)) as connection:
        connection.execute("BEGIN")
        if schema.is_current(connection, path):
            return
    # SQLite does not wait its turn to switch to WAL, so processes take turns here.
    with locks.guard():
        for file in (path, _beside(path, "-wal"), _beside(path, "-shm")):
            with suppress(FileNotFoundError):
                file.chmod(file.stat().st_mode & PRIVATE)
        with closing(connect_to_write(path, identity, timeout)) as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            if not schema.is_current(connection, path):
                schema.migrate(connection)
                index.catch_up_all(connection)


def connect_to_write(path: Path, identity: Identity, timeout: float) -> Connection:
    connection = Connection(path, identity, timeout)
    try:
        # A chat's checkpoints take a little over 2 KB each, and would fill 4 KB pages by half.
        connection.execute("PRAGMA page_size = 8192")
        # On macOS, only `fullfsync` makes the drive empty its cache.
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_mode = WAL"
        )
        # A short log is soon overwritten in place, and that syncs faster than a file that grows.
        connection.execute("PRAGMA wal_autocheckpoint = 64").fetchall()
    except BaseException:
        connection.close()
        raise
    return connection


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)
