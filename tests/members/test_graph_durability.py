"""A graph member on every saver, through crashes and takeovers. Every model here is scripted."""

import asyncio
import itertools
import signal
import subprocess
import sys
from contextlib import nullcontext
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import MessagesState
from langgraph.types import interrupt
from pydantic import BaseModel

from tests.members.graph_rig import CONFIG, TASK, Rig, last_result
from victor import (
    Limits,
    Member,
    RunBusyError,
    SqliteCheckpointer,
    StoreError,
    TeamError,
    UnifiedTeamCoordinator,
    answer,
    approve,
    requests,
    respond,
)
from victor.journal.journal import Journal
from victor.journal.pages import open_pages
from victor.runs.forks import steps_of
from victor.testing import ScriptedModel, call

STEPS = call("look"), call("send", to="a"), lambda messages: f"{len(messages)} messages"


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


def reviewed(rig, mode="batched"):
    middleware = [HumanInTheLoopMiddleware({"send": True}, interrupt_mode=mode)]
    return create_agent(rig.model(*STEPS), [rig.look, rig.send], middleware=middleware)


def pair(graph, saver):
    members = [Member("one", agent=graph), Member("two", agent=graph)]
    return UnifiedTeamCoordinator("parallel", members, checkpointer=saver)


def assert_both_ran_once(rig, done):
    assert done["result"].count("5 messages") == 2
    assert (sorted(rig.effects), rig.model_calls) == (["a", "a", "look", "look"], 6)


@pytest.mark.parametrize("kind", ["memory", "own", "sqlite", "postgres"])
def test_two_members_resume_on_a_saver_that_is_called_synchronously(rig, kind, request):
    memory, graph = InMemorySaver(), reviewed(rig)
    connect = {
        "memory": lambda: nullcontext(memory),
        "own": lambda: SqliteCheckpointer(rig.path),
        "sqlite": lambda: SqliteSaver.from_conn_string(str(rig.path)),
        "postgres": lambda: PostgresSaver.from_conn_string(
            request.getfixturevalue("fresh_postgres_url")
        ),
    }[kind]
    with connect() as saver:
        if kind == "postgres":
            saver.setup()
        paused = pair(graph, saver).invoke(TASK, CONFIG)
        if kind in ("own", "postgres"):
            saver.prune(["thread"])
    with connect() as saver:
        done = pair(graph, saver).invoke(answer(paused, *map(approve, requests(paused))), CONFIG)
    assert_both_ran_once(rig, done)


@pytest.mark.parametrize("kind", [AsyncSqliteSaver, AsyncPostgresSaver])
async def test_two_members_resume_on_an_async_saver(rig, kind, fresh_postgres_url):
    place, graph = str(rig.path) if kind is AsyncSqliteSaver else fresh_postgres_url, reviewed(rig)
    async with kind.from_conn_string(place) as saver:
        await saver.setup()
        paused = await pair(graph, saver).ainvoke(TASK, CONFIG)
    async with kind.from_conn_string(place) as saver:
        resume = answer(paused, *map(approve, requests(paused)))
        assert_both_ran_once(rig, await pair(graph, saver).ainvoke(resume, CONFIG))


class Order(BaseModel):
    item: str


class Shop(TypedDict):
    task: str
    order: Order
    result: str


def test_a_type_of_the_graphs_state_is_read_back_in_strict_mode(rig):
    def confirm(state):
        return {"result": interrupt("How many?") + state["order"].item}

    graph = Rig.chain(Shop, lambda _: {"order": Order(item=" teas")}, confirm)
    with SqliteSaver.from_conn_string(str(rig.path)) as saver:
        team = UnifiedTeamCoordinator("pipeline", [Member("shop", agent=graph)], checkpointer=saver)
        paused = team.invoke(TASK, CONFIG)
        done = team.invoke(answer(paused, respond(*requests(paused), "2")), CONFIG)
    assert done["result"] == "2 teas"


class Dying(InMemorySaver):
    """Loses every write after the first `left`."""

    def __init__(self, left):
        super().__init__()
        self.life = {"left": left}

    def _spend(self):
        self.life["left"] -= 1
        if self.life["left"] < 0:
            raise StoreError("The power is off.")

    def put(self, *args):
        self._spend()
        return super().put(*args)

    def put_writes(self, *args, **kwargs):
        self._spend()
        return super().put_writes(*args, **kwargs)


@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_a_crash_at_each_write_repeats_no_effect_and_no_recorded_reply(tmp_path, mode):
    for writes in itertools.count():
        rig, saver = Rig(tmp_path), Dying(writes)

        async def approver(request, rig=rig):
            has_run = request["args"].get("to", "look") in rig.effects
            return (
                respond(request, "ran")
                if has_run and request["kind"] != "approval"
                else approve(request)
            )

        member = Member("agent", agent=reviewed(rig, mode))
        team = UnifiedTeamCoordinator("pipeline", [member], approver=approver, checkpointer=saver)
        try:
            await team.ainvoke(TASK, CONFIG)
            break
        except StoreError:
            saver.life["left"] = 10**6
        done = await team.ainvoke(TASK, CONFIG)
        assert (done["result"], rig.effects) == ("5 messages", ["look", "a"]), writes
        stored = b"".join(write[2][1] for page in saver.writes.values() for write in page.values())
        assert rig.model_calls <= 4, writes
        assert stored.count(b'"is":"Replied"') <= 3, writes
    assert writes > 30


