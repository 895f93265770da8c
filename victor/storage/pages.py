"""Pages read by key and cursor, and runs that one caller at a time may drive."""

from __future__ import annotations

import secrets
from collections.abc import Collection
from contextlib import suppress
from sqlite3 import Connection

from victor.errors import StoreError
from victor.journal.pages import commit_key, numbered, page_name, superseded
from victor.journal.records import Commit
from victor.storage import index, rows
from victor.storage.connections import Connections
from victor.storage.locks import busy


class SqlitePages:
    """Every method is one transaction and one trip to another thread."""

    def __init__(self, database: Connections, thread: str) -> None:
        self.thread = thread
        self.file = database.path
        self._database = database
        self._holders: dict[str, int] = {}

    async def read(self, page: str, after: str = "") -> dict[str, bytes]:
        return await self._database.reader.arun(lambda c: rows.read(c, self.thread, page, after))

    async def pick(self, page: str, keys: Collection[str]) -> dict[str, bytes]:
        wanted = list(keys)  # The caller may change its collection while the job is queued.
        return await self._database.reader.arun(lambda c: rows.pick(c, self.thread, page, wanted))

    async def last(self, page: str) -> bytes | None:
        return await self._database.reader.arun(lambda c: rows.last(c, self.thread, page))

    async def put(self, page: str, key: str, value: bytes) -> None:
        await self._database.writer.arun(lambda c: rows.put(c, self.thread, page, key, value))

    async def claim(self, page: str, key: str, value: bytes) -> bytes:
        def claim(connection: Connection) -> bytes:
            rows.put(connection, self.thread, page, key, value)
            index.note_post(connection, self.thread, page)
            return rows.pick(connection, self.thread, page, [key])[key]

        return await self._database.writer.arun(claim)

    async def enter(self, run: str) -> int:
        """Claim the run's next epoch, unless a live caller holds the run."""
        holder = self._holders[run] = self._database.locks.hold(self.thread, run)
        try:
            return await self._database.writer.arun(lambda c: self._enter(c, run, holder))
        except BaseException:
            await self.leave(run)
            raise

    async def commit(self, run: str, commit: Commit, data: bytes) -> None:
        await self._database.writer.arun(lambda c: self._commit(c, run, commit, data))

    async def leave(self, run: str) -> None:
        query = "DELETE FROM victor_holds WHERE thread_id = ? AND run_id = ? AND holder = ?"
        hold = (self.thread, run, self._holders.pop(run, None))

        def forget(connection: Connection) -> None:
            connection.execute(query, hold)

        # A row that cannot be deleted counts for nothing once its holder's last run has left.
        with suppress(StoreError):
            try:
                await self._database.writer.arun(forget)
            finally:
                self._database.locks.drop(self.thread, run)

    def _enter(self, connection: Connection, run: str, holder: int) -> int:
        query = "SELECT holder FROM victor_holds WHERE thread_id = ? AND run_id = ? AND holder != ?"
        hold = (self.thread, run, holder)
        other = connection.execute(query, hold).fetchone()
        if other and self._database.locks.is_alive(other[0]):
            raise busy(run)
        connection.execute("INSERT OR REPLACE INTO victor_holds VALUES (?, ?, ?)", hold)
        index.catch_up(connection, self.thread, run)
        index.note_entry(connection, self.thread, run)
        page = page_name("epoch", run)
        epoch = rows.count(connection, self.thread, page) + 1
        rows.put(connection, self.thread, page, numbered(epoch), secrets.token_bytes(8))
        return epoch

    def _commit(self, connection: Connection, run: str, commit: Commit, data: bytes) -> None:
        page, fence = page_name("run", run), (page_name("epoch", run), numbered(commit.epoch))
        if not rows.put_fenced(connection, self.thread, page, commit_key(commit), data, fence):
            if rows.last_key(connection, self.thread, fence[0]):
                raise superseded(run)
            raise StoreError(f"Run {run} has stopped, because its thread was deleted.")
        if commit.seq == 1:
            rows.anchor(connection, self.thread, page)
        index.note(connection, self.thread, run, commit)
