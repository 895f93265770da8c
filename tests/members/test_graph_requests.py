"""The requests of a `create_agent` member. Every model here is scripted."""

import asyncio

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.types import interrupt

from tests.members.graph_rig import BOTH, Rig, agent, each_gate, gated, last_result
from victor import (
    Limits,
    Member,
    VictorError,
    answer,
    approve,
    edit,
    reject,
    requests,
    respond,
)
from victor.testing import call


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@each_gate
async def test_a_free_and_a_gated_call_each_run_once_across_a_restart(rig, gate):
    member = gated(rig, gate, BOTH, "Done")
    paused = await rig.run([member])
    [request] = requests(paused)
    assert (request["member"], request["name"], request["args"]) == ("agent", "send", {"to": "a"})
    assert requests(await rig.run([member], None)) == [request]
    done = await rig.run([member], answer(paused, approve(request)))
    assert (done["result"], sorted(rig.effects), rig.model_calls) == ("Done", ["a", "look"], 2)
    usage = done["team_output"]["usage"]
    assert (usage["model_calls"], usage["tool_calls"]) == (2, 2)


@each_gate
@pytest.mark.parametrize(
    ("decide", "effects", "told"),
    [
        (lambda request: edit(request, to="b"), ["b"], '"b"'),
        (lambda request: reject(request, "Too late."), [], "Too late."),
        (lambda request: respond(request, "By hand."), [], "By hand."),
    ],
    ids=["edit", "reject", "respond"],
)
async def test_the_model_is_told_each_kind_of_decision(rig, gate, decide, effects, told):
    member = gated(rig, gate, call("send", to="a"), last_result)
    paused = await rig.run([member])
    [request] = requests(paused)
    paused = await rig.run([member], answer(paused, edit(request, to=3)))
    assert "does not fit" in paused["__interrupt__"][0].value["errors"][0]
    done = await rig.run([member], answer(paused, decide(request)))
    assert (rig.effects, told in done["result"]) == (effects, True)


@each_gate
async def test_an_approval_covers_one_call_of_one_member(rig, gate):
    send = call("send", to="a")
    first = gated(rig, gate, send, send, "Done")
    members = [first, Member("twin", agent=first.agent, policy=first.policy)]
    paused = await rig.run(members, formation="parallel")
    mine, twins = sorted(requests(paused), key=lambda request: request["member"])
    paused = await rig.run(members, answer(paused, approve(mine)), formation="parallel")
    paused = await rig.run(members, None, formation="parallel")
    waiting = {request["id"] for request in requests(paused)}
    assert (rig.effects, len(waiting - {mine["id"]}), twins["id"] in waiting) == (["a"], 2, True)


@pytest.mark.parametrize(("gate", "early"), [("policy", "b"), ("per_call", "b"), ("batched", "")])
async def test_one_of_two_calls_is_answered(rig, gate, early):
    member = gated(rig, gate, [call("send", to="a"), call("send", to="b")], "Done")
    paused = await rig.run([member])
    a, b = sorted(requests(paused), key=lambda request: request["args"]["to"])
    paused = await rig.run([member], answer(paused, approve(b)))
    assert (requests(paused), rig.effects) == ([a], [*early])
    await rig.run([member], answer(paused, approve(a)))
    assert (sorted(rig.effects), rig.model_calls) == (["a", "b"], 2)


@pytest.mark.parametrize("allowed", [["approve"], ["approve", "reject"]])
@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_a_request_allows_only_what_the_middleware_allows(rig, mode, allowed):
    rules = {"send": {"allowed_decisions": allowed}}
    middleware = [HumanInTheLoopMiddleware(rules, interrupt_mode=mode)]
    paused = await rig.run([agent(rig, BOTH, middleware=middleware)])
    assert paused["__interrupt__"][0].value["review_configs"][0]["allowed_decisions"] == allowed


@each_gate
async def test_a_waiting_graph_gives_up_its_slot_and_an_answer_acts_at_once(rig, gate):
    started, sent = asyncio.Event(), asyncio.Event()

    async def approver(request):
        await started.wait()
        return {"type": "approve"}

    async def sibling(task):
        started.set()
        return "Mine"

    async def finish(messages):
        sent.set()
        return "Done"

    async def slow(task):
        await sent.wait()
        return "Slow"

    members = [slow, gated(rig, gate, BOTH, finish), sibling]
    options = {"approver": approver, "limits": Limits(max_parallel=2)}
    done = await rig.run(members, formation="parallel", **options)
    assert (done["team_output"]["status"], sorted(rig.effects)) == ("completed", ["a", "look"])


async def test_a_tool_may_interrupt_twice(rig):
    def ask() -> str:
        """Ask."""
        return f"{interrupt('Who?')} {interrupt('When?')}"

    member = agent(rig, call("ask"), last_result, tools=[ask])
    state = await rig.run([member])
    for question, reply in [("Who?", "We"), ("When?", "now")]:
        [request] = requests(state)
        assert (request["kind"], request["description"]) == ("approval", question)
        state = await rig.run([member], answer(state, respond(request, reply)))
    assert state["result"] == "We now"


async def test_an_agent_used_as_a_tool_pauses_and_resumes_in_the_middle(rig):
    inner = gated(rig, "batched", call("look"), call("send", to="a"), "Inner").agent

    def consult() -> str:
        """Ask the inner agent."""
        return inner.invoke({"messages": ["Go"]})["messages"][-1].text

    member = agent(rig, call("consult"), last_result, tools=[consult])
    paused = await rig.run([member])
    done = await rig.run([member], answer(paused, approve(*requests(paused))))
    assert (done["result"], rig.effects, rig.model_calls) == ("Inner", ["look", "a"], 5)
    assert done["team_output"]["usage"]["model_calls"] == 5


async def test_a_quorum_withdraws_the_request_of_a_graph_voter(rig):
    asked = asyncio.Event()

    async def approver(request):
        asked.set()

    async def vote(messages):
        await asked.wait()
        return "Yes"

    voters = [agent(rig, vote, id="a"), agent(rig, vote, id="b"), gated(rig, "batched", BOTH)]
    done = await rig.run(voters, formation="consensus", approver=approver)
    assert (done["result"], rig.effects) == ("Yes", [])


async def test_a_graph_can_be_delegated_to_and_cannot_supervise(rig):
    order = call("delegate", assignments=[{"member_id": "agent", "task": "Send it."}])
    members = [Member("boss", model=rig.model(order, last_result))]
    members.append(gated(rig, "per_call", call("send", to="a"), "It is sent."))
    paused = await rig.run(members, formation="hierarchical")
    resume = answer(paused, approve(*requests(paused)))
    assert "It is sent." in (await rig.run(members, resume, formation="hierarchical"))["result"]
    with pytest.raises(VictorError, match="cannot be lent `delegate`"):
        await rig.run(members[::-1], {"task": "Another"}, formation="hierarchical")
