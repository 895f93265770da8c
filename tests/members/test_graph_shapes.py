"""Hand-built graphs and plain Runnables as members. Every model here is scripted."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store, get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import interrupt
from pydantic import BaseModel

from tests.members.graph_rig import Rig
from victor import (
    ConfigurationError,
    Limits,
    Member,
    TeamError,
    UnifiedTeamCoordinator,
    answer,
    approve,
    idempotent,
    reject,
    requests,
    respond,
)
from victor.testing import ScriptedModel, call


class Job(TypedDict):
    task: str
    result: str


class Branches(Job):
    seen: Annotated[list, operator.add]


class Order(BaseModel):
    item: str
    count: int


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


def member(*nodes, state=Job, **options):
    return [Member("graph", agent=Rig.chain(state, *nodes), **options)]


def ask(state):
    return {"result": interrupt("Which?")}


async def reply(rig, members, paused, value):
    return await rig.run(members, answer(paused, respond(*requests(paused), value)))


@pytest.mark.parametrize("place", ["itself", "subgraph", "inside a node"])
async def test_an_interrupt_resumes_in_the_middle(rig, place):
    graph = Rig.chain(Job, lambda _: rig.effects.append("once"), ask, checkpointer=InMemorySaver())
    nodes = {"subgraph": graph, "inside a node": lambda state: graph.invoke(state)}
    members = member(nodes[place]) if place in nodes else [Member("graph", agent=graph)]
    done = await reply(rig, members, await rig.run(members), "This")
    assert (done["result"], rig.effects) == ("This", ["once"])
    assert not graph.checkpointer.storage


async def test_an_entrypoint_repeats_no_finished_task(rig):
    @task
    def prepare(text):
        rig.effects.append(text)
        return text

    @entrypoint()
    def flow(text):
        return f"{prepare(text).result()} {interrupt('Where?')}"

    members = [Member("flow", agent=flow)]
    done = await reply(rig, members, await rig.run(members), "home")
    assert (done["result"], rig.effects) == ("Go home", ["Go"])


async def test_a_rejected_question_fails_the_member_and_its_retry_asks_again(rig):
    paused = await rig.run(member(ask))
    with pytest.raises(TeamError, match="Not now"):
        await rig.run(member(ask), answer(paused, reject(*requests(paused), "Not now")))
    assert (await reply(rig, member(ask), await rig.run(member(ask), None), "Now"))[
        "result"
    ] == "Now"


async def test_an_answer_that_breaks_the_response_schema_is_asked_for_again(rig):
    members = member(lambda _: {"result": interrupt("What?", response_schema=Order).item})
    paused = await reply(rig, members, await rig.run(members), {"item": "tea"})
    assert "count" in requests(paused)[0]["description"]
    assert (await reply(rig, members, paused, {"item": "tea", "count": 1}))["result"] == "tea"


async def test_a_subgraphs_first_answer_never_passes_to_its_second_question(rig):
    def twice(state):
        return {"result": interrupt("First?") + interrupt("Second?")}

    async def gated(state):
        await tool(rig.look).ainvoke({"": interrupt("Look?")})

    inner = side_by_side(twice, gated)[0].agent
    members = member(inner, state=Branches, policy={"*": "ask"})
    state = await rig.run(members)
    while waiting := requests(state):
        decisions = [
            approve(r) if r["name"] == "look" else respond(r, r["description"]) for r in waiting
        ]
        state = await rig.run(members, answer(state, *decisions))
    assert state["result"] == "First?Second?"


def side_by_side(*nodes):
    graph = StateGraph(Branches)
    for node in nodes:
        graph.add_node(node).add_edge(START, node.__name__)
    return [Member("graph", agent=graph.compile())]


async def test_a_limit_lets_the_branch_under_way_finish(rig):
    refused = asyncio.Event()

    async def slowly(messages):
        await refused.wait()
        return "Said"

    model = rig.model(slowly)

    async def left(state):
        try:
            return {"seen": [(await model.ainvoke("Go")).content]}
        finally:
            refused.set()

    async def right(state):
        return await left(state)

    with pytest.raises(TeamError, match="max_model_calls"):
        await rig.run(side_by_side(left, right), limits=Limits(max_model_calls=1))
    paused = await rig.run(side_by_side(left, right), None)
    (stopped,) = requests(paused)
    done = await rig.run(side_by_side(left, right), answer(paused, approve(stopped)))
    assert ('"seen":["Said","Said"]' in done["result"], rig.model_calls) == (True, 2)


async def test_a_branchs_request_is_raised_while_its_sibling_works(rig):
    asked = asyncio.Event()

    async def approver(request):
        asked.set()
        return {"type": "respond", "message": "Yes"}

    async def slow(state):
        await asked.wait()

    assert (await rig.run(side_by_side(ask, slow), approver=approver))["result"] == "Yes"


@pytest.mark.parametrize("blocking", [True, False])
async def test_a_tool_that_a_node_calls_is_gated_and_not_repeated(rig, blocking):
    send = tool(rig.send)

    def node(state):
        return {"result": send.invoke({"to": "a"}) + interrupt("And?")}

    async def anode(state):
        return {"result": await send.ainvoke({"to": "a"}) + interrupt("And?")}

    members = member(node if blocking else anode, policy={"*": "ask"})
    paused = await rig.run(members)
    assert (requests(paused)[0]["args"], rig.effects) == ({"to": "a"}, [])
    paused = await rig.run(members, answer(paused, approve(*requests(paused))))
    done = await reply(rig, members, paused, "!")
    assert (done["result"], rig.effects) == ("sent!", ["a"])
    assert done["team_output"]["usage"]["tool_calls"] == 1


async def test_a_nodes_own_call_is_replayed_if_idempotent_and_never_runs_if_denied(rig):
    look = idempotent(tool(rig.look))

    def node(state):
        return {"result": look.invoke({}) + interrupt("And?")}

    done = await reply(rig, member(node), await rig.run(member(node)), "!")
    with pytest.raises(TeamError, match="Policy forbids"):
        await rig.run(member(node, policy={"*": "deny"}), {"task": "Another"})
    assert (done["result"], rig.effects) == ("seen!", ["look"])


async def test_a_blocking_call_in_async_code_is_refused_before_it_is_made(rig):
    model = rig.model("Said")

    async def node(state):
        return {"result": model.invoke("Go").content}

    with pytest.raises(TeamError, match="Await ainvoke"):
        await rig.run(member(node))
    assert rig.model_calls == 0


async def test_the_tools_of_a_subgraph_are_under_the_policy(rig):
    inner = create_agent(rig.model(call("send", to="a"), "Done"), [rig.send])
    members = member(inner, state=MessagesState, policy={"send": "ask"})
    paused = await rig.run(members)
    done = await rig.run(members, answer(paused, approve(*requests(paused))))
    assert (done["result"], rig.effects, rig.model_calls) == ("Done", ["a"], 2)


async def test_how_a_task_finds_its_key(rig):
    class Topic(TypedDict):
        topic: str

    typed = Member("typed", model=ScriptedModel({"item": "tea", "count": 2}), output=Order)
    double = member(lambda order: {"count": order.count * 2}, state=Order)
    assert (await rig.run([typed, *double]))["result"] == '{"item":"tea","count":4}'
    shout = member(lambda state: {"topic": state["topic"].upper()}, state=Topic)
    assert (await rig.run(shout, {"task": "b"}))["result"] == '{"topic":"B"}'
    with pytest.raises(TeamError, match=r"reads \['item', 'count'\]"):
        await rig.run(double, {"task": "c"})


async def test_a_graph_keeps_its_store_and_its_custom_stream():
    def node(state):
        get_stream_writer()("Mine")
        return {"result": get_store().get(("notes",), "key").value["text"]}

    store = InMemoryStore()
    store.put(("notes",), "key", {"text": "Kept"})
    graph = Rig.chain(Job, node, store=store)
    team = UnifiedTeamCoordinator("pipeline", [Member("graph", agent=graph)])
    events = [event async for event in team.astream({"task": "Go"}, stream_mode="custom")]
    assert ("Mine" in events, events[-1].text) == (True, "Kept")


async def test_what_cannot_work_is_refused_at_construction():
    with pytest.raises(ConfigurationError, match="interrupt_before"):
        Member("graph", agent=Rig.chain(Job, ask, interrupt_before=["step0"]))
    with pytest.raises(ConfigurationError, match="not one of its tools"):
        Member("chain", agent=RunnableLambda(str.upper), policy={"send": "ask"})


async def test_a_chain_is_counted_and_replayed(rig):
    chain = ChatPromptTemplate(["Say {task}"]) | rig.model(lambda messages: messages[-1].text)
    members = [
        Member("chain", agent=chain),
        *member(lambda s: {"result": s["task"] + interrupt("?")}),
    ]
    done = await reply(rig, members, await rig.run(members), "!")
    assert (done["result"], rig.model_calls) == ("Say Go!", 1)
    assert done["team_output"]["usage"]["output_tokens"] == 2


@pytest.mark.parametrize("repeatable", [False, True])
async def test_an_interrupted_runnable_is_one_effect(rig, repeatable):
    began = asyncio.Event()

    async def work(task):
        delay = 0 if began.is_set() else 600
        began.set()
        return await asyncio.sleep(delay, "Done")

    members = [Member("chain", agent=RunnableLambda(idempotent(work) if repeatable else work))]
    running = asyncio.create_task(rig.run(members))
    await began.wait()
    running.cancel()
    await asyncio.wait([running])
    state = await rig.run(members, None)
    assert [request["kind"] for request in requests(state)] == ["outcome_unknown"] * (
        not repeatable
    )


async def test_an_effect_outside_any_tool_repeats_with_its_node_and_one_in_a_task_does_not(rig):
    @task
    def kept():
        rig.effects.append("task")

    def node(state):
        rig.effects.append("bare")
        kept().result()
        return {"result": interrupt("Sure?")}

    paused = await rig.run(member(node))
    await rig.run(member(node), answer(paused, respond(*requests(paused), "yes")))
    assert rig.effects == ["bare", "task", "bare"]
