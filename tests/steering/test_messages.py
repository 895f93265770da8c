import asyncio
import json

import pytest
from langchain.agents.middleware import PIIMiddleware, before_model, wrap_model_call
from pydantic import BaseModel

from tests.steering.rig import (
    Hold,
    assert_each_extends_the_last,
    heard,
    repeat,
    results,
    team_of,
    turns,
    worker,
)
from tests.support.loopback import PROVIDERS, Loopback, Reply
from tests.support.meter import Meter
from victor import ConfigurationError, Member, Portfolio, answer, approve, requests
from victor.journal.inbox import Inbox
from victor.runs import TooLateError
from victor.testing import ScriptedModel, call


@before_model
def counting(state, runtime):
    return {"messages": [("user", f"{len(heard(state['messages']))} so far")]}


@wrap_model_call
async def passing(request, handler):
    return await handler(request)


STACKS = pytest.mark.parametrize("middleware", [[], [counting, passing]], ids=["plain", "hooks"])


@STACKS
async def test_a_message_comes_before_the_next_model_call_without_any_poll(
    rig, middleware, monkeypatch
):
    monkeypatch.setattr("victor.runtime.mail._POLL", 1000)
    member = worker("a", hold := Hold(), middleware=middleware)
    async with rig.running(team_of(member)) as run:
        await hold.reached.wait()
        assert (await rig.send("metres")).state == "sent"
        await rig.send("quickly", to="a", interrupt=True)
        hold.released.set()
        output = await run

    assert results(output) == {"a": "heard metres, quickly"}
    assert (hold.ends, len(member.model.calls)) == (1, 2)
    assert await rig.fates() == [("delivered", "a")] * 2
    assert "undelivered" not in output["team_output"]
    assert_each_extends_the_last(member.model)


@STACKS
async def test_an_interrupt_cuts_a_model_call_short(rig, middleware):
    model = ScriptedModel((hold := Hold()).before("wrong"), repeat)
    async with rig.running(team_of(Member("a", model=model, middleware=middleware))) as run:
        await hold.reached.wait()
        await rig.send("metres", interrupt=True)
        assert results(await run) == {"a": "heard metres"}

    assert hold.ends == 0
    assert not middleware or model.calls[-1].messages[-1].text == "1 so far"
    assert_each_extends_the_last(model)


class Length(BaseModel):
    unit: str


@STACKS
@pytest.mark.parametrize("output", [None, Length])
async def test_a_message_during_the_answer_earns_a_turn_that_later_turns_remember(
    rig, middleware, output
):
    def says(unit):
        return call("Length", unit=unit) if output else unit

    model = ScriptedModel((hold := Hold()).before(says("feet")), says("metres"), says("inches"))
    member = Member("a", model=model, output=output, middleware=middleware)
    team = team_of(member, formation="pipeline")
    async with rig.running(team, {"messages": [("user", "Measure it.")]}) as run:
        await hold.reached.wait()
        await rig.send("metres")
        hold.released.set()
        assert "metres" in (await run)["result"]
    await rig.invoke(team, {"messages": [("user", "And the door?")]})

    assert heard(model.calls[-1].messages) == ["metres"]
    assert_each_extends_the_last(model)


async def test_without_an_address_it_reaches_each_at_work_once_and_none_that_starts_later(rig):
    a, b, last = Hold(), Hold(), Hold()
    last.released.set()
    both = team_of(worker("a", a), worker("b", b), name="both")
    team = team_of(both, worker("last", last), formation="pipeline")
    async with rig.running(team) as run:
        await asyncio.gather(a.reached.wait(), b.reached.wait())
        await rig.send("all")
        await rig.send("only b", to="both/b")
        await rig.send("later", to="last")
        a.released.set()
        await rig.until("member_completed")
        b.released.set()
        assert (await run)["result"] == "heard later"

    assert await rig.fates() == [
        ("delivered", "both/a", "both/b"),
        ("delivered", "both/b"),
        ("delivered", "last"),
    ]


