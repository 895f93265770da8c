"""One call resumes what is due, as a service's sweeper would make it."""

import asyncio
import operator
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.runtime import get_runtime

from tests.contract.harness import World, counting_writes, failing
from tests.steering.rig import TASK, Hold, team_of
from tests.waits import killed
from tests.waits.rig import DAY, HOUR, listener, sleeper
from victor import (
    Ask,
    ConfigurationError,
    Member,
    PostgresCheckpointer,
    SqliteCheckpointer,
    StoreError,
    TeamState,
    answer,
    approve,
    aresume_due,
    requests,
    resume_due,
)
from victor.runs import Runs
from victor.runs.waking import LEASE
from victor.testing import ScriptedModel, call
from victor.tools import sleep, wait_for_event

LONG = pytest.mark.exhaustive
INDEXED = ["sqlite", pytest.param("postgres", marks=LONG)]
every_store = pytest.mark.parametrize("saver", [*INDEXED, "memory"], indirect=True)


@pytest.fixture
def place(request, tmp_path):
    is_postgres = "postgres" in request.node.name
    return request.getfixturevalue("postgres_url") if is_postgres else str(tmp_path / "runs.db")


@pytest.fixture
def saver(request, place):
    kind = getattr(request, "param", "sqlite")
    if kind == "memory":
        yield InMemorySaver()
        return
    with (PostgresCheckpointer if kind == "postgres" else SqliteCheckpointer)(place) as saver:
        yield saver


class State(TeamState):
    after: Annotated[list, operator.add]


@dataclass
class User:
    name: str
    note: str | None = None


def service(saver, *members, after=lambda state: {"after": ["sent"]}, **options):
    """The team is in a subgraph, and a node follows that."""
    team = team_of(*members, formation="pipeline")
    inner = StateGraph(TeamState).add_node("team", team).add_edge(START, "team").compile()
    builder = StateGraph(State, context_schema=User).add_sequence([("in", inner), ("on", after)])
    return builder.add_edge(START, "in").compile(saver, **options)


def on(thread, **labels):
    return {"configurable": {"thread_id": thread, "victor_labels": labels}}


def outcomes(resumed):
    return {r.run.thread: repr(r.error) if r.error else r.output.get("result") for r in resumed}


async def run_of(saver, thread):
    return (await Runs.on(saver).list(thread=thread))[0]


def pay() -> str:
    """Pay."""
    return f"paid for {get_runtime().context.name}"


def payer(rule="ask"):
    model = ScriptedModel.by_turn(call("pay"), lambda messages: messages[-1].text)
    return Member("payer", model=model, tools=[pay], policy={"pay": rule})


@every_store
async def test_only_what_is_due_signalled_or_answered_goes_on(saver, clock):
    async def work(task, ctx):
        if task == "answered":
            return await ctx.ask("name", "Who?")
        return await (ctx.sleep("rest", HOUR) if task == "due" else ctx.wait_for("pay", "paid"))

    graph, runs = service(saver, Member("a", agent=work)), Runs.on(saver)
    for thread in ("due", "signalled", "answered", "idle", "cancelled"):
        await graph.ainvoke({"task": thread}, on(thread))
    assert await aresume_due(graph) == []

    [waiting] = await runs.requests()
    await runs.answer(waiting.run, waiting.request.id, {"type": "respond", "message": "Me."})
    await runs.signal(await run_of(saver, "signalled"), "paid", "Five.")
    await runs.cancel(await run_of(saver, "cancelled"))
    await runs.signal(await run_of(saver, "cancelled"), "paid")
    assert outcomes(await aresume_due(graph)) == {"answered": "Me.", "signalled": "Five."}

    clock.ahead = DAY
    [resumed] = await asyncio.to_thread(resume_due, graph)
    assert (resumed.run.thread, resumed.output["after"]) == ("due", ["sent"])
    await runs.signal(await run_of(saver, "idle"), "another event")
    assert [len(await aresume_due(graph)) for _ in range(2)] == [1, 0]


@every_store
async def test_a_request_that_has_expired_is_due(saver, clock):
    await (graph := service(saver, payer(Ask(expires=HOUR)))).ainvoke(TASK, on("t"))
    assert await aresume_due(graph) == []
    clock.ahead = DAY
    assert "expired" in outcomes(await aresume_due(graph))["t"]


@every_store
async def test_a_signal_that_comes_as_the_run_leaves_is_not_lost(saver, monkeypatch):
    from victor.teams.driver import _Driver

    async def leave(driver, waiting, pause=_Driver._pause):
        await Runs.on(saver).signal(await run_of(saver, "t"), "paid", "Just then.")
        await pause(driver, waiting)

    monkeypatch.setattr(_Driver, "_pause", leave)
    await (graph := service(saver, listener())).ainvoke(TASK, on("t"))
    assert outcomes(await aresume_due(graph)) == {"t": "Just then."}


