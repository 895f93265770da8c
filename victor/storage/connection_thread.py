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
class _Operation:
    work: Work[Any]
    future: asyncio.Future[Any] | concurrent.futures.Future[Any]
    result: Any = None
    error: BaseException | None = None


class ConnectionThread:
    """Runs work in the order given. Each piece is atomic, and is committed before it returns.

    Work that has been handed over runs even if its caller is cancelled.
    """

    def __init__(self, path: Path, connect: Callable[[], file.Connection], begin: str) -> None:
        self._path = path
        self._connect = connect
        self._begin = begin
        self._connection: file.Connection | None = None
        self._queue: SimpleQueue[_Operation | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._closed = False

    def run(self, work: Work[T]) -> T:
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self._submit(_Operation(work, future))
        return future.result()

    def arun(self, work: Work[T]) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._submit(_Operation(work, future))
        return future

    def close(self) -> None:
        """Finish the work that is queued, and refuse any more."""
        with self._lock:
            self._closed = True
            self._queue.put(None)
        # The garbage collector may close a store from the store's own thread.
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _submit(self, operation: _Operation) -> None:
        with self._lock:
            if self._closed:
                raise StoreError(f"The store {self._path} is closed. Open it again to use it.")
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="victor-store", daemon=True)
                thread.start()
                self._thread = thread
            elif not self._thread.is_alive():
                raise file.forked(self._path)
            self._queue.put(operation)

    def _serve(self) -> None:
        while self._serve_batch():
            pass
        if self._connection:
            self._connection.close()

    def _serve_batch(self) -> bool:
        """A frame of its own, so that an idle thread keeps no job, and thus no store, alive."""
        queued = [self._queue.get()]
        queued += [self._queue.get() for _ in range(self._queue.qsize())]
        if operations := [operation for operation in queued if operation]:
            self._transact(operations)
            _report(operations)
        return len(operations) == len(queued)

    def _transact(self, operations: Sequence[_Operation]) -> None:
        at_work = False
        try:
            with explained(self._path):
                connection = self._connection = self._connection or self._connect()
                connection.execute(self._begin)
                at_work = True
                with connection:
                    for operation in operations:
                        operation.result = operation.work(connection)
                at_work = False
                connection.require_in_place()
            return
        except BaseException as error:
            if not at_work or len(operations) == 1:
                for operation in operations:
                    operation.error = error
                return
        # Halving finds the job at fault, and costs the usual case no savepoint per job.
        middle = len(operations) // 2
        self._transact(operations[:middle])
        self._transact(operations[middle:])


def _report(operations: Sequence[_Operation]) -> None:
    """Wake each event loop once, however many of the jobs are its own."""
    by_loop: defaultdict[asyncio.AbstractEventLoop, list[_Operation]] = defaultdict(list)
    for operation in operations:
        if isinstance(operation.future, asyncio.Future):
            by_loop[operation.future.get_loop()].append(operation)
        else:
            _settle(operation)
    for loop, own in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed, so nobody waits.
            loop.call_soon_threadsafe(_settle, *own)


def _settle(*operations: _Operation) -> None:
    for operation in operations:
        if operation.future.cancelled():
            continue
        if operation.error:
            operation.future.set_exception(operation.error)
        else:
            operation.future.set_result(operation.result)
