"""Refusals under a provider's limits, through the real clients. The line's clock is the test's."""

import asyncio
import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware, before_model
from langchain_core.runnables import RunnableLambda
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl

from tests.providers.conftest import CONFIG, TASK
from tests.support.fleet import until
from tests.support.loopback import APIS, KEY, HttpError, Loopback, Reply
from tests.support.stored import contents
from victor import Limits, Member, SqliteCheckpointer, TeamError, UnifiedTeamCoordinator
from victor.calls import pacing
from victor.providers import prices
from victor.streaming.lanes import RunState
from victor.testing import ScriptedModel

KINDS = ("model", "graph", "blocking", "chain", "middleware")
LIMITED = HttpError(429, "Slow down.", retry_after=300)
NO_QUOTA = HttpError(429, "You exceeded your quota.", code="insufficient_quota")


class Clock:
    now = 1000.0


@pytest.fixture
def clock(monkeypatch):
    """Stands still until the test moves it."""
    clock = Clock()
    monkeypatch.setattr(pacing, "clock", lambda: clock.now)
    monkeypatch.setattr(pacing, "_POLL", 0.005)
    return clock


@pytest.fixture
def fast_clock(monkeypatch):
    """Gains ten seconds whenever it is read."""
    monkeypatch.setattr(pacing, "clock", itertools.count(1000, 10).__next__)
    monkeypatch.setattr(pacing, "_POLL", 0)


def member_of(kind, model, id="m", **options):
    @before_model
    async def consult(state, runtime):
        await model.ainvoke("Any advice?")

    if kind == "middleware":
        return Member(id, model=ScriptedModel("Done"), middleware=[consult], **options)
    if kind == "model":
        return Member(id, model=model, **options)
    if kind == "graph":
        return Member(id, agent=create_agent(model), **options)
    if kind == "chain":
        return Member(id, agent=model | (lambda message: message.text), **options)
    return Member(id, agent=RunnableLambda(lambda task: model.invoke(task).text), **options)


def team_of(*members, saver=None, **limits):
    return UnifiedTeamCoordinator("parallel", members, checkpointer=saver, limits=Limits(**limits))


def calls_in(outcome):
    return outcome["usage"]["model_calls"]


@pytest.mark.parametrize("api", APIS)
def test_refusals_use_neither_retries_nor_calls(api, fast_clock):
    with Loopback(HttpError(429), HttpError(429, retry_after=60), "Done") as server:
        member = Member("m", model=server.name(api), model_options=server.options(api))
        done = team_of(member, model_retries=0, max_model_calls=1).invoke(TASK)
    server.assert_done()
    assert calls_in(done["team_output"]) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_member_waits_and_keeps_its_retry(kind, fast_clock):
    steps = HttpError(429), HttpError(529), HttpError(429), HttpError(500), "Done"
    with Loopback(*steps) as server:
        done = team_of(member_of(kind, server.model("anthropic"))).invoke(TASK)
    server.assert_done()
    assert calls_in(done["team_output"]) == 2 + (kind == "middleware")


def test_an_overload_inside_a_stream_is_a_refusal(fast_clock):
    with Loopback(Reply("So far", end="error"), "Done") as server:
        member = Member("m", model=server.model("anthropic", streaming=True))
        assert calls_in(team_of(member, model_retries=0).invoke(TASK)["team_output"]) == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("failure", [HttpError(429), NO_QUOTA], ids=["patience", "quota"])
def test_the_run_stops_and_resumes_with_all_its_calls_left(kind, failure, fast_clock, tmp_path):
    script = [failure]
    with (
        Loopback(always=lambda _: script[-1]) as server,
        SqliteCheckpointer(tmp_path / "runs.db") as saver,
    ):
        needed = 1 + (kind == "middleware")
        member = member_of(kind, server.model("openai", max_retries=2))
        team = team_of(member, saver=saver, max_model_calls=needed)
        cause = "quota is used up" if failure is NO_QUOTA else "outlasts rate_limit_patience"
        with pytest.raises(TeamError, match=cause) as stopped:
            team.invoke(TASK, CONFIG)
        assert (stopped.value.status, calls_in(stopped.value.outcome)) == ("limit_reached", 0)
        assert (len(server.requests) == 1) == (failure is NO_QUOTA)
        script.append("Done")
        assert calls_in(team.invoke(None, CONFIG)["team_output"]) == needed
    assert KEY.encode() not in contents(tmp_path / "runs.db")