async def test_one_failure_stops_no_other_and_other_graphs_are_left_alone(saver, clock):
    graph = service(saver, sleeper())
    for thread in ("a", "b", "c"):
        await graph.ainvoke(TASK, on(thread, shop=thread), context=User(thread))
    await team_of(sleeper(), name="theirs").graph(saver).ainvoke(TASK, on("other"))
    clock.ahead = DAY

    assert await aresume_due(team_of(sleeper(), name="ours").graph(saver)) == []
    known = {"b": None, "c": User("c")}
    found = outcomes(await aresume_due(graph, context=lambda run: known[run.thread]))
    assert (found.pop("a"), found.pop("c")) == ("KeyError('a')", "rested")
    assert "context.name" in found.pop("b")
    assert not found

    async def context(run):
        return {"name": run.labels["shop"]}

    assert outcomes(await aresume_due(graph, context=context, labels={"shop": "b"})) == {
        "b": "rested"
    }


@every_store
async def test_a_slower_caller_neither_repeats_nor_hurries_the_later_nodes(saver, clock):
    graph, slow = service(saver, sleeper(), interrupt_before=["on"]), Hold()
    await graph.ainvoke(TASK, on("t"))
    clock.ahead = DAY

    async def late(run):
        await slow.work()

    slower = asyncio.create_task(aresume_due(graph, context=late))
    await slow.reached.wait()
    together = await asyncio.gather(*(aresume_due(graph) for _ in range(4)))
    slow.released.set()
    assert [outcomes(each) for each in (*together, await slower) if each] == [{"t": "rested"}]
    assert (await graph.aget_state(on("t"))).next == ("on",)


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_thread_that_was_moved_past_its_team_is_not_hurried_on(saver, clock, is_nested):
    steps = [("team", team_of(sleeper())), ("on", lambda state: {"after": ["sent"]})]
    builder = StateGraph(State).add_sequence(steps).add_edge(START, "team")
    graph = builder.compile(None if is_nested else saver, interrupt_before=["on"])
    if is_nested:
        graph = StateGraph(State).add_node("in", graph).add_edge(START, "in").compile(saver)
    await graph.ainvoke(TASK, on("t"))
    state = await graph.aget_state(on("t"), subgraphs=True)
    place = state.tasks[0].state.config if is_nested else on("t")
    await graph.aupdate_state(place, {"result": "By hand."}, as_node="team")
    clock.ahead = DAY
    assert await aresume_due(graph) == []


async def test_a_graph_that_lacks_a_node_of_the_runs_own_does_not_take_it(saver, clock):
    def graph_with(*names):
        steps = [(name, lambda state, name=name: {"after": [name]}) for name in names]
        builder = StateGraph(State).add_sequence([("team", team_of(sleeper())), *steps])
        return builder.add_edge(START, "team").compile(saver)

    for thread in "abc":
        await graph_with("file").ainvoke(TASK, on(thread, name=thread))
    clock.ahead = DAY
    errors = outcomes(await aresume_due(graph_with("publish")))
    assert ["['file'], which this one lacks" in errors[thread] for thread in "abc"] == [True] * 3

    [picked] = await aresume_due(graph_with("renamed"), labels={"name": "a"})
    grown = await aresume_due(graph_with("file", "added"))
    afters = [each.output["after"] for each in (picked, *grown)]
    assert afters == [["renamed"], ["file", "added"], ["file", "added"]]


async def test_a_team_that_runs_alone_is_swept_too(saver, clock):
    await (team := team_of(sleeper(), formation="pipeline", checkpointer=saver)).ainvoke(
        TASK, on("t")
    )
    clock.ahead = DAY
    assert outcomes(await aresume_due(team)) == {"t": "rested"}


async def test_a_run_that_keeps_being_refused_is_tried_ever_less_often(saver, clock):
    await (graph := service(saver, sleeper())).ainvoke(TASK, on("t"), context=User("ops"))
    tries = 0
    for second in range(40):
        clock.ahead = 2 * DAY + second
        tries += len(await aresume_due(graph))
    assert 5 < tries < 12
    clock.ahead += HOUR
    assert outcomes(await aresume_due(graph, context=lambda run: User("ops"))) == {"t": "rested"}


@every_store
@pytest.mark.parametrize("is_sweep", [True, False])
async def test_a_cancelled_sweep_leaves_its_run_due_and_a_cancelled_caller_does_not(
    saver, clock, is_sweep
):
    async def work(task, ctx):
        await ctx.sleep("rest", HOUR)
        await hold.work()
        return "rested"

    graph, hold, config = service(saver, Member("a", agent=work)), Hold(), on(str(is_sweep))
    await graph.ainvoke(TASK, config)
    clock.ahead = DAY
    caller = asyncio.create_task(aresume_due(graph) if is_sweep else graph.ainvoke(None, config))
    await hold.reached.wait()
    caller.cancel()
    await asyncio.wait([caller])
    hold.released.set()
    assert outcomes(await aresume_due(graph)) == ({"True": "rested"} if is_sweep else {})


