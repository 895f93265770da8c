"""One run's append-only journal: read it, follow it, or enter it and write."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from victor.errors import StoreError
from victor.journal.pages import Pages, commit_key, page_name
from victor.journal.records import (
    AnyRecord,
    Commit,
    Record,
    Step,
    decode_commit,
    encode,
    encode_commit,
)
from victor.journal.view import RunView

R = TypeVar("R", bound=Record)


class Journal:
    """The records of a run, indexed by place.

    `append` is immediate in memory and reaches the store with whatever else was appended meanwhile.
    Await `flush` before anything that must not happen without its record. After a failed write
    every call raises, so the stored journal never has a gap.
    """

    def __init__(self, pages: Pages, run: str) -> None:
        self.pages = pages
        self.run = run
        self.epoch = 0
        self.commits: list[Commit] = []
        self.view = RunView()
        self.listeners: list[Callable[[Commit], None]] = []
        """Told of each commit of this entrant, once it is stored."""
        self.active_time: Callable[[], float] = lambda: 0.0
        self._index: dict[tuple[type, str, Step], Any] = {}
        self._records: list[AnyRecord] = []
        self._encoded: list[bytes] = []
        self._writer: asyncio.Task[None] | None = None
        self._next: list[asyncio.Future[None]] = []
        self._current: list[asyncio.Future[None]] = []
        self._error: BaseException | None = StoreError("This journal has not been entered.")

    def get(self, kind: type[R], key: str, step: Step = "") -> R | None:
        """The latest record of this type at this place."""
        return self._index.get((kind, key, step))

    async def refresh(self) -> list[Commit]:
        """Read, and return, the commits made since the last read. This takes nothing over."""
        cursor = commit_key(self.commits[-1]) if self.commits else ""
        known = len(self.commits)
        for data in (await self.pages.read(page_name("run", self.run), cursor)).values():
            commit = decode_commit(data)
            if commit.seq > len(self.commits) + 1:
                raise StoreError(f"Run {self.run} lacks commit {len(self.commits) + 1}.")
            if commit.seq <= len(self.commits):
                # An older entrant wrote on after this one had read the journal: that is void.
                del self.commits[commit.seq - 1 :]
                known = min(known, len(self.commits))
                self._forget(keep=known)
            self.commits.append(commit)
        self._learn(self.commits[known:])
        return self.commits[known:]

    @asynccontextmanager
    async def entered(self) -> AsyncIterator[None]:
        """Take the run over for writing."""
        self.epoch = await self.pages.enter(self.run)
        try:
            await self.refresh()
            self._error = None
            yield
        finally:
            self._error = self._error or StoreError(f"Run {self.run} has ended here.")
            try:
                if self._writer:
                    await asyncio.shield(self._writer)
            finally:
                await self.pages.leave(self.run)

    def append(self, record: AnyRecord) -> None:
        if self._error:
            raise self._error
        self._encoded.append(encode(record))
        self._records.append(record)
        self._index[type(record), record.key, record.step] = record
        self.view.apply(record)
        self._writer = self._writer or asyncio.create_task(self._write())

    async def flush(self) -> None:
        """Return once everything appended so far is stored."""
        if self._writer:
            stored = asyncio.get_running_loop().create_future()
            (self._next if self._records else self._current).append(stored)
            await stored
        if self._error:
            raise self._error

    async def _write(self) -> None:
        try:
            while self._records:
                seq, now = len(self.commits) + 1, round(time.time(), 3)
                commit = Commit(self.epoch, seq, now, round(self.active_time(), 3), self._records)
                data = encode_commit(commit, self._encoded)
                self._records, self._encoded, self._current, self._next = [], [], self._next, []
                await self.pages.commit(self.run, commit, data)
                self.commits.append(commit)
                for listener in self.listeners:
                    listener(commit)
                _wake(self._current)
        except BaseException as error:
            self._error = error
            _wake(self._current + self._next)
        finally:
            self._writer = None

    def _learn(self, commits: list[Commit]) -> None:
        for commit in commits:
            for record in commit.records:
                self._index[type(record), record.key, record.step] = record
                self.view.apply(record)

    def _forget(self, keep: int) -> None:
        self._index, self.view = {}, RunView()
        self._learn(self.commits[:keep])


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