@pytest.mark.parametrize("wait", [3600, formatdate(4e9, usegmt=True)], ids=["an hour", "a date"])
def test_a_wait_beyond_the_patience_is_not_begun(wait, fast_clock, tmp_path):
    with (
        Loopback(HttpError(429, retry_after=wait), "Done") as server,
        SqliteCheckpointer(tmp_path / "runs.db") as saver,
    ):
        team = team_of(Member("m", model=server.model("openai")), saver=saver)
        with pytest.raises(TeamError, match="rate_limit_patience"):
            team.invoke(TASK, CONFIG)
        assert "Done" in team.invoke(None, CONFIG)["result"]


@pytest.mark.parametrize("kind", ["model", "graph"])
def test_without_patience_a_fallback_takes_over(kind, clock):
    with Loopback(LIMITED) as server:
        options = {"middleware": [ModelFallbackMiddleware(ScriptedModel("Spare"))]}
        model = server.model("openai")
        member = (
            Member("m", model=model, **options)
            if kind == "model"
            else Member("m", agent=create_agent(model, **options))
        )
        assert "Spare" in team_of(member, rate_limit_patience=0).invoke(TASK)["result"]


def test_a_cool_down_binds_other_runs_and_loops_on_the_same_model_and_key_alone(clock):
    def run(member, waits):
        async def watch():
            async for event in team_of(member).astream(TASK, stream_mode="custom"):
                if event.kind == "turn_wait":
                    waits.set()
            return event.data["status"]

        return asyncio.run(watch())

    with Loopback(LIMITED, always="Done") as server, ThreadPoolExecutor() as threads:
        named = Member("a", model="openai:loopback", model_options=server.options("openai"))
        runs = []
        try:
            for member in named, member_of("graph", server.model("openai")):
                runs.append(threads.submit(run, member, waits := threading.Event()))
                assert waits.wait(30)
            assert len(server.requests) == 1
            for other in server.model("openai", "other"), server.model("openai", api_key="other"):
                assert run(Member("b", model=other), threading.Event()) == "completed"
            assert len(server.requests) == 3
        finally:
            clock.now += 320
        assert [each.result() for each in runs] == ["completed"] * 2


@pytest.mark.parametrize("kind", ["model", "graph", "blocking"])
async def test_the_headers_of_a_success_hold_the_next_call_back(kind, provider, clock):
    told = {"limit": 50, "remaining": 0, "reset": "10m0s"}
    spelling = "x-ratelimit-{}-requests"
    headers = {spelling.format(part): value for part, value in told.items()}
    with Loopback(Reply("First", headers=headers), "Second") as server:
        model = server.model(provider)
        members = [member_of(kind, model, id) for id in "ab"]
        sent = []
        async for event in team_of(*members, max_parallel=1).astream(TASK, stream_mode="custom"):
            if event.kind == "turn_wait":
                sent.append(len(server.requests))
                clock.now += event.data["seconds"] + 1
    server.assert_done()
    assert sent == [1]


@pytest.mark.parametrize("kind", ["model", "graph", "middleware"])
async def test_the_lane_says_what_it_waits_for_and_the_time_out_stands_still(
    kind, clock, monkeypatch
):
    state, loop, said = RunState(), asyncio.get_running_loop(), []
    with Loopback(LIMITED, "Done") as server:
        team = team_of(member_of(kind, server.model("openai"), timeout=100))
        async for event in team.astream(TASK, stream_mode="custom"):
            lane = state.apply(event)
            if event.kind == "turn_wait":
                said.append(lane.waiting)
                monkeypatch.setattr(loop, "time", lambda real=loop.time: real() + 320)
                # A timer that is due now fires after any that fell due in those 320 seconds.
                loop.call_at(loop.time(), setattr, clock, "now", clock.now + 320)
    assert (state.status, state.root.usage.model_calls) == ("completed", 1 + (kind == "middleware"))
    (text,) = said
    assert re.fullmatch(r"waiting for the rate limit of loopback \(3[01]\d s or more\)", text)


