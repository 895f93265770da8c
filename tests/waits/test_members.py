"""Waits as a member's author meets them. Every model here is scripted."""

import asyncio
import gc
from datetime import UTC, datetime, timedelta

import pytest
from langchain.agents import create_agent

from tests.steering.rig import CONFIG, TASK, Hold, results, team_of, worker
from tests.waits.rig import DAY, HOUR, listener, sleeper, waits_of
from victor import (
    AnswerError,
    Ask,
    ConfigurationError,
    DataError,
    Limits,
    Member,
    TeamError,
    WaitTimeout,
    answer,
    approve,
    requests,
)
from victor.runs import TooLateError
from victor.testing import ScriptedModel, call
from victor.tools import sleep, wait_for_event


async def test_a_sleep_keeps_its_first_deadline_and_asks_nobody(rig, clock):
    asked = []
    team = team_of(sleeper(), approver=asked.append, formation="pipeline")
    [wait] = waits_of(paused := await rig.invoke(team))
    assert wait["deadline"] == pytest.approx(clock() + DAY, abs=30)
    assert (requests(paused), await rig.runs.requests(), asked) == ([], [], [])
    with pytest.raises(AnswerError):
        await rig.runs.answer(await rig.runs.find(), wait["id"], {"type": "approve"})

    clock.ahead = DAY - HOUR
    assert waits_of(await rig.invoke(team, None)) == [wait]
    clock.ahead = DAY
    assert (await rig.invoke(team, None))["result"] == "rested"
    told = await rig.events("wait_start", "wait_end", "member_awaiting_approval", "request_closed")
    assert [action.kind for action in told] == ["wait_start", "wait_end"]


@pytest.mark.parametrize("time", [0.02, timedelta(0), datetime(2001, 1, 1, tzinfo=UTC)])
async def test_a_short_sleep_stays_in_its_process_in_blocking_code_too(rig, time):
    team = team_of(Member("a", agent=lambda task, ctx: ctx.sleep("rest", time) or "rested"))
    assert results(await rig.invoke(team)) == {"a": "rested"}
    assert not await rig.events("team_resume")


@pytest.mark.parametrize("time", ["5", None, float("nan"), 1e300, 10**400, datetime(2030, 1, 1)])
async def test_a_time_that_is_none_is_refused_by_name(rig, time):
    with pytest.raises(TeamError, match=r"A wait takes|no time zone"):
        await rig.invoke(team_of(sleeper(time=time)))


async def test_each_signal_goes_to_one_wait_in_order_even_if_it_came_first(rig):
    async def collect(task, ctx):
        await ctx.wait_for("start", "start")
        return [await ctx.wait_for(f"part {n}", "part") for n in range(3)]

    await rig.invoke(team := team_of(Member("a", agent=collect)))
    await rig.signal("part", {"n": 1}, id="first")
    await rig.signal("part", "a repeat", id="first")
    await rig.signal("part")
    await rig.signal("start", id="first")
    assert [wait["event"] for wait in waits_of(await rig.invoke(team, None))] == ["part"]

    await rig.signal("part", "a later repeat", id="first")
    await rig.signal("part", 3)
    assert results(await rig.invoke(team, None)) == {"a": [{"n": 1}, None, 3]}
    await rig.signal("part", id="first")
    with pytest.raises(TooLateError):
        await rig.signal("part")


async def test_one_signal_ends_one_of_two_waits(rig):
    await rig.invoke(team := team_of(listener("a"), listener("b")))
    await rig.signal("paid", 1)
    assert len(waits_of(await rig.invoke(team, None))) == 1
    await rig.signal("paid", 2)
    assert sorted(results(await rig.invoke(team, None)).values()) == [1, 2]


@pytest.mark.parametrize(("sent", "result"), [(0, "first: 5"), (2 * HOUR, "second: 5")])
async def test_a_signal_counts_by_when_it_was_sent(rig, clock, sent, result):
    async def work(task, ctx):
        try:
            return f"first: {await ctx.wait_for('first', 'paid', timeout=HOUR)}"
        except WaitTimeout:
            return f"second: {await ctx.wait_for('second', 'paid')}"

    await rig.invoke(team := team_of(Member("a", agent=work)))
    clock.ahead = sent
    await rig.signal("paid", 5)
    clock.ahead = DAY
    assert results(await rig.invoke(team, None)) == {"a": result}


