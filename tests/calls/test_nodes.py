"""A graph member's nodes, through retries, crashes and redeployments. Every model is scripted."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware, ToolRetryMiddleware
from langchain_core.tools import tool
from langgraph.graph import MessagesState
from langgraph.types import interrupt

from tests.calls.ways import as_a_tool, calls, graph_of
from tests.members.graph_rig import Rig, agent, gated, last_result
from victor import Member, TeamChangedError, answer, approve, idempotent, reject, requests, respond
from victor.testing import ScriptedModel, call


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.mark.parametrize("blocking", [True, False])
async def test_a_model_call_is_retried_without_its_node(rig, blocking, monkeypatch):
    monkeypatch.setattr("victor.runtime.retries._FIRST_DELAY", 0)
    model = ScriptedModel(ConnectionResetError(), "Said")

    def node(state):
        rig.effects.append("POST")
        return {"result": model.invoke("Go").text}

    async def anode(state):
        rig.effects.append("POST")
        return {"result": (await model.ainvoke("Go")).text}

    done = await rig.run([Member("m", agent=graph_of(node if blocking else anode))])
    assert (done["result"], rig.effects) == ("Said", ["POST"])
    assert done["team_output"]["usage"]["model_calls"] == 2


async def cut_off(rig, build):
    """Cancel a member in the work that `build` is given, and resume it."""
    began = asyncio.Event()

    async def work(_):
        rig.effects.append("POST")
        if not began.is_set():
            began.set()
            await asyncio.Event().wait()
        return {"result": "Posted"}

    members = [Member("m", agent=build(work))]
    running = asyncio.create_task(rig.run(members))
    await began.wait()
    running.cancel()
    await asyncio.wait([running])
    return members, await rig.run(members, None)


@pytest.mark.parametrize(("decide", "posts"), [(approve, 2), (reject, 1)])
async def test_an_interrupted_node_is_an_unknown_outcome(rig, decide, posts):
    members, state = await cut_off(rig, lambda work: graph_of(work, "post"))
    [request] = requests(state)
    assert (request["kind"], request["name"], rig.effects) == ("outcome_unknown", "post", ["POST"])
    done = await rig.run(members, answer(state, decide(request)))
    assert (done["team_output"]["status"], len(rig.effects)) == ("completed", posts)


@pytest.mark.parametrize(
    "build",
    [
        lambda work: graph_of(idempotent(work)),
        lambda work: create_agent(ScriptedModel.always(work), middleware=[PIIMiddleware("email")]),
    ],
    ids=["declared", "stock"],
)
async def test_a_node_without_effects_runs_again_unasked(rig, build):
    assert "Posted" in (await cut_off(rig, build))[1]["result"]


def in_a_node(graph):
    async def node(state):
        return {"result": (await graph.ainvoke({"messages": ["Go"]}))["messages"][-1].text}

    return graph_of(node)


def in_a_tool(graph):
    retry = ToolRetryMiddleware(initial_delay=0)
    return create_agent(calls("consult"), [as_a_tool(graph)], middleware=[retry])


PLACES = {
    "itself": lambda graph: graph,
    "subgraph": lambda graph: Rig.chain(MessagesState, graph),
    "in a node": in_a_node,
    "two tools deep": lambda graph: in_a_tool(in_a_tool(graph)),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("mode", "redeployed", "decide"),
    [
        ("batched", [], approve),
        ("batched", [HumanInTheLoopMiddleware({"look": True})], reject),
        ("per_call", [], reject),
    ],
    ids=["node gone", "rule gone", "wrapper gone"],
)
async def test_an_answer_is_never_dropped_by_a_redeployment(rig, mode, redeployed, decide, place):
    def members(member):
        return [Member("agent", agent=PLACES[place](member.agent))]

    steps = call("send", to="a"), last_result
    before = members(gated(rig, mode, *steps))
    paused = await rig.run(before)
    after = members(agent(rig, *steps, middleware=redeployed))
    with pytest.raises(TeamChangedError, match="the graph of 'agent' no longer"):
        await rig.run(after, answer(paused, decide(*requests(paused))))
    with pytest.raises(TeamChangedError):
        await rig.run(after, None)
    assert rig.effects == []
    done = await rig.run(before, None)
    assert (done["team_output"]["status"], rig.effects) == (
        "completed",
        ["a"] * (decide is approve),
    )


async def test_a_renamed_node_does_not_lose_its_answer(rig):
    def named(name):
        return [Member("m", agent=graph_of(lambda _: {"result": interrupt("?")}, name))]

    paused = await rig.run(named("ask"))
    with pytest.raises(TeamChangedError, match="no longer has the node 'ask'"):
        await rig.run(named("confirm"), answer(paused, respond(*requests(paused), "Yes")))
    assert (await rig.run(named("ask"), None))["result"] == "Yes"


@pytest.mark.parametrize("blocking", [True, False])
async def test_a_nodes_own_stream_is_retried_and_replayed(rig, blocking, monkeypatch):
    monkeypatch.setattr("victor.runtime.retries._FIRST_DELAY", 0)
    model = ScriptedModel(ConnectionResetError(), "the first reply", "another")

    @tool
    def post(text: str) -> str:
        """Post."""
        rig.effects.append(text)
        return "Posted"

    def node(state):
        return {"result": post.invoke("".join(chunk.text for chunk in model.stream("Go")))}

    async def anode(state):
        return {"result": await post.ainvoke("".join([c.text async for c in model.astream("Go")]))}

    members = [Member("m", agent=graph_of(node if blocking else anode), policy={"post": "ask"})]
    paused = await rig.run(members)
    done = await rig.run(members, answer(paused, approve(*requests(paused))))
    assert (done["result"], rig.effects) == ("Posted", ["the first reply"])
    assert done["team_output"]["usage"]["model_calls"] == 2
