"""A new input to a thread whose run is live is refused, and leaves that run as it was."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from tests.teams.kit import CONFIG, graph_of, says, team_of
from victor import (
    Member,
    PostgresCheckpointer,
    RunBusyError,
    SqliteCheckpointer,
    StoreError,
    TeamState,
    answer,
    approve,
    requests,
)
from victor.runs import Job, Runs
from victor.testing import ScriptedModel, call

FIRST, SECOND = ({"messages": [("user", text)]} for text in ("Mail a.", "Hello?"))


@pytest.fixture(params=["sqlite", "postgres"])
def open_saver(request, tmp_path):
    if request.param == "sqlite":
        return lambda: SqliteCheckpointer(tmp_path / "project.db")
    url = request.getfixturevalue("fresh_postgres_url")
    return lambda: PostgresCheckpointer(url)


class Chat:
    """The first reply waits at a gate, and then asks to send a mail."""

    def __init__(self, mail):
        self.at_work, self.gate = threading.Event(), threading.Event()
        model = ScriptedModel.by_turn(self._first_reply, "Sent.", "Hello.")
        clerk = Member("clerk", model=model, tools=[mail.send_mail], policy={"send_mail": "ask"})
        self.team = team_of(clerk)

    def _first_reply(self, messages):
        self.at_work.set()
        assert self.gate.wait(60)
        return call("send_mail", to="a")

    def graph(self, saver, before=lambda state: {}):
        builder = StateGraph(TeamState).add_sequence([("before", before), ("team", self.team)])
        return builder.add_edge(START, "before").compile(checkpointer=saver)


def texts(output):
    return [message.text for message in output["messages"]]


@pytest.mark.parametrize("durability", ["async", "sync"])
@pytest.mark.parametrize("refused", [FIRST, SECOND], ids=["double click", "next message"])
def test_a_refused_input_does_not_take_the_runs_place(open_saver, mail, refused, durability):
    chat = Chat(mail)
    with open_saver() as saver, open_saver() as elsewhere, ThreadPoolExecutor() as pool:
        app = chat.graph(saver)
        first = pool.submit(app.invoke, FIRST, CONFIG)
        assert chat.at_work.wait(60)
        for graph in (app, chat.graph(elsewhere)):
            with pytest.raises(RunBusyError, match="did not take this input"):
                graph.invoke(refused, CONFIG, durability=durability)
        chat.gate.set()
        paused = first.result()

        done = app.invoke(answer(paused, approve(*requests(paused))), CONFIG)
        assert (texts(done), mail.sent) == (["Mail a.", "Sent."], ["a"])
        assert texts(app.invoke(SECOND, CONFIG))[2:] == ["Hello?", "Hello."]


async def test_it_stays_refused_if_the_run_pauses_before_it_reaches_the_team(open_saver, mail):
    chat = Chat(mail)
    with open_saver() as saver, ThreadPoolExecutor() as pool:
        app = chat.graph(saver)
        first = pool.submit(app.invoke, FIRST, CONFIG)
        assert chat.at_work.wait(60)
        put, was_refused = saver.aput, threading.Event()

        async def watched_put(*arguments):
            try:
                return await put(*arguments)
            except RunBusyError:
                was_refused.set()
                raise

        def outlast_the_run(state):
            assert was_refused.wait(60)
            chat.gate.set()
            first.result()

        saver.aput = watched_put
        with pytest.raises(RunBusyError, match="did not take this input"):
            await chat.graph(saver, outlast_the_run).ainvoke(SECOND, CONFIG)

        paused = first.result()
        done = await app.ainvoke(answer(paused, approve(*requests(paused))), CONFIG)
        assert (texts(done), mail.sent) == (["Mail a.", "Sent."], ["a"])


async def test_a_refused_follow_up_does_no_work(open_saver, monkeypatch):
    tasks, at_work, gate = [], asyncio.Event(), asyncio.Event()

    async def work(task):
        tasks.append(task.split()[-1])
        if tasks[-1] == "slow":
            at_work.set()
            await gate.wait()
        return "Done."

    async def load(job):
        return team_of(Member("worker", agent=work))

    async def drive(job):
        return [action async for action in runs.drive(job)]

    with open_saver() as saver:
        runs = Runs.on(saver)
        monkeypatch.setattr(runs, "load", load)
        await drive(Job.new("team.py:team", "first"))
        first = await runs.find()
        slow, refused = [await runs.follow_up(first, task) for task in ("slow", "refused")]
        live = asyncio.create_task(drive(slow))
        await at_work.wait()
        with pytest.raises(RunBusyError, match="did not take this input"):
            await drive(refused)
        gate.set()
        await live
        assert tasks == ["first", "slow"]
        assert {run.id for run in await runs.list()} == {first.id, slow.id}

        await drive(refused)
        assert tasks == ["first", "slow", "refused"]


async def test_a_subgraph_with_its_own_memory_does_not_keep_a_refused_input(open_saver, mail):
    chat = Chat(mail)
    with open_saver() as saver, ThreadPoolExecutor() as pool:
        app = graph_of(chat.graph(True), saver, TeamState)
        first = pool.submit(app.invoke, FIRST, CONFIG)
        assert chat.at_work.wait(60)
        put, subgraph_has_tried = saver.aput, asyncio.Event()

        async def put_the_subgraphs_first(config, *arguments):
            if not config["configurable"]["checkpoint_ns"]:
                await subgraph_has_tried.wait()
            try:
                return await put(config, *arguments)
            finally:
                subgraph_has_tried.set()

        saver.aput = put_the_subgraphs_first
        with pytest.raises(RunBusyError, match="did not take this input"):
            await app.ainvoke(SECOND, CONFIG)
        del saver.aput
        chat.gate.set()

        paused = first.result()
        done = await app.ainvoke(answer(paused, approve(*requests(paused))), CONFIG)
        assert (texts(done), mail.sent) == (["Mail a.", "Sent."], ["a"])


def test_a_subgraph_with_its_own_memory_may_start_beside_a_live_run(open_saver, mail):
    chat = Chat(mail)
    subgraph = graph_of(lambda state: {}, True, TeamState)

    def beside(state):
        assert chat.at_work.wait(60)
        try:
            subgraph.invoke(state)
        finally:
            chat.gate.set()

    builder = StateGraph(TeamState).add_node("team", chat.team).add_node(beside)
    builder.add_edge(START, "team").add_edge(START, "beside")
    with open_saver() as saver:
        assert requests(builder.compile(checkpointer=saver).invoke(FIRST, CONFIG))


def test_a_node_that_blocks_the_write_of_its_checkpoint_fails_and_does_not_hang(monkeypatch):
    monkeypatch.setattr("victor.teams.identity.checkpoints._PATIENCE", 0.02)
    team, has_begun = team_of(says("clerk", "Hello.")), asyncio.Event()

    class Late(InMemorySaver):
        async def aput(self, *arguments):
            await has_begun.wait()
            return await super().aput(*arguments)

    async def blocking(state):
        has_begun.set()
        return team.invoke(state)

    with pytest.raises(StoreError, match="await `ainvoke`"):
        asyncio.run(graph_of(blocking, Late(), TeamState).ainvoke(FIRST, CONFIG))
