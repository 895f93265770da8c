"""Which run a call continues, and what becomes of the run that it does not."""

import itertools
import operator
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.runtime import get_runtime
from langgraph.types import Command, RetryPolicy, Send, interrupt

from tests.conversations.continuing import CONFIG, Clerk, State, chain, runs_do, say, states
from victor import (
    AmbiguousRetryError,
    AnswerError,
    ConfigurationError,
    Member,
    TeamChangedError,
    TeamError,
    UnifiedTeamCoordinator,
    answer,
    approve,
    requests,
)

TASK = {"task": "pay"}
RETRY = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)


def failing(times=1):
    errors = [ConnectionError()] * times

    def node(state):
        if errors:
            raise errors.pop()

    return node


def test_a_later_yes_is_not_an_earlier_one(saver, clerk):
    app = chain(clerk.team(), saver=saver)
    clerk.fail(app, say("yes"))
    app.invoke(say("leave it"), CONFIG)
    app.invoke(say("yes"), CONFIG)
    assert clerk.done == ["yes", "leave it", "yes"]
    assert states(saver) == ["superseded", "finished", "finished"]


@pytest.mark.parametrize("input", [TASK, say("pay")])
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_the_same_input_continues_and_is_new_once_it_has_finished(saver, clerk, input, durability):
    app = chain(clerk.team(), saver=saver)
    for _ in range(2):
        clerk.fail(app, input, durability=durability)
    assert app.invoke(input, CONFIG, durability=durability)["messages"][-1].text == "did pay"
    assert clerk.done == ["pay"]
    app.invoke(input, CONFIG, durability=durability)
    assert clerk.done == ["pay", "pay"]


@pytest.mark.parametrize("input", [TASK, say("pay")])
@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("wrap", [lambda team: team, chain])
def test_a_team_before_the_failed_one_does_not_act_twice(saver, input, durability, wrap):
    billing, shipping = Clerk(), Clerk()
    app = chain(wrap(billing.team()), wrap(shipping.team()), saver=saver)
    shipping.fail(app, input, durability=durability)
    shipping.fail(app, input, durability=durability)
    app.invoke(input, CONFIG, durability=durability)
    assert (billing.done, shipping.done) == (["pay"], ["pay"])


@pytest.mark.parametrize("sent", [[("user", "pay")], [("system", "Be brief."), ("user", "pay")]])
def test_two_teams_in_one_subgraph_do_not_act_twice(saver, sent):
    billing, shipping = Clerk(), Clerk()
    app = chain(chain(billing.team(), shipping.team()), saver=saver)
    for _ in range(2):
        shipping.fail(app, {"messages": sent})
    app.invoke({"messages": sent}, CONFIG)
    assert (billing.done, shipping.done) == (["pay"], ["pay"])


def test_the_first_word_of_a_loop_sent_again_continues_its_last_pass(saver, clerk):
    builder = StateGraph(State).add_node("team", clerk.team()).add_edge(START, "team")
    builder.add_node("user", lambda _: say(interrupt("And now?"))).add_edge("team", "user")
    app = builder.add_edge("user", "team").compile(checkpointer=saver)
    app.invoke(say("more"), CONFIG)
    clerk.fail(app, Command(resume="more"))
    app.invoke(say("more"), CONFIG)
    assert states(saver) == ["finished", "finished"]
    app.invoke(Command(resume="more"), CONFIG)
    assert clerk.done == ["more"] * 3


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_what_nodes_said_before_a_failure_is_no_growth(saver, durability):
    billing, shipping = Clerk(), Clerk()
    team = billing.team()

    def bill(state):
        return {"messages": [AIMessage(team.invoke(state)["result"])]}

    app = chain(bill, lambda _: {"messages": [AIMessage("Logged.")]}, shipping.team(), saver=saver)
    for _ in range(2):
        shipping.fail(app, say("pay"), durability=durability)
    app.invoke(say("pay"), CONFIG, durability=durability)
    assert (billing.done, shipping.done) == (["pay"], ["pay"])