@pytest.mark.parametrize("saver", INDEXED, indirect=True)
async def test_a_sweep_makes_the_notice_that_a_crash_cut_short(saver):
    def graph_with(on_request):
        return team_of(payer(), name="noticed", on_request=on_request).graph(saver)

    async def on_write(write):
        if crashes:
            raise StoreError("Stopped by the test.")
        return await write()

    crashes = []
    with counting_writes(on_write), pytest.raises(StoreError):
        await graph_with(crashes.append).ainvoke(TASK, on("notice"))
    assert (await run_of(saver, "notice")).state == "crashed"
    heard = []
    [resumed] = await aresume_due(graph_with(heard.append))
    assert [notice["id"] for notice in heard] == [requests(resumed.output)[0]["id"]]
    assert await aresume_due(graph_with(heard.append)) == []


async def test_a_field_that_a_redeploy_took_out_of_the_context_is_not_asked_for(saver):
    @dataclass
    class Shorter:
        name: str

    graph = service(saver, payer())
    paused = await graph.ainvoke(TASK, on("t"), context=User("ops", "A note."))
    resume = answer(paused, approve(*requests(paused)))
    with pytest.raises(ConfigurationError, match=r"lacks context\.note"):
        await graph.ainvoke(resume, on("t"), context=User("ops"))
    output = await graph.ainvoke(resume, on("t"), context=Shorter("ops"))
    assert output["result"] == "paid for ops"


@pytest.mark.parametrize("way", ["inbox", "again", "none"])
async def test_a_resume_without_the_context_leaves_the_approval_good(saver, way):
    graph, runs = service(saver, payer()), Runs.on(saver)
    [request] = requests(paused := await graph.ainvoke(TASK, on("t"), context=User("ops")))
    resume = None if way == "inbox" else answer(paused, approve(request))
    if way == "inbox":
        await runs.answer(await runs.find(), request["id"], approve(request))
    before = await runs.history(await runs.find())

    with pytest.raises(ConfigurationError, match=r"lacks context\.name\. Nothing was spent"):
        await graph.ainvoke(resume, on("t"))
    assert await runs.history(await runs.find()) == before
    output = await graph.ainvoke(resume if way == "again" else None, on("t"), context=User("ops"))
    assert output["result"] == "paid for ops"


@LONG
@pytest.mark.parametrize(
    ("saver", "when"),
    [("sqlite", "asleep"), ("sqlite", "woken"), ("postgres", "woken")],
    indirect=["saver"],
)
async def test_a_killed_process_keeps_its_deadline_and_a_sweep_ends_its_run(
    saver, place, clock, when
):
    graph, runs = killed.graph(saver), Runs.on(saver)
    child = await asyncio.create_subprocess_exec(
        sys.executable, "-m", killed.__name__, place, when, cwd=Path(__file__).parents[2]
    )
    assert await child.wait() == -signal.SIGKILL
    assert (await runs.find()).state == "crashed"

    clock.ahead = 2 * LEASE
    assert outcomes(await aresume_due(graph)) == {"t": "rested"}
    assert [a.kind for a in await runs.history(await runs.find())].count("wait_start") == 1


@LONG
@pytest.mark.parametrize("kind", ["function", "model"])
async def test_a_stop_at_any_write_loses_and_repeats_no_signal(saver, clock, monkeypatch, kind):
    monkeypatch.setattr("victor.runtime.run._POLL_WAITING", 0.01)
    runs = Runs.on(saver)

    async def work(task, ctx):
        first = await ctx.wait_for("first", "part")
        await ctx.sleep("rest", HOUR)
        return await ctx.step(
            "act", world.act, {"what": first + await ctx.wait_for("2", "part")}, idempotent=True
        )

    def joined(messages):
        first, _, second = (message.text for message in messages if message.type == "tool")
        return world.act(first + second)

    async def finish(thread):
        await graph.ainvoke(TASK, on(thread))
        while not (run := await run_of(saver, thread)).final:
            for part in "ab":
                await runs.signal(run, "part", part, id=part)
            clock.ahead += HOUR
            for resumed in await aresume_due(graph):
                if resumed.error:
                    raise resumed.error

    part = call("wait_for_event", event="part")
    model = ScriptedModel.by_turn(part, call("sleep", seconds=HOUR), part, joined)
    given = (
        {"agent": work}
        if kind == "function"
        else {"model": model, "tools": [sleep, wait_for_event]}
    )
    graph = team_of(Member("a", **given), formation="pipeline").graph(saver)
    for stop in range(200):
        world, thread = World(), str(stop)
        try:
            with failing(stop // 2 + 1, after=stop % 2):
                await finish(thread)
            break
        except StoreError:
            await finish(thread)
        history = await runs.history(await run_of(saver, thread))
        assert world.count("effect").keys() == {"ab"}
        assert [a.data["payload"] for a in history if a.kind == "wait_end"] == ["a", None, "b"]
        assert [a.kind for a in history].count("wait_start") == 3
    assert 16 < stop < 199
