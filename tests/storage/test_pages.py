import asyncio
import sqlite3
import threading
from contextlib import asynccontextmanager, closing

import pytest
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from tests.storage.journals import COMPLETED, STARTED, asked, commit_each, drive, stored
from victor.errors import RunBusyError, StoreError
from victor.journal.journal import Journal
from victor.journal.pages import SaverPages, numbered, page_name
from victor.journal.records import Noted, RunEntered
from victor.storage import rows
from victor.storage.database import Database

INBOX = page_name("inbox", "run")


@asynccontextmanager
async def writer_stalled(database):
    """Whatever is written meanwhile queues up, and so shares a transaction."""
    stalled, release = threading.Event(), threading.Event()
    job = database.writer.arun(lambda _: (stalled.set(), release.wait()))
    await asyncio.to_thread(stalled.wait)
    try:
        yield
        await asyncio.sleep(0)
    finally:
        release.set()
        await job


async def test_the_rows_are_those_of_the_stock_saver(path, saver):
    async with AsyncSqliteSaver.from_conn_string(path) as stock:
        await SaverPages(stock, "stock").put(INBOX, numbered(1), b"value")
        await saver.pages("own").put(INBOX, numbered(1), b"value")
        anchors = [saved.checkpoint | {"ts": ""} async for saved in stock.alist(None)]

    assert anchors[0] == anchors[1]
    with closing(sqlite3.connect(path)) as connection:
        first, second = connection.execute("SELECT * FROM writes")
        assert first[1:] == second[1:]
        first, second = connection.execute(
            "SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, metadata "
            "FROM checkpoints"
        )
        assert first == second


async def test_a_journal_passes_between_this_store_and_the_stock_saver(path):
    async with AsyncSqliteSaver.from_conn_string(path) as stock:
        await drive(SaverPages(stock, "t"), "run", STARTED)
    with Database(path) as database:
        assert database.runs.list(prefix="run")[0].state == "crashed"
        await drive(database.pages("t"), "run", RunEntered(), asked("a"))
        async with AsyncSqliteSaver.from_conn_string(path) as stock:
            await drive(SaverPages(stock, "t"), "run", RunEntered(), asked("b"))
        journal = await drive(database.pages("t"), "run", RunEntered())

        assert (journal.epoch, list(journal.view.requests)) == (4, ["a", "b"])
        assert database.runs.list(prefix="run")[0].waiting == 2


async def test_reads_by_cursor_and_by_key(database):
    pages = database.pages("t")
    for number in (3, 1, 2):
        await pages.put(INBOX, numbered(number), b"%d" % number)
    await database.pages("other").put(INBOX, numbered(4), b"4")

    assert list((await pages.read(INBOX)).values()) == [b"1", b"2", b"3"]
    assert await pages.read(INBOX, numbered(2)) == {numbered(3): b"3"}
    assert await pages.pick(INBOX, [numbered(n) for n in range(3, 40_000)]) == {numbered(3): b"3"}


async def test_the_first_claim_wins(path, database):
    with Database(path) as other:
        offers = [(store, b"%d" % n) for n in range(5) for store in (database, other)]
        won = await asyncio.gather(*(s.pages("t").claim(INBOX, "key", v) for s, v in offers))

    assert set(won) == {b"0"}


async def test_a_held_run_is_busy_until_it_is_left(path, database):
    holder = database.pages("t")
    await holder.enter("run")
    await holder.enter("keeps the lock file")
    with Database(path) as other:
        for rival in (holder, database.pages("t"), other.pages("t")):
            with pytest.raises(RunBusyError, match="Run run is busy"):
                await rival.enter("run")
        assert await other.pages("another thread").enter("run") == 1

        await holder.leave("run")

        assert await other.pages("t").enter("run") == 2


async def test_a_cancelled_entry_holds_nothing(path, database):
    await database.pages("t").enter("keeps the lock file")
    async with writer_stalled(database):
        entry = asyncio.create_task(database.pages("t").enter("run"))
        await asyncio.sleep(0)
        entry.cancel()
    with pytest.raises(asyncio.CancelledError):
        await entry

    with Database(path) as other:
        await drive(other.pages("t"), "run", STARTED)
    await drive(database.pages("t"), "run", COMPLETED)


async def test_a_superseded_commit_writes_nothing(saver):
    journal = Journal(saver.pages("t"), "run")
    async with journal.entered():
        await commit_each(journal, STARTED)
        await SaverPages(saver, "t").enter("run")

        with pytest.raises(RunBusyError, match="taken over"):
            await commit_each(journal, COMPLETED)

    assert await stored(saver.pages("t"), "run") == [STARTED]
    assert not saver.database.runs.list(prefix="run")[0].final


async def test_a_run_stops_when_its_thread_is_deleted(saver):
    journal = Journal(saver.pages("t"), "run")
    async with journal.entered():
        await saver.adelete_thread("t")

        with pytest.raises(StoreError, match="thread was deleted"):
            await commit_each(journal, STARTED)

    assert list(saver.list(None)) == []


async def test_commits_of_different_runs_share_a_transaction(database):
    journals = [Journal(database.pages("t"), f"run-{n}") for n in range(20)]
    contexts = [journal.entered() for journal in journals]
    await asyncio.gather(*(context.__aenter__() for context in contexts))
    statements = []
    async with writer_stalled(database):
        database.writer.arun(lambda connection: connection.set_trace_callback(statements.append))
        for journal in journals:
            journal.append(Noted())
    await asyncio.gather(*(journal.flush() for journal in journals))

    assert statements.count("COMMIT") == 1
    assert sum("INTO writes" in statement for statement in statements) == 20
    assert not any("victor_" in statement for statement in statements)
    await asyncio.gather(*(context.__aexit__(None, None, None) for context in contexts))


async def test_a_failed_write_is_undone_and_spares_its_neighbours(database):
    def write(key):
        def work(connection):
            rows.put(connection, "t", INBOX, key, b"")
            if key == "c":
                raise ValueError("halfway")

        return database.writer.arun(work)

    async with writer_stalled(database):
        writes = [write(key) for key in "abcde"]
    results = await asyncio.gather(*writes, return_exceptions=True)

    assert [str(result) for result in results] == ["None", "None", "halfway", "None", "None"]
    assert list(await database.pages("t").read(INBOX)) == list("abde")


async def test_reads_do_not_wait_for_writes(database):
    await database.pages("t").put(INBOX, "key", b"value")

    async with writer_stalled(database), asyncio.timeout(30):
        assert await database.pages("t").read(INBOX) == {"key": b"value"}