@pytest.mark.parametrize("asker", ["update", "handler"])
def test_a_finished_team_takes_the_same_word_after_another_question_as_new(saver, asker):
    billing, shipping = Clerk(), Clerk()
    question = {"messages": [AIMessage("That failed. Send the report?")]}
    options = {"error_handler": lambda _: question} if asker == "handler" else {}
    app, shipping.down = chain(billing.team(), shipping.team(), saver=saver, **options), True
    with suppress(TeamError):
        app.invoke(say("yes"), CONFIG)
    if asker == "update":
        app.update_state(CONFIG, question)
    shipping.down = False
    app.invoke(say("yes"), CONFIG)
    assert (billing.done, shipping.done) == (["yes", "yes"], ["yes", "yes"])


@pytest.mark.parametrize("stop", [{"interrupt_before": ["node1"]}, {"interrupt_after": ["node0"]}])
def test_the_same_word_at_a_breakpoint_is_a_new_run_unless_the_graph_went_on(saver, clerk, stop):
    app = chain(clerk.team(), failing(), saver=saver)
    for _ in range(2):
        app.invoke(say("more"), CONFIG, **stop)
    assert clerk.done == ["more", "more"]
    with pytest.raises(ConnectionError):
        app.invoke(None, CONFIG, **stop)
    app.invoke(say("more"), CONFIG, **stop)
    assert clerk.done == ["more", "more"]


def test_a_recorded_answer_follows_the_repeated_message(saver, clerk):
    app = chain(clerk.team(), failing(), saver=saver)
    with pytest.raises(ConnectionError):
        app.invoke(say("pay"), CONFIG)
    assert app.invoke(say("pay"), CONFIG)["messages"][-1].text == "did pay"
    assert clerk.done == ["pay"]


def test_a_repeat_that_stops_before_the_team_still_counts_as_one(saver, clerk):
    calls = itertools.count(1)

    def gateway(state):
        if next(calls) == 2:
            raise ConnectionError

    app = chain(gateway, clerk.team(), saver=saver)
    clerk.fail(app, say("pay"))
    with pytest.raises(ConnectionError):
        app.invoke(say("pay"), CONFIG)
    app.invoke(say("pay"), CONFIG)
    assert clerk.done == ["pay"]


def test_an_input_that_went_elsewhere_ends_the_repeats(saver, clerk):
    builder = StateGraph(State).add_node("team", clerk.team())
    builder.add_conditional_edges(START, lambda state: "team" if state["task"] == "pay" else END)
    app = builder.compile(checkpointer=saver)
    clerk.fail(app, TASK)
    app.invoke({"task": "never mind"}, CONFIG)
    app.invoke(TASK, CONFIG)
    assert states(saver) == ["superseded", "finished"]


def test_the_same_word_after_another_question_is_a_new_run(saver, clerk):
    app = chain(clerk.team(), saver=saver)
    clerk.fail(app, say("yes"))
    app.update_state(CONFIG, {"messages": [AIMessage("That failed. Send the report?")]})
    app.invoke(say("yes"), CONFIG)
    assert states(saver) == ["superseded", "finished"]


def test_the_same_word_after_an_answer_that_was_seen_is_a_new_run(saver, clerk):
    app = chain(clerk.team(), lambda state: interrupt("Anything else?"), saver=saver)
    for _ in range(2):
        app.invoke(say("more"), CONFIG)
    assert clerk.done == ["more", "more"]


def test_a_node_that_catches_the_failure_leaves_the_run_to_be_continued(saver, clerk):
    def node(state):
        try:
            return clerk.team().invoke(state)
        except TeamError:
            return {"note": "Sorry."}

    app, clerk.down = chain(node, saver=saver), True
    app.invoke(TASK, CONFIG)
    clerk.down = False
    assert (app.invoke(TASK, CONFIG)["result"], clerk.done) == ("did pay", ["pay"])


