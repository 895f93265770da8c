"""One run's append-only journal: read it, follow it, or enter it and write."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from victor.errors import StoreError
from victor.journal.codec import decode_commit, encode_commit
from victor.journal.contents import Contents, keep, take
from victor.journal.pages import Pages, commit_key, page_name
from victor.journal.plain import encode
from victor.journal.records import AnyRecord, Commit, Record, Replied, Step, ToolCall
from victor.journal.view import RunView
from victor.yielding import paced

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
        self.listeners: list[Callable[[Commit], None]] = []
        """Told of each commit of this entrant, once it is stored."""
        self.active_time: Callable[[], float] = lambda: 0.0
        self._contents = Contents()
        self._records: list[AnyRecord] = []
        self._encoded: list[bytes] = []
        self._writer: asyncio.Task[None] | None = None
        self._deferred: asyncio.Future[Any] | None = None
        self._next: list[asyncio.Future[None]] = []
        self._current: list[asyncio.Future[None]] = []
        self._error: BaseException | None = StoreError("This journal has not been entered.")

    @property
    def commits(self) -> list[Commit]:
        return self._contents.commits

    @property
    def records(self) -> list[AnyRecord]:
        """Every record so far in order, those that are yet to be stored included."""
        return self._contents.records

    @property
    def view(self) -> RunView:
        return self._contents.view

    @property
    def derived(self) -> dict[object, Any]:
        """What one replay leaves for the next. It may be gone, and the team may have changed."""
        return self._contents.derived

    def get(self, kind: type[R], key: str, step: Step = "") -> R | None:
        """The latest record of this type at this place."""
        return self._contents.index[kind].get((key, step))

    def call_at(self, key: str, step: Step) -> ToolCall | None:
        """The call in a model's reply that `step` stands for, if it stands for one."""
        turn, _, index = str(step).partition("/")
        reply = self.get(Replied, key, int(turn)) if turn.isdecimal() else None
        return reply.calls[int(index)] if reply and index.isdecimal() else None

    async def refresh(self) -> list[Commit]:
        """Read, and return, the commits made since the last read. This takes nothing over.

        A result that begins at `seq` 1 replaces all that was returned before.
        """
        fresh = await self._read(after=self.commits)
        if fresh and (fresh[0].parent, fresh[0].seq - 1) != self._head:
            if not self.commits:
                raise self._lacks(fresh[0].seq - 1)
            # What was read before ended in a late write of an entrant that had been replaced.
            self._contents = Contents()
            return await self.refresh()
        if self.commits:
            for commit in fresh:
                self._contents.add(commit)
        elif fresh:
            # A whole journal may be long, and nobody is to see a part of it meanwhile.
            contents = Contents()
            async for commit in paced(fresh):
                contents.add(commit)
            self._contents = contents
        return fresh

    async def stored_commits(self) -> list[Commit]:
        """All of them, for a reader that needs no index and no view."""
        commits = await self._read(after=())
        if commits and commits[0].seq != 1:
            raise self._lacks(commits[0].seq - 1)
        return commits

    async def load(self) -> None:
        """The first read of a caller that may go on to enter the run.

        If the run came to wait in this process, what it held then saves reading it all again.
        """
        if kept := take(self.pages.thread, self.run):
            unverified = len(kept.commits) - kept.verified
            stored = await self._read(after=kept.commits[: kept.verified])
            if kept.verify(stored):
                self._contents = kept
                if len(stored) == unverified:
                    return
        await self.refresh()

    @asynccontextmanager
    async def entered(self) -> AsyncIterator[None]:
        """Take the run over for writing."""
        self.epoch = await self.pages.enter(self.run)
        try:
            await self.refresh()
            self._error = None
            yield
        finally:
            closed = StoreError(f"Run {self.run} has ended here.")
            self._error = self._error or closed
            try:
                if self._writer:
                    await asyncio.shield(self._writer)
                # After a failed write, the contents hold records that the store lacks.
                if self._error is closed and (end := self.view.ended) and end.status == "waiting":
                    keep(self.pages.thread, self.run, self._contents)
            finally:
                await self.pages.leave(self.run)

    def append(self, record: AnyRecord) -> None:
        if self._error:
            raise self._error
        self._encoded.append(encode(record))
        self._records.append(record)
        self._contents.learn(record)
        self._writer = self._writer or asyncio.Task(self._write())

    def defer(self, read: asyncio.Future[Any]) -> None:
        """Hold the next commit until `read` is done, so that what is appended then shares it."""
        self._deferred = read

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
                if self._deferred and not self._deferred.done():
                    await asyncio.wait([self._deferred])
                parent, seq = self._head
                times = round(time.time(), 3), round(self.active_time(), 3)
                commit = Commit(self.epoch, seq + 1, parent, *times, self._records)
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

    @property
    def _head(self) -> tuple[int, int]:
        return (self.commits[-1].epoch, self.commits[-1].seq) if self.commits else (0, 0)

    def _lacks(self, seq: int) -> StoreError:
        return StoreError(f"Run {self.run} is damaged: it lacks commit {seq}.")

    async def _read(self, after: Sequence[Commit]) -> list[Commit]:
        """The stored commits that follow these."""
        cursor = commit_key(after[-1]) if after else ""
        stored = await self.pages.read(page_name("run", self.run), cursor)
        return lineage([decode_commit(data) async for data in paced(stored.values())])


def lineage(commits: list[Commit]) -> list[Commit]:
    """The last commit and its ancestors. Any other is a late write that no successor has read."""
    chain: list[Commit] = []
    for commit in reversed(commits):
        if not chain or (commit.epoch, commit.seq) == (chain[-1].parent, chain[-1].seq - 1):
            chain.append(commit)
    return chain[::-1]


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