@pytest.mark.parametrize("kind", ["model", "graph", "blocking"])
async def test_a_drain_ends_the_wait(kind, clock, tmp_path):
    control = RunControl()

    async def watch(team):
        async for event in team.astream(TASK, CONFIG, stream_mode="custom", control=control):
            if event.kind == "turn_wait":
                control.request_drain()

    with Loopback(LIMITED) as server, SqliteCheckpointer(tmp_path / "runs.db") as saver:
        team = team_of(member_of(kind, server.model("openai")), saver=saver)
        with pytest.raises(GraphDrained):
            await watch(team)
    assert len(server.requests) == 1


@pytest.mark.parametrize("kind", ["model", "graph"])
async def test_a_cancelled_call_leaves_the_line(kind, clock):
    waits = asyncio.Event()

    async def watch(team):
        async for event in team.astream(TASK, stream_mode="custom"):
            if event.kind == "turn_wait":
                waits.set()

    with Loopback(LIMITED, "Done") as server:
        team = team_of(member_of(kind, server.model("openai")))
        run = asyncio.create_task(watch(team))
        await waits.wait()
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
        clock.now += 320
        assert "Done" in (await team.ainvoke(TASK))["result"]


async def test_time_in_a_line_that_moves_does_not_use_up_the_patience(clock):
    call, looks = pacing.PacedCall(ScriptedModel(), patience=10), []
    throttle = call.line.throttle
    throttle.cools_until = clock.now + 1000

    def check(waited):
        looks.append(waited)
        clock.now += 5
        if waited < 50:
            throttle.last_success = clock.now

    await call.take_turn(check)
    assert looks[-1] == 55


async def test_a_full_thread_pool_is_no_deadlock_for_prices_or_slots(clock):
    prices._prices.cache_clear()
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))

    kinds = []

    async def watch(team):
        async for event in team.astream(TASK, stream_mode="custom"):
            kinds.append(event.kind)
            if event.kind == "turn_wait":
                clock.now += 320
        return event.data["status"]

    with Loopback(LIMITED, always="Done") as server:
        members = [member_of("blocking", server.model("openai"), id) for id in "ab"]
        assert await asyncio.wait_for(watch(team_of(*members, max_parallel=1)), 10) == "completed"
    assert kinds[: kinds.index("turn_end")].count("member_start") == 1


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "blocking"])
async def test_a_waiting_member_lends_its_slot_and_takes_it_back(kind, clock):
    async def other(task):
        line = pacing.line_of(model)
        clock.now += 320
        # Its turn comes and it leaves the line, either to wait for the slot or to send.
        await until(lambda: not line.calls)
        return f"Requests so far: {len(server.requests) + line.throttle._in_flight}"

    with Loopback(LIMITED, "Done") as server:
        team = team_of(member_of(kind, model := server.model("openai")), other, max_parallel=1)
        done = await asyncio.wait_for(team.ainvoke(TASK), 30)
    server.assert_done()
    assert "Requests so far: 1" in done["result"]


async def test_only_so_many_members_begin_on_lent_slots(clock, monkeypatch):
    monkeypatch.setattr("victor.runtime.slots.MOST_LENT", 2)
    kinds = []
    with Loopback(LIMITED, always="Done") as server:
        members = [Member(f"m{n}", model=server.model("openai")) for n in range(5)]
        async for event in team_of(*members, max_parallel=1).astream(TASK, stream_mode="custom"):
            kinds.append(event.kind)
            if event.kind == "turn_wait" and kinds.count("turn_wait") == 3:
                assert len(server.requests) == 1
                clock.now += 320
    begun = kinds[: kinds.index("turn_end")].count("member_start")
    assert (event.data["status"], begun, kinds.count("turn_wait")) == ("completed", 3, 3)