def test_a_superseded_request_is_withdrawn_and_a_late_answer_refused(saver, clerk):
    app = chain(clerk.team(policy="ask"), saver=saver)
    first = app.invoke(say("account 1"), CONFIG)
    [old] = runs_do(saver, "requests")
    runs_do(saver, "answer", old.run, old.request.id, {"type": "approve"})
    second = app.invoke(say("account 2"), CONFIG)

    assert [w.request.question.args for w in runs_do(saver, "requests")] == [{"what": "account 2"}]
    with pytest.raises(AnswerError, match="a later input to its thread superseded it"):
        runs_do(saver, "answer", old.run, old.request.id, {"type": "approve"})
    decision = approve(*requests(first))
    for late in (answer(first, decision), Command(resume={"decisions": [decision]})):
        paused = app.invoke(late, CONFIG)
        assert requests(paused) == requests(second)
        [refusal] = paused["__interrupt__"][0].value["errors"]
        assert "superseded" in refusal
    assert not clerk.done
    assert runs_do(saver, "history", old.run)[-1].data["status"] == "superseded"


def test_a_superseded_run_cannot_be_replayed(saver, clerk):
    app = chain(clerk.team(), saver=saver)
    clerk.fail(app, say("one"))
    failed = app.get_state(CONFIG)
    app.invoke(say("two"), CONFIG)
    with pytest.raises(TeamError, match="superseded"):
        app.invoke(None, failed.config)
    assert clerk.done == ["one", "two"]


def test_a_run_whose_team_has_changed_can_be_abandoned(saver, clerk):
    paused = chain(clerk.team(policy="ask"), saver=saver).invoke(TASK, CONFIG)
    app = chain(UnifiedTeamCoordinator("pipeline", [Member("new", agent=str.upper)]), saver=saver)
    with pytest.raises(TeamChangedError, match="victor abandon"):
        app.invoke(None, CONFIG)
    runs_do(saver, "abandon", runs_do(saver, "find"))
    assert (runs_do(saver, "requests"), states(saver)) == ([], ["superseded"])
    with pytest.raises(AnswerError, match="abandoned"):
        app.invoke(answer(paused, approve(*requests(paused))), CONFIG)
    assert app.invoke(None, CONFIG)["result"] == "PAY"
    with pytest.raises(ConfigurationError, match="is over"):
        runs_do(saver, "abandon", runs_do(saver, "find"))


@pytest.mark.parametrize(
    ("update", "as_node"), [({"note": "x"}, None), ({"note": "x"}, "__start__"), (say("ok"), None)]
)
@pytest.mark.parametrize("input", [TASK, say("pay")])
def test_an_update_during_a_pause_repeats_nothing(saver, input, update, as_node):
    billing, shipping = Clerk(), Clerk()
    app = chain(billing.team(), shipping.team(policy="ask"), saver=saver)
    paused = app.invoke(input, CONFIG)
    app.update_state(CONFIG, update, as_node=as_node)
    assert app.invoke(answer(paused, approve(*requests(paused))), CONFIG)["result"] == "did pay"
    assert (billing.done, shipping.done) == (["pay"], ["pay"])


def test_an_update_that_rewrites_the_request_supersedes_its_run(saver, clerk):
    app = chain(clerk.team(policy="ask"), saver=saver)
    app.invoke({"messages": [HumanMessage("account 1", id="m")]}, CONFIG)
    app.update_state(CONFIG, {"messages": [HumanMessage("account 2", id="m")]}, "__start__")
    assert [r["args"] for r in requests(app.invoke(None, CONFIG))] == [{"what": "account 2"}]
    assert states(saver) == ["superseded", "waiting"]


