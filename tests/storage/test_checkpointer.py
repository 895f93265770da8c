import asyncio
import gc
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from tests.storage.graphs import CONFIG, Note, asking, counting
from tests.storage.journals import COMPLETED, STARTED, asked, drive, stored
from victor.errors import ConfigurationError, StoreError
from victor.journal.pages import open_pages
from victor.storage.checkpointer import SqliteCheckpointer

STOCK = SqliteSaver.from_conn_string


def delta_state(frequency):
    def extend(log, writes):
        return [*log, *(entry for write in writes for entry in write)]

    class State(TypedDict):
        log: Annotated[list, DeltaChannel(extend, snapshot_frequency=frequency)]

    return State


@pytest.mark.parametrize(
    ("first", "second"), [(STOCK, SqliteCheckpointer), (SqliteCheckpointer, STOCK)]
)
def test_either_saver_resumes_the_others_graph(path, first, second):
    with first(path) as saver:
        assert asking(saver).invoke({"log": []}, CONFIG)["__interrupt__"]
    with second(path) as saver:
        state = asking(saver).invoke(Command(resume="yes"), CONFIG)

    assert state == {"log": ["draft", "yes"], "note": Note("draft")}


def test_a_copy_with_an_allowlist_shares_the_store_and_outlives_the_original(path):
    original = SqliteCheckpointer(path)
    copy = original.with_allowlist([(Note.__module__, "Note")])
    assert copy is not original
    del original
    gc.collect()

    with copy:
        assert counting(copy).invoke({"log": []}, CONFIG)["log"] == ["0"]
    with pytest.raises(StoreError, match="is closed"):
        copy.get_tuple(CONFIG)


def test_a_forgotten_store_ends_its_threads(path):
    before = set(threading.enumerate())
    counting(SqliteCheckpointer(path)).invoke({"log": []}, CONFIG)
    started = [t for t in set(threading.enumerate()) - before if t.name == "victor-store"]
    gc.collect()

    for thread in started:
        thread.join()
    assert not path.with_name("project.db-wal").exists()


def test_one_object_serves_many_threads_and_loops(saver):
    app, together = counting(saver), threading.Barrier(6)

    def use(thread):
        config = {"configurable": {"thread_id": str(thread)}}
        together.wait()
        asyncio.run(app.ainvoke({"log": []}, config))
        app.invoke({"log": []}, config)
        return asyncio.run(app.ainvoke({"log": []}, config))["log"]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(use, range(6))) == [["0", "1", "2"]] * 6


def test_async_methods_work_while_the_default_executor_is_full(saver):
    counting(saver).invoke({"log": []}, CONFIG)

    async def use():
        loop, release = asyncio.get_running_loop(), threading.Event()
        loop.set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, release.wait)
        try:
            async with asyncio.timeout(30):
                await drive(saver.pages("t"), "run", STARTED)
                await saver.aprune(["t"])
                return [saved async for saved in saver.alist(CONFIG)]
        finally:
            release.set()

    assert asyncio.run(use())


def test_history_can_be_changed_while_it_is_read(saver):
    counting(saver).invoke({"log": []}, CONFIG)
    history = saver.list(CONFIG)
    assert next(history).metadata["step"] == 1

    saver.delete_thread("t")

    assert list(history) == []


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("frequency", [1, 3, 1000])
async def test_prune_keeps_what_a_delta_channel_needs(saver, frequency, durability):
    app, expected = counting(saver, delta_state(frequency)), []
    for turn in range(7):
        await app.ainvoke({"log": ["in"]}, CONFIG, durability=durability)
        expected += ["in", str(len(expected) + 1)]
        if turn == 4:
            await app.aupdate_state(CONFIG, {"log": ["edit"]})
            expected.append("edit")
        await saver.aprune(["t"])

        assert (await app.aget_state(CONFIG)).values["log"] == expected
    assert app.get_state(CONFIG).values["log"] == expected
    if frequency < 1000:
        assert len(list(saver.list(CONFIG))) <= 5


async def test_prune_keeps_journals_and_every_checkpoint_of_a_victor_namespace(saver):
    counting(saver).invoke({"log": []}, CONFIG)
    await drive(saver.pages("t"), "run", STARTED, asked("a"))
    member = {"configurable": {"thread_id": "t", "checkpoint_ns": "victor.member.a"}}
    root = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    for saved in saver.list(root):
        saver.put(member, saved.checkpoint, saved.metadata, {})

    saver.prune(["t"])

    assert (len(list(saver.list(root))), len(list(saver.list(member)))) == (1, 3)
    assert await stored(saver.pages("t"), "run") == [STARTED, asked("a")]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda saver: saver.prune(["t"], strategy="all"), "Choose 'keep_latest' or 'delete'"),
        (lambda saver: saver.prune("t", strategy="delete"), "list of ids"),
        (lambda saver: saver.delete_for_runs("run"), "list of ids"),
        (lambda saver: saver.copy_thread("other", "t"), "exists already"),
    ],
)
def test_misuse_is_refused_and_loses_nothing(saver, misuse, message):
    counting(saver).invoke({"log": []}, CONFIG)
    before = list(saver.list(None))

    with pytest.raises(ConfigurationError, match=message):
        misuse(saver)

    assert list(saver.list(None)) == before


async def test_an_encrypting_serializer_covers_the_journal(path):
    class Reversing:
        def encrypt(self, plaintext):
            return "reversed", plaintext[::-1]

        def decrypt(self, name, ciphertext):
            return ciphertext[::-1]

    with SqliteCheckpointer(path, serde=EncryptedSerializer(Reversing())) as saver:
        await drive(open_pages(saver, "t"), "run", STARTED, COMPLETED)
        assert await stored(open_pages(saver, "t"), "run") == [STARTED, COMPLETED]

    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT DISTINCT type FROM writes").fetchall() == [
            ("bytes+reversed",)
        ]