@pytest.mark.parametrize("is_nested", [False, True])
async def test_without_an_address_it_is_for_the_supervisor(rig, is_nested):
    orders = call("delegate", assignments=[{"member_id": "a", "task": "Measure."}])
    lead = Member("lead", model=ScriptedModel.always(lambda m: repeat(m) if turns(m) else orders))
    team = team_of(lead, worker("a", hold := Hold()), formation="hierarchical", name="in")
    prefix = "in/" * is_nested
    async with rig.running(team_of(team) if is_nested else team) as run:
        await hold.reached.wait()
        await rig.send("plan")
        await rig.send("detail", to=f"{prefix}a")
        hold.released.set()
        assert (await run)["result"].endswith("heard plan")

    assert await rig.fates() == [("delivered", f"{prefix}lead"), ("delivered", f"{prefix}a")]


async def test_a_waiting_run_shows_a_message_at_once_and_delivers_it_when_it_goes_on(rig):
    (hold := Hold()).released.set()
    team = team_of(worker("a", hold, policy={"work": "ask"}))
    paused = await rig.invoke(team)
    await rig.send("metres")

    followed = [action async for action in rig.runs.follow(await rig.runs.find())]
    assert (followed[-1].kind, followed[-1].text) == ("message_sent", "metres")
    await rig.invoke(team, None)
    output = await rig.invoke(team, answer(paused, *map(approve, requests(paused))))

    assert results(output) == {"a": "heard metres"}
    assert len(await rig.events("message_sent", "message_delivered")) == 2


async def test_a_message_that_nobody_reads_is_reported(rig):
    async def deaf(task):
        return await hold.work()

    hold = Hold()
    async with rig.running(team_of(deaf)) as run:
        await hold.reached.wait()
        sent = await rig.send("metres")
        hold.released.set()
        output = await run

    assert output["team_output"]["undelivered"] == [{"id": sent.id, "text": "metres", "to": ""}]
    assert [action.text for action in await rig.events("message_undelivered")] == ["metres"]
    with pytest.raises(TooLateError, match="Follow it up"):
        await rig.send("feet")
    assert await rig.fates() == [("undelivered",)]


async def test_a_sender_that_loses_the_race_with_the_end_is_told(rig, monkeypatch):
    async def slow_send(inbox, record, send=Inbox.send):
        hold.released.set()
        await run
        await send(inbox, record)

    monkeypatch.setattr(Inbox, "send", slow_send)
    async with rig.running(team_of(worker("a", hold := Hold()))) as run:
        await hold.reached.wait()
        with pytest.raises(TooLateError):
            await rig.send("metres")

    assert await rig.fates() == [("undelivered",)]


async def test_a_run_that_loses_the_race_with_a_sender_reports_it(rig, monkeypatch):
    pages = type(rig.runs.pages("t"))

    async def commit(self, run, commit, data, store=pages.commit):
        if getattr(commit.records[-1], "final", False):
            await rig.send("metres")
        await store(self, run, commit, data)

    monkeypatch.setattr(pages, "commit", commit)
    output = await rig.invoke(team_of(Member("a", model=ScriptedModel("done"))))

    assert [message["text"] for message in output["team_output"]["undelivered"]] == ["metres"]


async def test_a_function_reads_the_same_messages_when_it_runs_again(rig):
    async def reader(task, ctx):
        await ctx.approve("begin")
        first = await ctx.messages("first")
        await ctx.approve("go on")
        return json.dumps([first, await ctx.messages("second")])

    team = team_of(reader)
    output = await rig.invoke(team)
    for text in ("one", "two"):
        await rig.send(text)
        output = await rig.invoke(team, answer(output, *map(approve, requests(output))))

    assert json.loads(results(output)["reader"]) == [["one"], ["two"]]


async def test_a_summary_keeps_a_message_word_for_word(rig):
    async def look(page: int) -> str:
        """Read a page."""
        if page == 0:
            await rig.send("metres")
        return "x" * 250

    def reply(messages):
        if messages[-1].type == "human" and "summar" in messages[-1].text.lower():
            return "Some pages were read."
        return call("look", page=page) if (page := next(pages, None)) is not None else "done"

    pages, model = iter(range(14)), ScriptedModel.always(reply)
    await rig.invoke(team_of(Member("a", model=model, tools=[look], working_tokens=1000)))

    last = model.calls[-1].messages
    assert not heard(last)
    assert "\n".join(message.text for message in last).count("metres") == 1


