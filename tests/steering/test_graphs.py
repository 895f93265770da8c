import asyncio
import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel

from tests.steering.rig import (
    PATIENCE,
    Hold,
    assert_each_extends_the_last,
    heard,
    repeat,
    results,
    team_of,
)
from victor import Member, TeamError
from victor.testing import ScriptedModel, call


def agent_of(model, *tools):
    return team_of(Member("a", agent=create_agent(model, tools)), formation="pipeline")


async def test_an_agent_keeps_a_message_in_its_state_for_later_calls_and_turns(rig):
    hold, model = Hold(), ScriptedModel(call("work"), call("work"), repeat, repeat)
    team = agent_of(model, hold.work)
    async with rig.running(team, {"messages": [("user", "Measure it.")]}) as run:
        await hold.reached.wait()
        await rig.send("metres", interrupt=True)
        await rig.until("message_sent")
        hold.released.set()
        await run
    await rig.invoke(team, {"messages": [("user", "And the door?")]})

    assert hold.ends == 2
    assert [heard(request.messages) for request in model.calls] == [[], *[["metres"]] * 3]
    assert_each_extends_the_last(model)


@pytest.mark.parametrize("interrupt", [False, True])
async def test_an_agent_that_is_answering_hears_it_too(rig, interrupt):
    model = ScriptedModel((hold := Hold()).before("feet"), repeat)
    async with rig.running(agent_of(model)) as run:
        await hold.reached.wait()
        await rig.send("metres", interrupt=interrupt)
        if not interrupt:
            hold.released.set()
        assert (await run)["result"] == "heard metres"

    assert len(await rig.events("turn_error")) == interrupt


async def test_a_blocking_call_that_was_cut_short_ends_unheard(rig):
    @wrap_model_call
    def blocking(request, handler):
        try:
            return handler(request)
        finally:
            ended.set()

    def slow(messages):
        reached.set()
        released.wait(PATIENCE)
        return "feet"

    def quick(messages):
        released.set()
        ended.wait(PATIENCE)
        return repeat(messages)

    reached, released, ended = (threading.Event() for _ in range(3))
    agent = create_agent(ScriptedModel(slow, quick), middleware=[blocking])
    async with rig.running(team_of(Member("a", agent=agent))) as run:
        await asyncio.to_thread(reached.wait, PATIENCE)
        await rig.send("metres", interrupt=True)
        assert results(await run) == {"a": "heard metres"}


async def test_a_stopped_agent_goes_on_from_its_checkpoint(rig):
    tool, hold = Hold(), Hold()
    tool.released.set()
    team = agent_of(ScriptedModel(call("work"), hold.before("wrong"), repeat), tool.work)
    async with rig.running(team) as run:
        await hold.reached.wait()
        await rig.stop("a")
        with pytest.raises(TeamError, match="a person stopped it"):
            await run
    await rig.send("metres")

    assert (await rig.invoke(team, None))["result"] == "heard metres"
    assert tool.ends == 1


class Added(TypedDict):
    messages: Annotated[list, operator.add]


class Replaced(TypedDict):
    messages: list


class Model(BaseModel):
    messages: Annotated[list, operator.add]


@pytest.mark.parametrize("state", [MessagesState, Added, Replaced, Model])
async def test_any_state_with_messages_gets_it_once(rig, state):
    async def work(_):
        await hold.work()

    async def say(now):
        return {
            "messages": [AIMessage(repeat(now.messages if state is Model else now["messages"]))]
        }

    hold, builder = Hold(), StateGraph(state)
    builder.add_sequence([work, ("route", lambda _: {}), say]).add_edge(START, "work")
    async with rig.running(team_of(Member("a", agent=builder.compile()))) as run:
        await hold.reached.wait()
        await rig.send("metres")
        hold.released.set()
        assert results(await run) == {"a": "heard metres"}


async def test_a_graph_of_ones_own_is_not_run_again_for_a_late_message(rig):
    async def work(state):
        return {"messages": [AIMessage(await hold.work())]}

    hold, builder = Hold(), StateGraph(MessagesState).add_node(work).add_edge(START, "work")
    async with rig.running(team_of(Member("a", agent=builder.compile()))) as run:
        await hold.reached.wait()
        await rig.send("metres")
        hold.released.set()
        assert results(await run) == {"a": "worked"}

    assert (hold.ends, await rig.fates()) == (1, [("undelivered",)])


async def test_a_later_turn_has_the_message_that_a_failed_model_call_was_given(rig):
    hold, model = Hold(), ScriptedModel(call("work"), ValueError("It is down."), repeat)
    team = agent_of(model, hold.work)
    async with rig.running(team, {"messages": [("user", "Measure it.")]}) as run:
        await hold.reached.wait()
        await rig.send("metres")
        hold.released.set()
        with pytest.raises(TeamError):
            await run
    assert await rig.fates() == [("delivered", "a")]

    output = await rig.invoke(team, {"messages": [("user", "And the door?")]})
    assert output["result"] == "heard metres"
