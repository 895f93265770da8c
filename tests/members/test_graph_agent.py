"""`create_agent` as a member. Every model here is scripted."""

import asyncio
import threading
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.errors import GraphDrained
from langgraph.prebuilt import ToolNode
from langgraph.runtime import RunControl
from langgraph.types import Command
from pydantic import BaseModel

from tests.members.graph_rig import BOTH, Rig, agent, each_gate, gated, last_result
from victor import (
    ConfigurationError,
    Limits,
    Member,
    Price,
    Reflection,
    TeamChangedError,
    TeamError,
    UnifiedTeamCoordinator,
    answer,
    approve,
    idempotent,
    requests,
)
from victor.testing import ScriptedModel, call


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@each_gate
@pytest.mark.parametrize("repeatable", [False, True])
async def test_a_cancelled_call_runs_again_only_if_idempotent_or_approved(rig, gate, repeatable):
    keys, began = [], asyncio.Event()

    async def send(to: str, config: RunnableConfig) -> str:
        """Send."""
        keys.append(config["configurable"]["idempotency_key"])
        began.set()
        await asyncio.sleep(0 if keys[1:] else 600)
        return "sent"

    rig.send = idempotent(send) if repeatable else send
    member = gated(rig, gate, call("send", to="a"), last_result)
    paused = await rig.run([member])
    running = asyncio.create_task(rig.run([member], answer(paused, approve(*requests(paused)))))
    await began.wait()
    running.cancel()
    await asyncio.wait([running])
    state = await rig.run([member], None)
    if not repeatable:
        [request] = requests(state)
        assert (request["kind"], len(keys)) == ("outcome_unknown", 1)
        state = await rig.run([member], answer(state, approve(request)))
    assert (state["result"], keys, rig.model_calls) == ("sent", [keys[0]] * 2, 2)


async def test_a_time_out_fails_a_slow_model_and_leaves_a_slow_tool_unknown(rig):
    async def hang(messages=None) -> str:
        """Hang."""
        await asyncio.sleep(600)

    with pytest.raises(TeamError, match="time-out"):
        await rig.run([agent(rig, hang, timeout=0.05)])
    member = agent(rig, call("hang"), tools=[hang], timeout=2)
    [request] = requests(await rig.run([member], {"task": "Another"}))
    assert (request["kind"], request["name"]) == ("outcome_unknown", "hang")


async def test_a_drain_stops_after_the_call_under_way(rig):
    control = RunControl()

    def stop() -> str:
        """Drain."""
        rig.effects.append("stop")
        control.request_drain()
        return "ok"

    member = agent(rig, call("stop"), "Done", tools=[stop])
    with pytest.raises(GraphDrained):
        await rig.run([member], control=control)
    assert rig.model_calls == 1
    done = await rig.run([member], None)
    assert (done["result"], rig.effects, rig.model_calls) == ("Done", ["stop"], 2)


@pytest.mark.parametrize(("limit", "spent"), [("max_model_calls", 2), ("max_tool_calls", 3)])
async def test_a_limit_holds_inside_the_graph_until_it_is_raised(rig, limit, spent):
    member = agent(rig, *[call("look")] * 3, "Done", price=Price(input=1e6, output=0))
    for input in ({"task": "Go"}, None):
        with pytest.raises(TeamError, match=limit):
            await rig.run([member], input, limits=Limits(**{limit: 2}))
        assert (rig.model_calls, len(rig.effects)) == (spent, 2)
    usage = (await rig.run([member], None))["team_output"]["usage"]
    assert (usage["model_calls"], usage["tool_calls"], rig.model_calls) == (4, 3, 4)
    assert usage["cost"] == usage["input_tokens"] > 0


async def test_a_raising_tool_fails_the_graph_and_only_it_runs_on_the_retry(rig):
    failed = threading.Event()

    def flaky() -> str:
        """Fail once."""
        if not failed.is_set():
            failed.set()
            raise OSError("No route")
        return "ok"

    def slow() -> str:
        """Outlast the other."""
        failed.wait(30)
        rig.effects.append("slow")
        return "ok"

    member = agent(rig, [call("slow"), call("flaky")], "Done", tools=[flaky, slow])
    with pytest.raises(TeamError, match="No route"):
        await rig.run([member])
    done = await rig.run([member], None)
    assert (done["result"], rig.effects, rig.model_calls) == ("Done", ["slow"], 2)


async def test_the_graphs_own_retry_sees_the_tools_error(rig):
    errors = [OSError("No route")]

    def flaky() -> str:
        """Fail once."""
        if errors:
            raise errors.pop()
        return "ok"

    middleware = [ToolRetryMiddleware(retry_on=(OSError,), initial_delay=0, jitter=False)]
    member = agent(rig, call("flaky"), last_result, tools=[flaky], middleware=middleware)
    done = await rig.run([member])
    assert (done["result"], done["team_output"]["usage"]["tool_calls"]) == ("ok", 2)


async def test_a_transient_model_failure_is_tried_once_more(rig, monkeypatch):
    monkeypatch.setattr("victor.runtime.retries._FIRST_DELAY", 0)
    model = ScriptedModel(TimeoutError(), call("look"), TimeoutError(), TimeoutError(), "Done")
    member = Member("agent", agent=create_agent(model, [rig.look]))
    with pytest.raises(TeamError, match="TimeoutError"):
        await rig.run([member])
    done = await rig.run([member], None)
    assert (rig.effects, done["team_output"]["usage"]["model_calls"]) == (["look"], 5)