@pytest.mark.parametrize("first", ["paid", "cancelled", "due"])
async def test_the_earliest_of_raced_waits_wins_however_late_the_resume(rig, clock, caplog, first):
    async def work(task, ctx):
        waits = {name: ctx.wait_for(name, name) for name in ("paid", "cancelled")}
        waits["due"] = ctx.sleep("due", HOUR)
        names = {asyncio.create_task(wait): name for name, wait in waits.items()}
        done, others = await asyncio.wait(names, return_when=asyncio.FIRST_COMPLETED)
        for other in others:
            other.cancel()
        await next(iter(done))
        return [[names[each] for each in done], await ctx.wait_for("next", "paid")]

    await (graph := team_of(Member("a", agent=work)).graph(rig.saver)).ainvoke(TASK, CONFIG)
    if first != "due":
        await rig.signal(first, "early")
    clock.ahead = DAY
    await rig.signal("cancelled", "late")
    await rig.signal("paid", "late")
    assert results(await graph.ainvoke(None, CONFIG)) == {"a": [[first], "late"]}
    gc.collect(1)
    assert "never retrieved" not in caplog.text


async def test_a_member_that_failed_over_a_time_out_waits_afresh_when_resumed(rig, clock):
    await rig.invoke(team := team_of(listener(timeout=HOUR)))
    clock.ahead = DAY
    with pytest.raises(TeamError, match="'paid' did not come in time"):
        await rig.invoke(team, None)
    [wait] = waits_of(await rig.invoke(team, None))
    assert wait["deadline"] > clock()


async def test_a_wait_uses_no_slot_and_no_time_out_and_ends_while_others_work(rig):
    hold = Hold()
    team = team_of(listener(timeout=HOUR), worker("b", hold), limits=Limits(max_parallel=2))
    patient = team_of(
        sleeper("a", 0.4, timeout=0.3), sleeper("b", 0), limits=Limits(max_parallel=1)
    )
    async with rig.running(team) as running:
        await hold.reached.wait()
        await rig.signal("paid", "now")
        await rig.until("member_completed")
        hold.released.set()
        assert results(await running)["listener"] == "now"

    await rig.invoke(patient, {"task": "Rest."})
    assert [action.member for action in await rig.events("member_completed")] == ["b", "a"]


async def test_a_request_is_answered_beside_a_wait_and_a_sleeper_can_be_stopped(rig):
    async def pay(task, ctx):
        return await ctx.approve("pay", {"sum": 5})

    team = team_of(sleeper(), Member("payer", agent=pay), on_failure="return")
    [request] = requests(paused := await rig.invoke(team))
    assert len(waits_of(await rig.invoke(team, answer(paused, approve(request))))) == 1

    await rig.stop("sleeper")
    assert results(await rig.invoke(team, None)) == {"sleeper": None, "payer": {"sum": 5}}
    assert await rig.waits() == []


async def test_without_a_checkpointer_a_sleep_stays_and_an_event_is_refused(clock):
    async def work(task, ctx):
        asyncio.get_running_loop().call_later(0.05, setattr, clock, "ahead", 2 * DAY)
        await ctx.sleep("rest", DAY)
        return "rested"

    assert results(await team_of(Member("a", agent=work)).ainvoke(TASK)) == {"a": "rested"}
    with pytest.raises(TeamError, match="Give the graph a checkpointer"):
        await team_of(listener()).ainvoke(TASK)


@pytest.mark.parametrize(
    ("args", "error"),
    [
        (("",), ConfigurationError),
        (("a\nb",), ConfigurationError),
        (("paid", "x" * 200_000), ConfigurationError),
        (("paid", object()), DataError),
    ],
)
async def test_a_bad_signal_is_refused_and_ends_no_wait(rig, args, error):
    await rig.invoke(team := team_of(listener()))
    with pytest.raises(error):
        await rig.signal(*args)
    assert waits_of(await rig.invoke(team, None))


