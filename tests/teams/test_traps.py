"""Ways in which LangGraph could make a team repeat an effect or misapply an answer."""

import asyncio
import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained
from langgraph.graph import START, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import Command, interrupt

from tests.teams.kit import CONFIG, TASK, State, graph_of, says, team_of
from victor import (
    OutcomeUnknown,
    RunBusyError,
    TeamError,
    answer,
    approve,
    current_call,
    idempotent,
    reject,
    requests,
    respond,
)
from victor.testing import call


def echo(messages):
    return str(messages[-1].text)


def test_an_old_answer_never_approves_the_next_call(saver, mail):
    app = graph_of(mail.team(to="ab"), saver)
    [first] = requests(app.invoke(TASK, CONFIG))
    [second] = requests(app.invoke(Command(resume={"decisions": [approve(first)]}), CONFIG))
    for again in (None, Command(resume={"decisions": [approve(first)]})):
        assert requests(app.invoke(again, CONFIG)) == [second]
    assert mail.sent == ["a"]


@pytest.mark.parametrize("nested", [False, True])
def test_updating_the_state_during_a_pause_keeps_the_run(saver, mail, nested):
    team = team_of(mail.sender("free", "x", "allow"), mail.sender())
    app = graph_of(graph_of(team) if nested else team, saver)
    [request] = requests(app.invoke(TASK, CONFIG))
    app.update_state(CONFIG, {"note": "checked"}, as_node="__start__")
    app.invoke(Command(resume={"decisions": [approve(request)]}), CONFIG)
    assert mail.sent == ["x", "a"]


def test_the_same_input_again_continues_and_another_task_starts_afresh(saver, mail):
    app = graph_of(team_of(mail.sender("free", "x", "allow"), mail.sender()), saver)
    [request] = requests(app.invoke(TASK, CONFIG))
    assert requests(app.invoke(TASK, CONFIG)) == [request]
    assert mail.sent == ["x"]
    [other] = requests(app.invoke({"task": "Something else."}, CONFIG))
    assert requests(app.invoke(Command(resume={"decisions": [approve(request)]}), CONFIG)) == [
        other
    ]
    assert mail.sent == ["x", "x"]


def test_a_finished_task_given_again_is_a_new_run(saver, mail):
    app = graph_of(mail.team(policy="allow"), saver)
    runs = {app.invoke(TASK, CONFIG)["team_output"]["run"] for _ in range(2)}
    assert (len(runs), mail.sent) == (2, ["a", "a"])


def test_a_node_that_fails_after_its_team_finished_does_not_run_it_again(saver, mail):
    errors = [RuntimeError("after the team")]

    def node(state):
        output = mail.team(policy="allow").invoke(state)
        if errors:
            raise errors.pop()
        return {"result": output["result"]}

    app = graph_of(node, saver)
    with pytest.raises(RuntimeError):
        app.invoke(TASK, CONFIG)
    assert app.invoke(TASK, CONFIG)["result"] == "sent to a"
    assert mail.sent == ["a"]


def test_a_node_keeps_the_answers_to_its_own_interrupts(saver, mail):
    def node(state):
        before = interrupt("Go ahead?")
        result = mail.team().invoke(state)["result"]
        return {"result": f"{before}, {result}, {interrupt('Keep it?')}"}

    app = graph_of(node, saver)
    app.invoke(TASK, CONFIG)
    paused = app.invoke(Command(resume="go"), CONFIG)
    paused = app.invoke(answer(paused, approve(*requests(paused))), CONFIG)
    assert paused["__interrupt__"][0].value == "Keep it?"
    assert app.invoke(Command(resume="keep"), CONFIG)["result"] == "go, sent to a, keep"
    assert mail.sent == ["a"]


@pytest.mark.parametrize("own_store", [False, True])
async def test_of_two_resumers_only_one_runs_the_approved_tool(saver, mail, own_store):
    app = graph_of(mail.team(), saver if own_store else InMemorySaver())
    paused = await app.ainvoke(TASK, CONFIG)
    command = answer(paused, approve(*requests(paused)))
    outputs = await asyncio.gather(
        app.ainvoke(command, CONFIG), app.ainvoke(command, CONFIG), return_exceptions=True
    )
    assert len(mail.sent) <= 1
    assert all(isinstance(output, dict | RunBusyError) for output in outputs)
    assert any(isinstance(output, dict) for output in outputs)