def test_a_conversation_that_is_trimmed_is_still_the_same(saver, clerk):
    def trim(state):
        return {"messages": [RemoveMessage(m.id) for m in state["messages"][:-3]]}

    app = chain(trim, clerk.team(), saver=saver)
    app.invoke(say("one"), CONFIG)
    clerk.fail(app, say("two"))
    app.invoke(say("two"), CONFIG)
    assert clerk.done == ["one", "two"]


def looping(team, saver, passes=3):
    builder = StateGraph(State).add_node("reset", lambda _: {"customer": 0}).add_node("team", team)
    builder.add_node("count", lambda state: {"customer": state["customer"] + 1})
    builder.add_edge(START, "reset").add_edge("reset", "team").add_edge("team", "count")
    builder.add_conditional_edges("count", lambda s: END if s["customer"] == passes else "team")
    return builder.compile(checkpointer=saver)


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("repeat", [False, True])
def test_each_pass_of_a_loop_keeps_its_own_run(saver, clerk, repeat, durability):
    app = looping(clerk.team(policy="ask"), saver)
    output = app.invoke(TASK, CONFIG, durability=durability)
    while waiting := requests(output):
        if repeat:
            output = app.invoke(TASK, CONFIG, durability=durability)
            assert requests(output) == waiting
        output = app.invoke(answer(output, approve(*waiting)), CONFIG, durability=durability)
    assert (clerk.done, states(saver)) == (["pay"] * 3, ["finished"] * 3)


def test_a_replay_from_any_checkpoint_returns_the_recorded_results(saver, clerk):
    app = looping(clerk.team(), saver)
    app.invoke(TASK, CONFIG)
    snapshots = [snapshot for snapshot in app.get_state_history(CONFIG) if snapshot.next]
    app.invoke({"task": "later"}, CONFIG)
    assert {app.invoke(None, snapshot.config)["result"] for snapshot in snapshots} == {"did pay"}
    assert clerk.done == ["pay"] * 3 + ["later"] * 3


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize("inner", ["the team", "a later node", "the enclosing node"])
def test_a_retry_policy_on_an_enclosing_node_repeats_nothing(saver, clerk, inner, durable):
    fail = failing()
    members = [*clerk.team().members, Member("check", agent=lambda task: fail(task) or task)]
    node = {
        "the team": chain(chain(UnifiedTeamCoordinator("pipeline", members))),
        "a later node": chain(clerk.team(), fail),
        "the enclosing node": lambda state: fail(chain(clerk.team()).invoke(state)),
    }[inner]
    chain(node, saver=saver if durable else None, retry_policy=RETRY).invoke(TASK, CONFIG)
    assert clerk.done == ["pay"]


def test_two_calls_of_one_subgraph_are_two_runs(saver, clerk):
    inner = chain(clerk.team(policy="ask"))
    app = chain(lambda state: inner.invoke(state) | inner.invoke(state), saver=saver)
    output = app.invoke(TASK, CONFIG)
    while waiting := requests(output):
        output = app.invoke(answer(output, approve(*waiting)), CONFIG)
    assert clerk.done == ["pay", "pay"]


async def test_a_node_with_a_time_out_finds_its_run(saver, clerk):
    app = chain(clerk.team(policy="ask"), saver=saver, timeout=60)
    paused = await app.ainvoke(TASK, CONFIG)
    await app.ainvoke(answer(paused, approve(*requests(paused))), CONFIG)
    assert clerk.done == ["pay"]


def test_a_functional_workflow_repeats_nothing(saver, clerk):
    @task
    def work(text):
        return clerk.team().invoke({"task": text})["result"]

    @entrypoint(checkpointer=saver)
    def app(text):
        return [work(text).result(), clerk.team().invoke({"task": "last"})["result"]]

    clerk.fail(app, "pay")
    assert app.invoke("pay", CONFIG) == ["did pay", "did last"]
    app.invoke("pay", CONFIG)
    assert clerk.done == ["pay", "last"] * 2


