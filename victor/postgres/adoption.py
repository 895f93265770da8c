"""Indexes the runs that another checkpointer has written. A trigger marks them as unread."""

import asyncio
from contextlib import suppress

from victor.errors import RunBusyError, StoreError
from victor.journal.codec import decode_commit
from victor.journal.journal import lineage
from victor.journal.pages import page_name
from victor.journal.view import RunView
from victor.postgres.database import OF_RUN, Database, Statement
from victor.postgres.index import RunIndexer
from victor.postgres.pages import PostgresPages

_AT_ONCE = 4
_TIMES = f"UPDATE victor_runs SET created = to_timestamp(%s), updated = to_timestamp(%s) {OF_RUN}"


async def catch_up(database: Database, thread: str | None = None) -> None:
    query = """SELECT thread, id, unread FROM victor_runs
        WHERE unread IS NOT NULL AND thread = coalesce(%s, thread)"""
    unread = await database.run((query, [thread]))

    async def work() -> None:
        while unread:
            await _index(database, *unread.pop())

    await asyncio.gather(*(work() for _ in unread[:_AT_ONCE]))


async def _index(database: Database, thread: str, run: str, seen: str) -> None:
    place = thread, run
    statements: list[Statement] = [("SELECT victor_require_unread(%s, %s, %s)", (*place, seen))]
    # One unreadable journal must not hide the others. Opening that run reports it.
    stored, commits = await PostgresPages(database, thread).read(page_name("run", run)), []
    with suppress(StoreError):
        commits = lineage([decode_commit(data) for data in stored.values()])
    if commits:
        view = RunView()
        for record in (record for commit in commits for record in commit.records):
            view.apply(record)
        statements += RunIndexer(thread, run, view).changes()
        statements.append((_TIMES, (commits[0].at, commits[-1].at, *place)))
        statements.append(("SELECT victor_wake(%s, %s)", place))
    statements.append((f"UPDATE victor_runs SET unread = NULL {OF_RUN}", place))
    # A journal that has moved on in the meantime is left to the next listing, or to its entrant.
    with suppress(RunBusyError):
        await database.run(*statements)
