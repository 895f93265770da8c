"""A task and items stay in a thread's state, and copied threads keep its runs."""

import pytest
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from tests.conversations.continuing import CONFIG, Clerk, State, chain, runs_do, say, states
from victor import ConfigurationError, answer, approve, current_call, requests

TASK = {"task": "refund"}
COPY = {"configurable": {"thread_id": "copy"}}


@pytest.mark.parametrize(
    "wrap", [lambda team: team, chain, lambda team: lambda state: team.invoke(state)]
)
def test_a_message_after_a_finished_task_is_the_job(saver, wrap):
    first, second = Clerk(), Clerk()
    app = chain(wrap(first.team()), wrap(second.team()), saver=saver)
    for input in (TASK, say("Thanks!"), say("Bye."), TASK):
        app.invoke(input, CONFIG)
    assert first.done == second.done == ["refund", "Thanks!", "Bye.", "refund"]


def test_a_message_after_an_unfinished_task_is_the_job_also_when_repeated(saver, clerk):
    app = chain(clerk.team(), saver=saver)
    clerk.fail(app, TASK)
    clerk.fail(app, say("cancel that"))
    assert app.invoke(say("cancel that"), CONFIG)["result"] == "did cancel that"
    assert clerk.done == ["refund", "cancel that"]


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("wrap", [lambda team: team, chain])
def test_a_message_overtakes_a_task_that_never_reached_the_team(saver, clerk, wrap, durability):
    first = Clerk()
    app = chain(wrap(first.team()), wrap(clerk.team()), saver=saver)
    first.fail(app, TASK, durability=durability)
    app.invoke(say("cancel that"), CONFIG, durability=durability)
    assert clerk.done == ["cancel that"]


def test_a_message_that_an_interrupt_brings_is_the_job(saver, clerk):
    builder = StateGraph(State).add_node("team", clerk.team())
    builder.add_node("listen", lambda _: say(interrupt("Anything else?")))
    builder.add_edge(START, "team").add_edge("team", "listen").add_edge("listen", "team")
    app = builder.compile(checkpointer=saver)
    for input in (TASK, Command(resume="Thanks!"), Command(resume="Thanks!")):
        app.invoke(input, CONFIG)
    assert clerk.done == ["refund", "Thanks!", "Thanks!"]


def test_items_are_spent_and_their_instruction_serves_new_ones(saver, clerk):
    team = clerk.team()
    app = chain(team, saver=saver)
    for input in ({"task": "ship", "items": ["a"]}, {"items": ["b"]}):
        app.invoke(input, CONFIG)
        assert team.members[0].model.calls[-1].messages[0].text == "ship"
    app.invoke(TASK, CONFIG)
    app.invoke({"items": ["c"]}, CONFIG)
    assert team.members[0].model.calls[-1].messages[0].text == "c"
    assert clerk.done == ["a", "b", "refund", "c"]


def test_an_input_without_a_job_is_refused(saver, clerk):
    app = chain(clerk.team(), saver=saver)
    app.invoke(TASK, CONFIG)
    with pytest.raises(ConfigurationError, match="no new task"):
        app.invoke({"note": "later"}, CONFIG)
    app.update_state(CONFIG, TASK, "__start__")
    app.invoke({"note": "again"}, CONFIG)
    assert clerk.done == ["refund", "refund"]


@pytest.mark.parametrize("wrap", [lambda *nodes: nodes, lambda *nodes: [chain(*nodes)]])
def test_a_task_that_an_earlier_node_writes_again_is_done_again(saver, clerk, wrap):
    app = chain(*wrap(lambda _: TASK, clerk.team()), saver=saver)
    for text in ("one", "two"):
        app.invoke(say(text), CONFIG)
    assert clerk.done == ["refund", "refund"]


def test_a_team_alone_shows_no_earlier_result_beside_a_pause(saver, clerk):
    team = clerk.team(policy=lambda args: "ask" if args["what"] == "two" else "allow")
    team.checkpointer = saver
    assert team.invoke(say("one"), CONFIG)["result"] == "did one"
    assert team.invoke(say("two"), CONFIG).keys() == {"messages", "__interrupt__"}


def copy_thread(saver):
    if not hasattr(saver, "storage"):
        return saver.copy_thread("t", "copy")
    # LangGraph's server copies a thread of its in-memory saver in this way.
    saver.storage["copy"] = {ns: dict(saved) for ns, saved in saver.storage["t"].items()}
    saver.storage["copy"] = type(saver.storage["t"])(dict, saver.storage["copy"])
    for table in (saver.writes, saver.blobs):
        for (thread, *rest), value in [*table.items()]:
            if thread == "t":
                table["copy", *rest] = dict(value) if isinstance(value, dict) else value
    return None


def test_a_copied_thread_asks_again_under_new_ids(saver, clerk):
    keys = []

    def pay(what: str) -> str:
        """Pay."""
        keys.append(current_call().idempotency_key)
        return "paid"

    app = chain(clerk.team(tool=pay, policy="ask"), saver=saver)
    app.invoke(TASK, CONFIG)
    [waiting] = runs_do(saver, "requests")
    runs_do(saver, "answer", waiting.run, waiting.request.id, {"type": "approve"})
    copy_thread(saver)

    paused = app.invoke(None, COPY)
    assert (len(requests(paused)), keys) == (1, [])
    outputs = app.invoke(None, CONFIG), app.invoke(answer(paused, approve(*requests(paused))), COPY)
    assert len({output["team_output"]["run"] for output in outputs}) == len(set(keys)) == 2
    assert states(saver) == states(saver, "copy") == ["finished"]


def test_a_copied_thread_keeps_what_was_done(saver, clerk):
    app = chain(clerk.team(), saver=saver)
    clerk.fail(app, TASK)
    copy_thread(saver)
    assert app.invoke(TASK, COPY)["result"] == "did refund"
    assert (clerk.done, states(saver)) == (["refund"], ["failed"])
