"""A thread that owns one connection, and runs the jobs that queue up in one transaction."""

import asyncio
import concurrent.futures
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from sqlite3 import Connection
from typing import Any, TypeAlias, TypeVar

from victor.errors import StoreError
from victor.storage import file
from victor.storage.failures import explained

T = TypeVar("T")
Work: TypeAlias = Callable[[Connection], T]
"""May run again after a rollback, so it changes nothing but the database."""


@dataclass(slots=True)
class _Job:
    work: Work[Any]
    future: asyncio.Future[Any] | concurrent.futures.Future[Any]
    result: Any = None
    error: BaseException | None = None


class Worker:
    """Runs work in the order given. Each piece is atomic, and is committed before it returns.

    Work that has been handed over runs even if its caller is cancelled.
    """

    def __init__(self, path: Path, connect: Callable[[], file.Connection], begin: str) -> None:
        self._path = path
        self._connect = connect
        self._begin = begin
        self._connection: file.Connection | None = None
        self._queue: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._closed = False

    def run(self, work: Work[T]) -> T:
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self._submit(_Job(work, future))
        return future.result()

    def arun(self, work: Work[T]) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._submit(_Job(work, future))
        return future

    def close(self) -> None:
        """Finish the work that is queued, and refuse any more."""
        with self._lock:
            self._closed = True
            self._queue.put(None)
        # The garbage collector may close a store from the store's own thread.
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _submit(self, job: _Job) -> None:
        with self._lock:
            if self._closed:
                raise StoreError(f"The store {self._path} is closed. Open it again to use it.")
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="victor-store", daemon=True)
                thread.start()
                self._thread = thread
            elif not self._thread.is_alive():
                raise file.forked(self._path)
            self._queue.put(job)

    def _serve(self) -> None:
        while self._serve_batch():
            pass
        if self._connection:
            self._connection.close()

    def _serve_batch(self) -> bool:
        """A frame of its own, so that an idle thread keeps no job, and thus no store, alive."""
        queued = [self._queue.get()]
        queued += [self._queue.get() for _ in range(self._queue.qsize())]
        if jobs := [job for job in queued if job]:
            self._transact(jobs)
            _report(jobs)
        return len(jobs) == len(queued)

    def _transact(self, jobs: Sequence[_Job]) -> None:
        at_work = False
        try:
            with explained(self._path):
                connection = self._connection = self._connection or self._connect()
                connection.execute(self._begin)
                at_work = True
                with connection:
                    for job in jobs:
                        job.result = job.work(connection)
                at_work = False
                connection.require_in_place()
            return
        except BaseException as error:
            if not at_work or len(jobs) == 1:
                for job in jobs:
                    job.error = error
                return
        # Halving finds the job at fault, and costs the usual case no savepoint per job.
        middle = len(jobs) // 2
        self._transact(jobs[:middle])
        self._transact(jobs[middle:])


def _report(jobs: Sequence[_Job]) -> None:
    """Wake each event loop once, however many of the jobs are its own."""
    by_loop: defaultdict[asyncio.AbstractEventLoop, list[_Job]] = defaultdict(list)
    for job in jobs:
        if isinstance(job.future, asyncio.Future):
            by_loop[job.future.get_loop()].append(job)
        else:
            _settle(job)
    for loop, own in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            loop.call_soon_threadsafe(_settle, *own)


def _settle(*jobs: _Job) -> None:
    for job in jobs:
        if job.future.cancelled():
            continue
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)