def test_the_graphs_history_holds_no_record_of_the_team(saver, mail):
    def history(node, thread):
        config = {"configurable": {"thread_id": thread}}
        app = graph_of(node, saver)
        app.invoke(TASK, config)
        return [snapshot.next for snapshot in app.get_state_history(config)]

    assert history(mail.team(policy="allow"), "team") == history(lambda _: {}, "plain")


def test_a_waiting_run_survives_prune(saver, mail):
    app = graph_of(team_of(mail.sender("free", "x", "allow"), mail.sender()), saver)
    paused = app.invoke(TASK, CONFIG)
    saver.prune(["t"])
    app.invoke(answer(paused, approve(*requests(paused))), CONFIG)
    assert mail.sent == ["x", "a"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_every_durability_pauses_and_resumes(saver, mail, durability):
    app = graph_of(mail.team(), saver)
    paused = app.invoke(TASK, CONFIG, durability=durability)
    app.invoke(answer(paused, approve(*requests(paused))), CONFIG, durability=durability)
    assert mail.sent == ["a"]


@pytest.mark.parametrize(
    ("decide", "calls", "result"),
    [
        (approve, 2, "built"),
        (lambda request: respond(request, "It did finish."), 1, "It did finish."),
        (reject, 1, "may have taken effect"),
    ],
)
def test_a_blocking_tool_past_its_time_out_has_an_unknown_outcome(saver, decide, calls, result):
    release, keys = threading.Event(), []

    def build():
        keys.append(current_call().idempotency_key)
        release.wait(30)
        return "built"

    def app(timeout):
        return graph_of(team_of(says("m", *steps, tools=[build], timeout=timeout)), saver)

    steps = [call("build")]
    paused = app(0.5).invoke(TASK, CONFIG)
    release.set()
    [request], steps = requests(paused), [echo]
    assert request["kind"] == "outcome_unknown"
    assert result in app(None).invoke(answer(paused, decide(request)), CONFIG)["result"]
    assert keys == keys[:1] * calls


def test_a_tool_can_say_that_its_outcome_is_unknown(saver):
    def post():
        raise OutcomeUnknown("The connection broke.")

    paused = graph_of(team_of(says("m", call("post"), tools=[post])), saver).invoke(TASK, CONFIG)
    assert [request["kind"] for request in requests(paused)] == ["outcome_unknown"]


@pytest.mark.parametrize("safe", [False, True])
async def test_after_a_cancellation_every_call_has_one_result_after_its_turn(saver, safe):
    entered, attempts = asyncio.Event(), []

    async def quick():
        return "quick"

    async def slow():
        attempts.append(current_call().attempt)
        entered.set()
        await asyncio.sleep(0 if attempts[1:] else 60)
        return "slow"

    # The cancellation may also catch `quick`, just before its result is recorded.
    tools = [idempotent(quick), idempotent(slow) if safe else slow]
    member = says("m", call("quick"), [call("quick"), call("slow")], "done", tools=tools)
    app = graph_of(team_of(member), saver)
    running = asyncio.create_task(app.ainvoke(TASK, CONFIG))
    await entered.wait()
    running.cancel()
    await asyncio.wait([running])

    output = await app.ainvoke(None, CONFIG)
    assert bool(requests(output)) is not safe
    while waiting := requests(output):
        output = await app.ainvoke(answer(output, *map(approve, waiting)), CONFIG)
    sent = member.model.calls[-1].messages
    assert [message.type for message in sent] == ["human", "ai", "tool", "ai", "tool", "tool"]
    assert attempts == [1, 2]


def test_a_drain_lets_the_call_under_way_finish_and_starts_no_other(saver, mail):
    control = RunControl()

    def first(task):
        control.request_drain("deploy")
        return task

    app = graph_of(team_of(first, mail.sender(policy="allow")), saver)
    with pytest.raises(GraphDrained, match="deploy"):
        app.invoke(TASK, CONFIG, control=control)
    assert not mail.sent
    assert app.invoke(None, CONFIG)["result"] == "sent to a"


def test_a_failed_team_stops_the_graph_unless_it_is_to_return(saver):
    def build(**options):
        builder = StateGraph(State).add_node("team", team_of(says("m", KeyError("x")), **options))
        builder.add_node("after", lambda state: {"note": state["team_output"]["status"]})
        return builder.add_edge(START, "team").add_edge("team", "after").compile(checkpointer=saver)

    with pytest.raises(TeamError, match="member 'm' failed: KeyError"):
        build().invoke(TASK, CONFIG)
    assert build().get_state(CONFIG).next == ("team",)
    assert build(on_failure="return").invoke(None, CONFIG)["note"] == "failed"