async def test_a_replaced_caller_leaves_no_checkpoint_behind(rig):
    began, replaced = asyncio.Event(), asyncio.Event()

    async def first(messages):
        if not began.is_set():
            began.set()
            await replaced.wait()
        return call("send", to="a")

    graph = create_agent(ScriptedModel.by_turn(first, last_result), [rig.send])
    member = Member("agent", agent=graph, policy={"send": "ask"})
    team = UnifiedTeamCoordinator("pipeline", [member], checkpointer=InMemorySaver())
    older = asyncio.create_task(team.ainvoke(TASK, CONFIG))
    await began.wait()
    paused = await team.ainvoke(None, CONFIG)
    replaced.set()
    with pytest.raises(RunBusyError):
        await older
    done = await team.ainvoke(answer(paused, approve(*requests(paused))), CONFIG)
    assert (done["result"], rig.effects) == ("sent", ["a"])


async def test_a_fork_in_the_middle_of_the_member_stops_before_it_repeats_anything(rig):
    saver = InMemorySaver()
    member = Member("agent", agent=create_agent(rig.model(*STEPS), [rig.look, rig.send]))
    graph = UnifiedTeamCoordinator("pipeline", [member]).graph(saver)
    first, second = ({"configurable": {"thread_id": id, "victor_run": id}} for id in "ab")
    await graph.ainvoke(TASK, first)
    source, fork = (Journal(open_pages(saver, id), id) for id in "ab")
    await source.refresh()
    async with fork.entered():
        records = [record for commit in source.commits for record in commit.records]
        for record in records[: steps_of(source)[1].records]:
            fork.append(record)
        await fork.flush()
    with pytest.raises(TeamError, match="a fork cannot begin in the middle"):
        await graph.ainvoke(TASK, second)
    assert rig.effects == ["look", "a"]
    assert (await graph.ainvoke(None, second))["result"] == "5 messages"


KILLED = """
import os, signal, sys
from pathlib import Path
from langchain.agents import create_agent
from tests.members.graph_rig import CONFIG, TASK, Rig
from victor import Member, SqliteCheckpointer, UnifiedTeamCoordinator
from victor.testing import call

def send(to: str) -> str:
    "Send."
    print(*rig.effects, to, rig.model_calls, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

rig = Rig(Path(sys.argv[1]))
graph = create_agent(rig.model(call("look"), call("send", to="a")), [rig.look, send])
team = UnifiedTeamCoordinator("pipeline", [Member("agent", agent=graph)])
team.graph(SqliteCheckpointer(rig.path)).invoke(TASK, CONFIG)
"""


def test_a_process_killed_in_a_tool_leaves_that_one_call_unknown(rig, tmp_path, pytestconfig):
    command = [sys.executable, "-c", KILLED, str(tmp_path)]
    child = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert (child.returncode, child.stdout) == (-signal.SIGKILL, "look a 2\n"), child.stderr
    members = [Member("agent", agent=create_agent(rig.model(*STEPS), [rig.look, rig.send]))]
    paused = asyncio.run(rig.run(members))
    [request] = requests(paused)
    assert (request["kind"], request["args"]) == ("outcome_unknown", {"to": "a"})
    done = asyncio.run(rig.run(members, answer(paused, respond(request, "sent"))))
    assert (done["result"], rig.effects, rig.model_calls) == ("5 messages", [], 1)
    assert done["team_output"]["usage"]["model_calls"] == 3


async def test_a_node_that_a_limit_stopped_does_not_repeat_its_effect_unasked(rig):
    model = rig.model("Done")

    def charge(state):
        rig.effects.append("charged")
        return {"messages": [model.invoke("Word it."), model.invoke("Word it better.")]}

    members = [Member("m", agent=rig.chain(MessagesState, charge))]
    with pytest.raises(TeamError, match="max_model_calls"):
        await rig.run(members, limits=Limits(max_model_calls=1))
    paused = await rig.run(members, None)
    assert rig.effects == ["charged"]
    (request,) = requests(paused)
    assert (request["kind"], request["name"]) == ("outcome_unknown", "step0")
    assert (await rig.run(members, answer(paused, approve(request))))["result"] == "Done"


async def test_a_node_with_a_model_does_not_begin_once_the_limit_is_reached(rig):
    model, effects = rig.model("Done"), rig.effects

    def charge(state):
        rig.effects.append("charged")
        return {"messages": [model.invoke("Word it.")]}

    def log(state):
        effects.append("logged")

    members = [Member("m", agent=rig.chain(MessagesState, charge, log, charge))]
    with pytest.raises(TeamError, match="max_model_calls"):
        await rig.run(members, limits=Limits(max_model_calls=1))
    assert rig.effects == ["charged", "logged"]
    assert (await rig.run(members, None))["result"] == "Done"
    assert rig.effects == ["charged", "logged", "charged"]
