"""File locks beside the store. The operating system frees them when their process dies."""

from __future__ import annotations

import os
import secrets
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from victor.errors import RunBusyError
from victor.storage.failures import explained

if TYPE_CHECKING:
    from filelock import BaseFileLock

PRIVATE = 0o600


def busy(run: str) -> RunBusyError:
    return RunBusyError(f"Run {run} is busy: another caller drives it. Wait for it, or stop it.")


class Locks:
    """Tells who is alive. One lock file stands for all the runs that this object holds.

    The file is named by a random number, its holder, which is never used again once it is free.
    """

    def __init__(self, store: Path, timeout: float) -> None:
        self._store = store
        self._folder = store.with_name(f"{store.name}-locks")
        self._timeout = timeout
        self._mutex = threading.Lock()
        self._runs: set[tuple[str, str]] = set()
        self._holder = 0
        self._lock: BaseFileLock | None = None
        self._process = 0

    def guard(self) -> BaseFileLock:
        """A lock for brief work that only one process may do at a time."""
        return self._file_lock(self._folder / "guard", self._timeout)

    def hold(self, thread: str, run: str) -> int:
        """Return the holder that lives at least until `drop`."""
        with self._mutex, explained(self._store):
            if (thread, run) in self._runs:
                raise busy(run)
            if self._lock is None:
                self._holder, self._process = secrets.randbits(63), os.getpid()
                lock = self._file_lock(self._file_of(self._holder), 0)
                lock.acquire()
                self._lock = lock
            self._runs.add((thread, run))
            return self._holder

    def drop(self, thread: str, run: str) -> None:
        with self._mutex:
            self._runs.discard((thread, run))
            if not self._runs:
                self._release()

    def close(self) -> None:
        with self._mutex:
            self._runs.clear()
            self._release()

    def is_alive(self, holder: int) -> bool:
        file = self._file_of(holder)
        with explained(self._store):
            if not file.exists():
                return False
            # Without the guard, one prober would take another for the holder.
            with self.guard():
                try:
                    self._file_lock(file, 0).acquire().lock.release()
                except TimeoutError:
                    return True
                file.unlink(missing_ok=True)
        return False

    def _release(self) -> None:
        lock, self._lock = self._lock, None
        # A forked child that exits must leave its parent's file alone.
        if lock and self._process == os.getpid():
            with explained(self._store):
                lock.release()
                self._file_of(self._holder).unlink(missing_ok=True)

    def _file_of(self, holder: int) -> Path:
        return self._folder / f"{holder:016x}"

    def _file_lock(self, file: Path, timeout: float) -> BaseFileLock:
        from filelock import FileLock  # Slow to import, and most readers never need it.

        self._folder.mkdir(mode=0o700, exist_ok=True)
        return FileLock(file, timeout, PRIVATE, thread_local=False)