async def test_a_result_that_a_message_follows_is_not_compacted_before_it_is_read(rig):
    async def look() -> str:
        """Read the page."""
        await rig.send("metres")
        return "It is 12 long. " * 400

    model = ScriptedModel(call("look"), "done")
    await rig.invoke(team_of(Member("a", model=model, tools=[look], working_tokens=1000)))

    *_, result, message = model.calls[-1].messages
    assert (result.text[:14], heard([message])) == ("It is 12 long.", ["metres"])


async def test_middleware_keeps_what_it_redacts_from_the_model_and_the_journal(rig):
    member = worker("a", hold := Hold(), middleware=[PIIMiddleware("email")])
    async with rig.running(team_of(member)) as run:
        await hold.reached.wait()
        await rig.send("ops@example.com")
        hold.released.set()
        assert results(await run) == {"a": "heard [REDACTED_EMAIL]"}

    assert "example.com" not in str((await rig.runs.journal(await rig.runs.find())).records)


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_real_client_sends_it_after_the_results(rig, provider):
    hold = Hold()
    with Loopback(call("work"), call("work"), "done") as server:
        member = Member("a", model=server.model(provider), tools=[hold.work])
        async with rig.running(team_of(member)) as run:
            await hold.reached.wait()
            await rig.send("metres")
            hold.released.set()
            await run

    assert not server.problems
    assert [str(request.body).count("metres") for request in server.requests] == [0, 1, 1]


async def test_each_request_reads_all_of_the_last_from_the_cache(rig):
    async def look(page: int) -> str:
        """Read a page, while a person writes."""
        await rig.send(f"note {page}")
        return "x" * 2000

    def script(request):
        return Reply(calls=[call("look", page=request.turn)]) if request.turn < 3 else Reply("done")

    with Loopback(always=(meter := Meter(script, strict=True))) as server:
        member = Member("a", model=server.model("anthropic"), tools=[look])
        await rig.invoke(team_of(member), {"task": "Read it all. " * 500})

    assert await rig.fates() == [("delivered", "a")] * 3
    assert [bill.read for bill in meter.bills[1:]] == [bill.input for bill in meter.bills[:-1]]


@pytest.mark.parametrize(
    ("text", "to", "error"),
    [(" \n", None, "needs some text"), ("x" * 100_001, None, "100,000"), ("x", "cdoer", "coder")],
    ids=["empty", "long", "unknown"],
)
async def test_bad_messages_are_refused(rig, text, to, error):
    await rig.invoke(team_of(worker("coder", Hold(), policy={"work": "ask"})))
    with pytest.raises(ConfigurationError, match=error):
        await rig.send(text, to=to)
    assert await rig.fates() == []


async def test_a_message_follows_a_hand_off(rig):
    passing = ScriptedModel((hold := Hold()).before(call("hand_off", to="b")))
    members = Member("a", model=passing), Member("b", model=ScriptedModel(repeat))
    async with rig.running(team_of(*members, formation="handoff")) as run:
        await hold.reached.wait()
        await rig.send("metres")
        hold.released.set()
        assert (await run)["result"] == "heard metres"


async def test_a_message_follows_the_conversation_that_is_handed_off(rig):
    hold, passing = Hold(), call("hand_off", to="billing", note="A refund.")
    desk = Member("desk", model=ScriptedModel(hold.before(passing)))
    team = team_of(desk, Member("billing", model=ScriptedModel(repeat)), formation="handoff")
    async with rig.running(team) as run:
        await hold.reached.wait()
        await rig.send("order 7")
        hold.released.set()
        assert (await run)["result"] == "heard order 7"


async def test_a_member_of_a_portfolio_reads_its_message_once(rig):
    def conclude(messages):
        return call("share_finding", claim=repeat(messages), answers=True)

    hold, declaring = Hold(), call("declare_work", question="How long?", method="Measure.")
    team = team_of(
        Member("a", model=ScriptedModel(hold.before(declaring), conclude, "Done.")),
        Member("b", model=ScriptedModel.always("Nothing.")),
        Member("judge", model=ScriptedModel.always({"accepted": True})),
        formation=Portfolio(acceptance="A length.", verifier="judge", decider="judge"),
    )
    async with rig.running(team) as run:
        await hold.reached.wait()
        await rig.send("metres", to="a")
        hold.released.set()
        assert (await run)["result"] == "heard metres"
    assert await rig.fates() == [("delivered", "a")]