class Gathered(TypedDict, total=False):
    task: str
    customer: int
    result: Annotated[list[str] | None, operator.add]


def balance(what: str, customer: Annotated[int, InjectedState("customer")]) -> str:
    """The balance."""
    return f"balance of {customer}"


@pytest.mark.parametrize("in_subgraph", [False, True])
def test_branches_find_their_own_runs_in_any_order(saver, clerk, in_subgraph):
    class Outcome(TypedDict):
        result: Annotated[list[str], operator.add]

    node, customers = clerk.team(tool=balance, policy="ask"), [1, 2, 3]
    if in_subgraph:
        inner = StateGraph(Gathered, output_schema=Outcome).add_node("team", node)
        node = inner.add_edge(START, "team").compile()
    builder = StateGraph(Gathered).add_node("team", node)
    sends = lambda _: [Send("team", TASK | {"customer": c}) for c in customers]  # noqa: E731
    app = builder.add_conditional_edges(START, sends).compile(checkpointer=saver)
    app.invoke(TASK, CONFIG)
    customers.reverse()
    paused = app.invoke(TASK, CONFIG)
    output = app.invoke(answer(paused, *map(approve, requests(paused))), CONFIG)
    assert output["result"] == [f"balance of {customer}" for customer in customers]
    assert states(saver) == ["finished"] * 3


def test_another_input_with_the_same_task_is_another_job(saver, clerk):
    app = chain(clerk.team(tool=balance), saver=saver)
    clerk.fail(app, TASK | {"customer": 1})
    assert app.invoke(TASK | {"customer": 2}, CONFIG)["result"] == "balance of 2"


def planned(*nodes, saver):
    """A planner words the task anew each time, as a model would."""
    wordings = itertools.count(1)
    return chain(lambda _: {"task": f"refund, take {next(wordings)}"}, *nodes, saver=saver)


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("has_finished", [False, True])
def test_the_same_input_does_not_act_again_under_a_reworded_task(saver, has_finished, durability):
    first, last = Clerk(), Clerk()
    app = planned(first.team(), last.team(), saver=saver)
    (last if has_finished else first).fail(app, say("Refund me."), durability=durability)
    for _ in range(2):
        with pytest.raises(AmbiguousRetryError, match="another task") as refused:
            app.invoke(say("Refund me."), CONFIG, durability=durability)
    (checkpoint,) = re.findall(r"'checkpoint_id': '(.*?)'", str(refused.value))
    back = {"configurable": CONFIG["configurable"] | {"checkpoint_id": checkpoint}}
    assert app.invoke(None, back)["result"] == "did refund, take 1"
    assert first.done == last.done == ["refund, take 1"]


@pytest.mark.parametrize("way", ["job_keys", "abandon", "no effect"])
def test_a_reworded_task_can_be_another_job(saver, clerk, way):
    options = {"job_keys": {"job_keys": ["task"]}, "no effect": {"policy": "deny"}}.get(way, {})
    app = planned(clerk.team(**options), saver=saver)
    clerk.fail(app, say("Refund me."))
    if way == "abandon":
        runs_do(saver, "abandon", *runs_do(saver, "list"))
    app.invoke(say("Refund me."), CONFIG)
    assert states(saver) == ["superseded", "finished"]


def looked_up(team, saver, customers):
    stamps = itertools.count()
    return chain(lambda _: {"customer": customers[0], "stamp": next(stamps)}, team, saver=saver)


def test_state_that_no_member_is_given_may_differ(saver, clerk):
    app = looked_up(clerk.team(tool=balance), saver, [1])
    clerk.fail(app, TASK, context={"request": 1})
    app.invoke(TASK, CONFIG, context={"request": 2})
    assert states(saver) == ["finished"]