async def test_bad_calls_reach_the_model_as_errors(rig):
    calls = [call("send", to=1), call("sned"), call("look")]
    member = agent(rig, calls, lambda m: " ".join(r.status for r in m[2:]), policy={"look": "deny"})
    assert ((await rig.run([member]))["result"], rig.effects) == ("error error error", [])


async def test_commands_and_artifacts_outlive_a_pause_in_their_node(rig):
    def rename(id: Annotated[str, InjectedToolCallId]) -> Command:
        """Write to the state."""
        rig.effects.append("rename")
        return Command(update={"messages": [ToolMessage("renamed", tool_call_id=id)]})

    @tool(response_format="content_and_artifact")
    def draw():
        """Draw."""
        rig.effects.append("draw")
        return "drawn", {"width": 3}

    def report(messages):
        return str([(m.text, m.artifact) for m in messages[2:4]])

    model = rig.model([call("rename"), call("draw"), call("send", to="a")], report)
    graph = rig.loop(model, ToolNode([rename, draw, rig.send]))
    member = Member("agent", agent=graph, policy={"send": "ask"})
    paused = await rig.run([member])
    done = await rig.run([member], answer(paused, approve(*requests(paused))))
    assert done["result"] == "[('renamed', None), ('drawn', {'width': 3})]"
    assert sorted(rig.effects) == ["a", "draw", "rename"]


async def test_a_policy_typo_and_a_removed_gated_tool_are_refused(rig):
    with pytest.raises(ConfigurationError, match="Did you mean 'send'"):
        agent(rig, policy={"sedn": "ask"})
    await rig.run([gated(rig, "policy", BOTH)])
    with pytest.raises(TeamChangedError, match="no longer has the tool 'send'"):
        await rig.run([Member("agent", agent=create_agent(rig.model(), [rig.look]))], None)


class City(BaseModel):
    name: str


@pytest.mark.parametrize(
    "bad", ["Paris!", "", AIMessage("{}", response_metadata={"finish_reason": "length"})]
)
async def test_an_unusable_answer_is_asked_for_again_a_bounded_number_of_times(rig, bad):
    member = agent(rig, bad, bad, bad, {"name": "Paris"}, output=City)
    with pytest.raises(TeamError, match="no usable answer"):
        await rig.run([member])
    assert rig.model_calls == 3
    assert (await rig.run([member], None))["result"] == '{"name":"Paris"}'


async def test_a_structured_response_is_the_answer(rig):
    graph = create_agent(rig.model(call("City", name="Paris")), response_format=ToolStrategy(City))
    assert (await rig.run([Member("agent", agent=graph)]))["result"] == '{"name":"Paris"}'


async def test_a_generator_remembers_and_a_finished_draft_replays_at_no_cost(rig):
    model = ScriptedModel("First", "Second")
    verdicts = [{"accepted": False, "feedback": "Shorter."}, {"accepted": True}]
    critic = ScriptedModel(verdicts[0], call("send", to="a"), verdicts[1])
    members = [
        Member("writer", agent=create_agent(model)),
        Member("critic", agent=create_agent(critic, [rig.send]), policy={"send": "ask"}),
    ]
    input = {"messages": [HumanMessage("Hello"), AIMessage("Hi"), HumanMessage("Write")]}
    paused = await rig.run(members, input, formation=Reflection())
    done = await rig.run(
        members, answer(paused, approve(*requests(paused))), formation=Reflection()
    )
    *texts, redraft = (message.text for message in model.calls[1].messages)
    texts = [text.split("\n\n")[-1] for text in texts]
    assert (done["result"], texts) == ("Second", ["Hello", "Hi", "Write", "First"])
    assert "Shorter." in redraft
    assert "First" in critic.calls[0].messages[-1].text


async def test_events_tokens_and_the_message_stream(rig):
    team = UnifiedTeamCoordinator("pipeline", [agent(rig, call("look"), "All done")])
    modes = ["custom", "messages"]
    parts = [p async for p in team.astream({"task": "Go"}, stream_mode=modes, subgraphs=True)]
    events = [e for _, mode, e in parts if mode == "custom" and e.member]
    assert [event.kind for event in events] == [
        *("member_start", "turn_start", "turn_end", "tool_start", "tool_end"),
        *("turn_start", "token", "token", "turn_end", "member_completed"),
    ]
    assert events[-1].text == "All done"
    said = [e for _, mode, e in parts if mode == "messages" and "victor_member" in e[1]]
    assert "".join(m.text for m, _ in said if m.type != "tool") == "All done"


async def test_bytes_stored_grow_with_the_turns_and_not_with_their_square(tmp_path):
    async def stored(turns):
        rig = Rig(tmp_path / str(turns))
        rig.look = tool("look", description="Look.")(lambda: "x" * 5000)
        await rig.run([agent(rig, *[call("look")] * turns, "Done", max_repeats=turns + 1)])
        return rig.bytes_stored()

    assert await stored(20) < 2.2 * await stored(10)