def calling(kind, *calls, **options):
    def say(messages):
        return " | ".join(m.text for m in messages if m.type == "tool")

    model, tools = ScriptedModel.by_turn(*calls, say), [sleep, wait_for_event]
    given = (
        {"agent": create_agent(model, tools)}
        if kind == "graph"
        else {"model": model, "tools": tools}
    )
    return team_of(Member("a", **given, **options)), model


@pytest.mark.parametrize("kind", ["model", "graph"])
async def test_the_tools_wait_and_no_model_call_is_repeated(rig, clock, kind):
    team, model = calling(
        kind,
        call("sleep", seconds=1e300),
        call("sleep", seconds=HOUR),
        call("wait_for_event", event="paid"),
        call("wait_for_event", event="sent", timeout_seconds=HOUR),
    )
    assert waits_of(await rig.invoke(team))[0]["event"] is None
    clock.ahead = HOUR
    assert waits_of(await rig.invoke(team, None))[0]["event"] == "paid"
    await rig.signal("paid", {"sum": 5})
    assert waits_of(await rig.invoke(team, None))[0]["event"] == "sent"
    clock.ahead = DAY

    refused, slept, paid, late = results(await rig.invoke(team, None))["a"].split(" | ")
    assert "year 9999" in refused
    assert slept.startswith("Slept until")
    assert paid.replace(" ", "") == '{"sum":5}'
    assert late.endswith("the event did not come.")
    assert len(model.calls) == 5


@pytest.mark.parametrize("kind", ["model", "graph"])
async def test_a_policy_can_ask_before_a_wait(rig, clock, kind):
    team, _ = calling(kind, call("sleep", seconds=HOUR), policy={"sleep": "ask"})
    [request] = requests(paused := await rig.invoke(team))
    assert waits_of(await rig.invoke(team, answer(paused, approve(request))))
    clock.ahead = DAY
    assert results(await rig.invoke(team, None))["a"].startswith("Slept until")


async def test_the_tool_does_not_wait_inside_code_that_must_not_run_again(rig):
    async def once(task):
        return await sleep.ainvoke({"seconds": DAY})

    with pytest.raises(TeamError, match="not idempotent"):
        await rig.invoke(team_of(Member("a", agent=once)))


async def test_a_supervisor_waits_with_a_member_of_a_nested_team(rig):
    order = call("delegate", assignments=[{"member_id": "desk", "task": "Collect."}])
    boss = ScriptedModel.by_turn(order, lambda messages: messages[-1].text)
    desk = team_of(listener(), formation="pipeline", name="desk")
    team = team_of(Member("boss", model=boss), desk, formation="hierarchical")
    assert [wait["member"] for wait in waits_of(await rig.invoke(team))] == ["desk/listener"]
    await rig.signal("paid", "Five coins.")
    assert "Five coins." in (await rig.invoke(team, None))["result"]
    assert len(boss.calls) == 2


async def test_the_next_turn_is_told_that_a_wait_was_given_up(rig):
    model = ScriptedModel(call("sleep", seconds=DAY), "As you wish.")
    team = team_of(Member("a", model=model, tools=[sleep]), formation="pipeline")
    for text in ("Remind me tomorrow.", "Never mind."):
        await rig.invoke(team, {"messages": [("user", text)]})
    [told] = [message.text for message in model.calls[-1].messages if message.type == "tool"]
    assert told == "This wait was given up before its time or its event came."


async def test_a_stopped_members_request_and_wait_keep_their_deadlines(rig, clock):
    paid = []

    def pay() -> str:
        """Pay."""
        paid.append(True)
        return "Paid."

    calls = [call("pay"), call("wait_for_event", event="paid", timeout_seconds=HOUR)]
    model = ScriptedModel.by_turn(calls, "Too late.")
    member = Member(
        "a", model=model, tools=[pay, wait_for_event], policy={"pay": Ask(expires=HOUR)}
    )
    team = team_of(member)
    await rig.invoke(team)
    await rig.stop("a")
    with pytest.raises(TeamError, match="stopped"):
        await rig.invoke(team, None)

    clock.ahead = DAY
    assert results(await rig.invoke(team, None)) == {"a": "Too late."}
    payment, wait = (message.text for message in model.calls[-1].messages[-2:])
    assert ("expired" in payment, "did not come" in wait, paid) == (True, True, [])
