"""The connections to a store's file, and the locks beside it."""

import os
import weakref
from functools import partial
from pathlib import Path
from typing import Self

from victor.errors import ConfigurationError, StoreError
from victor.storage import file
from victor.storage.connection_thread import ConnectionThread
from victor.storage.failures import explained
from victor.storage.locks import Locks

TIMEOUT = 30.0


class Connections:
    """One SQLite file, shared by any number of threads, event loops and processes.

    `timeout` is how many seconds a write waits for another process's. With `create=False`, a
    missing file is an error.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, create: bool = True, timeout: float = TIMEOUT
    ) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise ConfigurationError(
                f"A store is a file, and {path!r} names none. Give a path such as 'project.db', "
                "or use LangGraph's InMemorySaver."
            )
        self.path = Path(path).expanduser().resolve()
        self.locks = Locks(self.path, timeout)
        with explained(self.path):
            if create:
                file.create(self.path)
            identity = file.identity_of(self.path)
            if not (identity and self.path.is_file()):
                raise StoreError(f"There is no store at {self.path}. Give the path of its file.")
            file.prepare(self.path, identity, self.locks, timeout)
        # Reads have a connection of their own, so they never wait for a lock or for the disk.
        settings = self.path, identity, timeout
        self.reader = ConnectionThread(self.path, partial(file.Connection, *settings), "BEGIN")
        self.writer = ConnectionThread(
            self.path, partial(file.connect_to_write, *settings), "BEGIN IMMEDIATE"
        )
        self._close = weakref.finalize(self, _close, self.reader, self.writer, self.locks)

    def close(self) -> None:
        """Finish queued writes and free the runs held. Also happens on collection and at exit."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _close(*parts: ConnectionThread | Locks) -> None:
    for part in parts:
        part.close()
