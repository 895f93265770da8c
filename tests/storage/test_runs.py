import asyncio
import random

import msgspec
import pytest

from tests.storage.journals import COMPLETED, STARTED, asked, commit_each, drive, stored
from victor.journal.copies import copy_id
from victor.journal.journal import Journal
from victor.journal.pages import SaverPages, numbered, page_name
from victor.journal.records import Decided, Noted, Replied, RunEnded, RunEntered, Withdrawn
from victor.storage import index, schema
from victor.storage.database import Database

WAITING = RunEnded(status="waiting", waiting=("a",))


def ids(runs):
    return [run.id for run in runs]


@pytest.mark.parametrize(
    ("records", "state", "final"),
    [
        ([], "crashed", False),
        ([COMPLETED], "finished", True),
        ([asked("a"), WAITING], "waiting", False),
        ([asked("a"), WAITING, RunEntered()], "crashed", False),
        ([RunEnded(status="paused")], "paused", False),
        ([RunEnded(status="cancelled")], "cancelled", False),
        ([RunEnded(status="limit_reached")], "failed", False),
        ([RunEnded(status="no_consensus", final=True)], "failed", True),
    ],
)
async def test_states(database, records, state, final):
    await drive(database.pages("t"), "run", STARTED, *records)

    [run] = database.runs.list()

    assert (run.state, run.final) == (state, final)


async def test_a_live_run_is_summarised(database):
    journal = Journal(database.pages("t"), "run")
    async with journal.entered():
        await commit_each(journal, STARTED, asked("a"), asked("b"))

        assert msgspec.structs.asdict(database.runs.list(prefix="r")[0]) == {
            "thread": "t",
            "id": "run",
            "team": "notice",
            "formation": "pipeline",
            "task": STARTED.task,
            "created": journal.commits[0].at,
            "updated": journal.commits[-1].at,
            "waiting": 2,
            "ending": None,
            "final": False,
            "state": "running",
            "tokens": 0,
            "cost": 0,
            "labels": {},
            "due": 0,
        }


async def test_spending_is_counted_and_found_in_a_store_from_before_the_count(
    tmp_path, monkeypatch
):
    priced, unpriced = Replied(step=1, tokens=(7, 3), cost=0.25), Replied(step=2, tokens=(4, 1))
    with monkeypatch.context() as earlier:
        earlier.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:2])
        for name in ("note", "note_entry"):
            earlier.setattr(index, name, lambda *_: None)
        with Database(tmp_path / "runs.db") as database:
            await drive(database.pages("t"), "old", STARTED, priced, priced, COMPLETED)
    with Database(tmp_path / "runs.db") as database:
        await drive(database.pages("t"), "new", STARTED, priced, unpriced, priced)
        spent = {run.id: (run.tokens, run.cost) for run in database.runs.list()}
    assert spent == {"old": (20, 0.5), "new": (25, None)}


async def test_a_long_or_unencodable_task_is_shortened(database):
    await drive(database.pages("t"), "run", msgspec.structs.replace(STARTED, task="\udc80a" * 500))

    assert database.runs.list(prefix="run")[0].task == "?a" * 99 + "?…"


async def test_finding_runs(database):
    await drive(database.pages("t"), "aa1", STARTED, asked("a"), WAITING)
    await drive(database.pages("t"), "aa2", STARTED)
    await drive(database.pages("u"), "b%_", STARTED, COMPLETED)
    runs = database.runs

    assert ids(runs.list()) == ["b%_", "aa2", "aa1"]
    assert ids(runs.list(limit=1)) == ids(runs.list(thread="u")) == ["b%_"]
    assert ids(runs.list(unfinished=True)) == ["aa2", "aa1"]
    assert ids(runs.list(waiting=True)) == ["aa1"]
    assert ids(runs.list(prefix="b%")) == ["b%_"]
    assert runs.list(prefix="%") == []


async def test_the_index_agrees_with_the_journals_own_view(database):
    async def check(seed):
        rng, journal = random.Random(seed), Journal(database.pages("t"), f"{seed}.")
        async with journal.entered():
            journal.append(STARTED)
            for _ in range(30):
                id = rng.choice("abcd")
                ended = RunEnded(
                    status=rng.choice(["waiting", "failed", "completed"]),
                    final=rng.random() < 0.2,
                    waiting=tuple(id for id in journal.view.requests if rng.random() < 0.5),
                )
                settled = rng.choice([Decided(step=id, type="approve"), Withdrawn(step=id)])
                journal.append(
                    rng.choice([asked(id)] * 3 + [settled, ended, RunEntered(), Noted()])
                )
                if rng.random() < 0.5:
                    await journal.flush()
                    run, view = database.runs.list(prefix=journal.run)[0], journal.view
                    assert run.waiting == len(view.requests), seed
                    assert run.ending == (view.ended and view.ended.status), seed

    await asyncio.gather(*map(check, range(10)))


async def test_copying_and_deleting_a_thread_keep_the_index_right(saver):
    runs, journal = saver.database.runs, Journal(saver.pages("t"), "run")
    async with journal.entered():
        await commit_each(journal, STARTED, asked("a"), WAITING)
        saver.copy_thread("t", "copy")
        assert {run.thread: run.state for run in runs.list()} == {"t": "running", "copy": "paused"}

    saver.delete_thread("t")

    runs.refresh()
    assert [(run.thread, run.id, run.waiting) for run in runs.list()] == [
        ("copy", copy_id("copy", "run"), 0)
    ]
    assert await stored(saver.pages("copy"), "run") == [STARTED, asked("a"), WAITING]
    saver.prune(["copy"], strategy="delete")
    assert runs.list() == []


async def test_refresh_takes_in_the_work_of_other_savers(saver):
    await drive(saver.pages("t"), "resumed", STARTED)
    await drive(saver.pages("gone"), "deleted", STARTED)
    await drive(SaverPages(saver, "t"), "resumed", RunEntered(), COMPLETED)
    await drive(SaverPages(saver, "t"), "new", STARTED, asked("a"), WAITING)
    await SaverPages(saver, "t").put(page_name("run", "damaged"), numbered(1, 1), b"{")
    for table in ("checkpoints", "writes"):
        query = f"DELETE FROM {table} WHERE thread_id = 'gone'"
        saver.database.writer.run(lambda c, query=query: c.execute(query).rowcount)

    saver.database.runs.refresh()

    states = {run.id: run.state for run in saver.database.runs.list()}
    assert states == {"resumed": "finished", "new": "waiting"}
