"""However the team's node comes to run again, it finds the same run."""

import asyncio

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy

from tests.teams.kit import CONFIG, TASK, Mail, State, graph_of, team_of
from victor import Member, TeamError, answer, approve, requests
from victor.testing import ScriptedModel

RETRY = RetryPolicy(initial_interval=0, jitter=False, retry_on=TeamError)


def failing_once():
    tries = []

    def check(task):
        tries.append(task)
        if len(tries) == 1:
            raise ConnectionError
        return "checked"

    return Member("check", agent=check)


def with_policy(team):
    builder = StateGraph(State).add_node("team", team, retry_policy=RETRY)
    return builder.add_edge(START, "team").compile(checkpointer=InMemorySaver())


def with_retry(team):
    return graph_of(team.with_retry(wait_exponential_jitter=False), InMemorySaver())


def with_a_loop(team):
    def node(state):
        try:
            return team.invoke(state)
        except TeamError:
            return team.invoke(state)

    return graph_of(node, InMemorySaver())


@pytest.mark.parametrize("retrying", [with_policy, with_retry, with_a_loop])
def test_a_retry_repeats_only_what_failed(retrying):
    mail = Mail()
    members = mail.sender(policy="allow"), failing_once(), mail.sender("last", to="b")
    app = retrying(team_of(*members))
    paused = app.invoke(TASK, CONFIG)
    assert mail.sent == ["a"]
    done = app.invoke(answer(paused, *map(approve, requests(paused))), CONFIG)
    assert (done["result"], mail.sent) == ("sent to b", ["a", "b"])


def test_a_policy_that_retries_the_rest_of_a_node_does_not_run_its_team_again():
    mail, check = Mail(), failing_once().agent
    team = mail.team(policy="allow")

    def node(state):
        return {"result": check(team.invoke(state)["result"])}

    policy = RETRY._replace(retry_on=ConnectionError)
    builder = StateGraph(State).add_node("team", node, retry_policy=policy).add_edge(START, "team")
    builder.compile(checkpointer=InMemorySaver()).invoke(TASK, CONFIG)
    assert mail.sent == ["a"]


def test_a_node_that_asks_twice_for_one_task_gets_two_runs():
    mail = Mail()
    team = mail.team(policy="allow")
    app = graph_of(lambda state: team.invoke(state) | team.invoke(state), InMemorySaver())
    app.invoke(TASK, CONFIG)
    assert mail.sent == ["a", "a"]


async def test_a_node_may_reach_its_teams_in_another_order():
    mail, order = Mail(), ["x", "y"]
    team = mail.team(policy="allow")

    async def node(state):
        await asyncio.gather(*(team.ainvoke({"task": task}) for task in order))
        order.reverse()
        if order == ["y", "x"]:
            raise ConnectionError

    app = graph_of(node, InMemorySaver())
    with pytest.raises(ConnectionError):
        await app.ainvoke(TASK, CONFIG)
    await app.ainvoke(None, CONFIG)
    assert mail.sent == ["a", "a"]


def test_the_same_words_about_another_image_are_another_task():
    def about(url):
        content = [{"type": "text", "text": "Describe it."}, {"type": "image", "url": url}]
        return {"messages": [HumanMessage(content)]}

    def describe(messages):
        return [m.content[-1]["url"] for m in messages if isinstance(m.content, list)][-1]

    seer = Member("seer", model=ScriptedModel.always(describe))
    app = team_of(seer, failing_once()).graph(InMemorySaver())
    with pytest.raises(TeamError):
        app.invoke(about("cat"), CONFIG)
    assert app.invoke(about("dog"), CONFIG)["team_output"]["members"]["seer"]["result"] == "dog"
