"""Unfinished threads as release 0.1.0 stored them. Never make them again to mend a test."""

import asyncio
import lzma
from contextlib import ExitStack

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver

from tests.faults.old_store import STORES, config
from tests.faults.old_threads import ENDS, KINDS
from victor import AnswerError, PostgresCheckpointer, SqliteCheckpointer, answer, approve, requests
from victor.runs import Runs


def unpacked(suffix):
    return lzma.decompress((STORES / f"threads-1.{suffix}.xz").read_bytes())


@pytest.fixture(scope="module")
def copies(request, tmp_path_factory):
    """Opens one copy of a store for each name, in which each test has a thread to itself."""
    opened = {}

    def open_copy(store):
        if store == "sqlite":
            path = tmp_path_factory.mktemp("old") / "store.db"
            path.write_bytes(unpacked("sqlite"))
            return SqliteCheckpointer(path)
        url = stack.enter_context(request.getfixturevalue("postgres").database())
        with psycopg.connect(url) as connection:
            connection.execute(unpacked("sql"))
        return (PostgresCheckpointer if store == "adopted" else PostgresSaver.from_conn_string)(url)

    def copy(store, name):
        if (store, name) not in opened:
            opened[store, name] = stack.enter_context(open_copy(store))
        return opened[store, name]

    with ExitStack() as stack:
        yield copy


class Thread:
    def __init__(self, saver, kind, end):
        self.log, self.id, self.saver = [], f"{kind} {end}", saver
        self.app = KINDS[kind].build(self.log.append).compile(checkpointer=saver)

    def invoke(self, input):
        return self.app.invoke(input, config(self.id))

    def approve_all(self, paused):
        return self.invoke(answer(paused, *map(approve, requests(paused))))

    def runs(self):
        return asyncio.run(Runs.on(self.saver).list(thread=self.id))


CONTINUATIONS = [
    ("sqlite", "waiting", "answer"),
    *(("sqlite", end, way) for end in ENDS for way in ("none", "same input")),
    ("postgres", "waiting", "answer"),
    ("postgres", "failed", "same input"),
    ("postgres", "killed", "none"),
    ("adopted", "waiting", "answer"),
    ("adopted", "killed", "same input"),
]


@pytest.mark.parametrize(("store", "end", "way"), CONTINUATIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_run_continues_and_repeats_nothing(copies, kind, store, end, way):
    thread, orders = Thread(copies(store, way), kind, end), KINDS[kind].orders(1)
    before, paused = thread.runs(), thread.app.get_state(config(thread.id))
    asked = {request["id"] for request in requests(paused)}
    if way != "answer":
        paused = thread.invoke(None if way == "none" else KINDS[kind].input(1))
    assert asked <= {request["id"] for request in requests(paused)}
    done = thread.approve_all(paused)

    rest = ["thinks {} 1"] * (end != "waiting") + ["pays {}", "thinks {} 2"]
    assert sorted(thread.log) == sorted(f"clerk {s.format(o)}" for o in orders for s in rest)
    assert all(f"Paid {order}." in str(done["result"]) for order in orders)
    assert {run.id: run.state for run in thread.runs()} == {run.id: "finished" for run in before}


@pytest.mark.parametrize(
    ("store", "end"), [*(("sqlite", e) for e in ENDS), ("postgres", "waiting")]
)
@pytest.mark.parametrize("kind", KINDS)
def test_another_input_supersedes_the_run(copies, kind, store, end):
    thread, orders = Thread(copies(store, "another input"), kind, end), KINDS[kind].orders(2)
    runs = Runs.on(thread.saver)
    unfinished = [run for run in thread.runs() if run.state != "finished"]
    old_requests = [each for run in unfinished for each in asyncio.run(runs.requests(run))]
    assert len(old_requests) == len(orders) * (end == "waiting")

    done = thread.approve_all(thread.invoke(KINDS[kind].input(2)))

    names = ["biller", "clerk"] if kind == "two-teams" else ["clerk"]
    due = [f"{name} {does} {o}" for name in names for does in ("reserves", "pays") for o in orders]
    assert sorted(what for what in thread.log if "thinks" not in what) == sorted(due)
    assert all(f"Paid {order}." in str(done["result"]) for order in orders)
    assert {asyncio.run(runs.get(run)).state for run in unfinished} == {"superseded"}
    for late in old_requests:
        with pytest.raises(AnswerError, match="superseded"):
            asyncio.run(runs.answer(late.run, late.request.id, {"type": "approve"}))


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_the_chat_keeps_its_messages(copies, store):
    thread = Thread(copies(store, "messages"), "chat", "waiting")
    thread.approve_all(thread.app.get_state(config(thread.id)))
    thread.approve_all(thread.invoke(KINDS["chat"].input(2)))
    messages = thread.app.get_state(config(thread.id)).values["messages"]
    said = [f"{verb} order-{n}a." for n in range(3) for verb in ("Handle", "Paid")]
    assert [message.text for message in messages] == said