def test_state_that_a_member_is_given_may_not(saver, clerk):
    customers = [1]
    app = looked_up(clerk.team(tool=balance), saver, customers)
    clerk.fail(app, TASK)
    customers[0] = 2
    for input in (TASK, None):
        with pytest.raises(
            AmbiguousRetryError, match=r"customer differs.*abandon.*job_keys"
        ) as got:
            app.invoke(input, CONFIG)
    assert (got.value.keys, states(saver)) == (("customer",), ["failed"])
    runs_do(saver, "abandon", runs_do(saver, "find"))
    assert app.invoke(None, CONFIG)["result"] == "balance of 2"


def test_an_update_before_the_same_input_counts_as_a_difference(saver, clerk):
    app = chain(clerk.team(tool=balance), saver=saver)
    app.update_state(CONFIG, {"customer": 1}, "__start__")
    clerk.fail(app, TASK)
    app.update_state(CONFIG, {"customer": 2}, "__start__")
    with pytest.raises(AmbiguousRetryError, match="customer"):
        app.invoke(TASK, CONFIG)


def test_an_update_of_the_past_is_another_job(saver, clerk):
    app = chain(clerk.team(tool=balance), saver=saver)
    app.invoke(TASK | {"customer": 1}, CONFIG)
    before = [*app.get_state_history(CONFIG)][1]
    fork = app.update_state(before.config, {"customer": 2}, "__start__")
    assert app.invoke(None, fork)["result"] == "balance of 2"


def everything(what: str, runtime: ToolRuntime) -> str:
    """Reads the whole state."""
    return f"balance of {runtime.state.get('customer')}"


@pytest.mark.parametrize(
    ("job_keys", "customer", "expected"),
    [
        (["customer"], 1, ["finished"]),
        (["customer"], 2, ["superseded", "finished"]),
        ([], 2, ["finished"]),
    ],
)
def test_job_keys_say_what_identifies_a_job(saver, clerk, job_keys, customer, expected):
    customers = [1]
    app = looked_up(clerk.team(tool=everything, job_keys=job_keys), saver, customers)
    clerk.fail(app, TASK)
    customers[0] = customer
    app.invoke(TASK, CONFIG)
    assert states(saver) == expected


def test_a_misspelt_job_key_is_refused(saver, clerk):
    app = looked_up(clerk.team(job_keys=["costumer"]), saver, [1])
    clerk.fail(app, TASK)
    with pytest.raises(ConfigurationError, match="Did you mean 'customer'"):
        app.invoke(TASK, CONFIG)


@pytest.mark.parametrize("wrap", [lambda team: team, chain])
def test_what_later_nodes_left_in_the_state_is_no_difference(saver, clerk, wrap):
    first = wrap(Clerk().team(tool=everything))
    app = chain(first, lambda _: {"note": "billed"}, wrap(clerk.team(tool=everything)), saver=saver)
    clerk.fail(app, TASK)
    app.invoke(TASK, CONFIG)
    assert states(saver) == ["finished"] * 2


@dataclass
class Context:
    user: str


def whoami(what: str) -> str:
    """Reaches the context without declaring it."""
    return get_runtime().context.user


def test_a_context_that_a_tool_has_read_may_not_differ(saver, clerk):
    app = chain(clerk.team(tool=whoami), saver=saver)
    clerk.fail(app, TASK, context=Context("one"))
    with pytest.raises(AmbiguousRetryError, match=r"context\.user"):
        app.invoke(TASK, CONFIG, context=Context("two"))
    assert app.invoke(TASK, CONFIG, context=Context("one"))["result"] == "one"
    assert states(saver) == ["finished"]


def test_a_setting_may_not_differ(saver, clerk):
    def config(user):
        return {"configurable": {"thread_id": "t", "user": user}}

    app = chain(clerk.team(), saver=saver)
    clerk.fail(app, TASK, config("one"))
    with pytest.raises(AmbiguousRetryError, match=r"configurable\.user"):
        app.invoke(TASK, config("two"))
