"""Failures of SQLite and of the file system, in words that name the fix."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from victor.errors import StoreError

NOT_SQLITE = "is not a SQLite file. Choose another path"

_LOCKED = "is locked by another program. End that program's transaction, then try again"
_ADVICE = {
    sqlite3.SQLITE_BUSY: _LOCKED,
    sqlite3.SQLITE_LOCKED: _LOCKED,
    sqlite3.SQLITE_FULL: "cannot grow, because the disk is full. Free some space, then resume",
    sqlite3.SQLITE_READONLY: "is read-only. Make the file and its folder writable",
    sqlite3.SQLITE_CORRUPT: "is damaged. Restore a backup, or salvage it with sqlite3's .recover",
    sqlite3.SQLITE_NOTADB: NOT_SQLITE,
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check the path and its permissions",
    sqlite3.SQLITE_IOERR: "cannot be read or written. Check the disk, its space and any quota",
    sqlite3.SQLITE_TOOBIG: "holds no value over 1 GB. Keep large data in files",
}


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Report a failure of the store at `path` as a `StoreError`."""
    try:
        yield
    except sqlite3.Error as error:
        # The low byte of an extended result code is its primary code.
        advice = _ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "failed")
        raise StoreError(f"The store {path} {advice} (SQLite: {error}).") from error
    except OSError as error:
        raise StoreError(f"The store {path} cannot be used: {error}") from error
