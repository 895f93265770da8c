"""The team as an ordinary node: state, placement in a graph, and the four ways to call it."""

import asyncio
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send
from pydantic import BaseModel

from tests.teams.kit import CONFIG, TASK, State, graph_of, says, team_of
from victor import ConfigurationError, Member, TeamFormation, answer, approve, requests
from victor.testing import ScriptedModel


def shout(task):
    return task.upper()


async def test_all_four_calls_give_the_same_result(saver):
    app = graph_of(team_of(shout), saver)
    thread = lambda id: {"configurable": {"thread_id": id}}  # noqa: E731
    streamed = [part async for part in app.astream({"task": "d"}, thread("d"))]
    assert app.invoke({"task": "a"}, thread("a"))["result"] == "A"
    assert (await app.ainvoke({"task": "b"}, thread("b")))["result"] == "B"
    assert next(app.stream({"task": "c"}, thread("c")))["team"]["result"] == "C"
    assert streamed[0]["team"]["result"] == "D"


@pytest.mark.parametrize("formation", [TeamFormation.PIPELINE, "PIPELINE", "Pipeline"])
def test_a_team_runs_alone_without_a_checkpointer(formation):
    output = team_of(shout, formation=formation).invoke({"task": "hi"})
    assert output["result"] == "HI"
    assert output["team_output"]["members"]["shout"]["result"] == "HI"


def test_a_follow_up_carries_on_the_conversation(saver):
    model = ScriptedModel("Paris.", "Two million.")
    app = graph_of(team_of(Member("guide", model=model)), saver, MessagesState)
    app.invoke({"messages": [("user", "Capital of France?")]}, CONFIG)
    output = app.invoke({"messages": [("user", "How large?")]}, CONFIG)
    said = ["Capital of France?", "Paris.", "How large?", "Two million."]
    assert [message.text for message in output["messages"]] == said
    assert [message.text for message in model.calls[1].messages] == said[:3]


def test_a_plain_messages_key_keeps_its_history():
    class Plain(TypedDict):
        messages: list

    output = graph_of(team_of(shout), state=Plain).invoke({"messages": [HumanMessage("hi")]})
    assert [type(message) for message in output["messages"]] == [HumanMessage, AIMessage]


def test_dataclass_and_pydantic_states_work():
    @dataclass
    class Plain:
        task: str
        result: str = ""

    class Typed(BaseModel):
        task: str
        result: str = ""

    for state in (Plain, Typed):
        assert graph_of(team_of(shout), state=state).invoke({"task": "a"})["result"] == "A"


def test_keys_can_be_renamed():
    class Quiz(TypedDict):
        question: str
        reply: str

    team = team_of(shout, keys={"task": "question", "result": "reply"})
    assert graph_of(team, state=Quiz).invoke({"question": "a"}) == {"question": "a", "reply": "A"}
    assert team.invoke({"question": "a"})["reply"] == "A"


def test_a_result_with_nowhere_to_go_fails_before_anything_is_spent():
    class Bare(TypedDict):
        task: str

    member = says("a", "never")
    with pytest.raises(ConfigurationError, match="would be lost"):
        graph_of(team_of(member), state=Bare).invoke(TASK)
    assert not member.model.calls


def test_a_node_function_can_map_its_own_state(saver, mail):
    class Quiz(TypedDict):
        question: str
        reply: str

    def node(state, config):
        return {"reply": mail.team().invoke({"task": state["question"]}, config)["result"]}

    app = graph_of(node, saver, Quiz)
    paused = app.invoke({"question": "Mail them."}, CONFIG)
    assert app.invoke(answer(paused, approve(*requests(paused))), CONFIG)["reply"] == "sent to a"


def test_a_team_pauses_and_resumes_inside_a_subgraph(saver, mail):
    app = graph_of(graph_of(mail.team()), saver)
    paused = app.invoke(TASK, CONFIG)
    assert app.invoke(answer(paused, approve(*requests(paused))), CONFIG)["result"] == "sent to a"
    assert mail.sent == ["a"]


def test_sent_branches_with_one_task_are_separate_runs(saver, mail):
    class Gathered(TypedDict):
        result: Annotated[list[str], operator.add]

    builder = StateGraph(Gathered).add_node("team", mail.team())
    builder.add_conditional_edges(START, lambda _: [Send("team", TASK)] * 2)
    app = builder.compile(checkpointer=saver)
    paused = app.invoke({"result": []}, CONFIG)
    first, second = requests(paused)
    paused = app.invoke(answer(paused, approve(first)), CONFIG)
    assert (mail.sent, requests(paused)) == (["a"], [second])
    assert app.invoke(answer(paused, approve(second)), CONFIG)["result"] == ["sent to a"] * 2


def test_each_pass_of_a_loop_is_a_new_run(saver, mail):
    builder = StateGraph(State).add_node("team", mail.team(policy="allow")).add_edge(START, "team")
    builder.add_conditional_edges("team", lambda _: END if len(mail.sent) == 3 else "team")
    builder.compile(checkpointer=saver).invoke(TASK, CONFIG)
    assert mail.sent == ["a"] * 3


def test_two_teams_side_by_side_double_nothing(saver, mail):
    class Both(TypedDict):
        task: str
        left: str
        right: str
        log: Annotated[list[str], operator.add]

    builder = StateGraph(Both)
    for side in ("left", "right"):
        team = team_of(mail.sender(to=[side]), keys={"result": side})
        builder.add_node(f"{side} team", team).add_edge(START, f"{side} team")
    app = builder.compile(checkpointer=saver)
    paused = app.invoke({**TASK, "log": ["once"]}, CONFIG)
    output = app.invoke(answer(paused, *map(approve, requests(paused))), CONFIG)
    assert output == {**TASK, "left": "sent to left", "right": "sent to right", "log": ["once"]}


async def test_one_instance_serves_many_threads_at_once(saver):
    barrier = asyncio.Barrier(20)

    async def meet(task):
        await barrier.wait()
        return task

    team = team_of(meet, checkpointer=saver)
    calls = [team.ainvoke({"task": f"t{n}"}, {"configurable": {"thread_id": n}}) for n in range(20)]
    assert [o["result"] for o in await asyncio.gather(*calls)] == [f"t{n}" for n in range(20)]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: team_of(), "at least one member"),
        (lambda: team_of(shout, shout), "2 members have the id 'shout'"),
        (lambda: team_of(shout, formation="pipelin"), "Did you mean 'pipeline'"),
        (lambda: team_of(shout, keys={"tsk": "x"}), "Did you mean 'task'"),
        (lambda: team_of(lambda task: task), "has no name"),
        (lambda: Member("a/b", agent=shout), "cannot be a member's id"),
        (lambda: Member("a"), "needs either"),
        (lambda: Member("a", agent=shout, tools=[shout]), "`tools` would have no effect"),
        (lambda: team_of(shout).invoke({"task": " "}), "has no task"),
        (lambda: team_of(shout).invoke({"items": "abc"}), "must be a list"),
        (lambda: team_of(Member("a", model="openai:x")).invoke(TASK), "Set OPENAI_API_KEY"),
    ],
)
def test_a_mistake_is_named(build, message):
    with pytest.raises(ConfigurationError, match=message):
        build()


def test_nesting_has_a_limit():
    team = team_of(shout)
    for _ in range(15):
        team = team_of(team)
    assert team.invoke({"task": "deep"})["result"] == "DEEP"
    with pytest.raises(ConfigurationError, match="16 teams deep"):
        team_of(team)
