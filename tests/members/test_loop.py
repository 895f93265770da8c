import asyncio
import re
import threading
from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import InjectedToolCallId, ToolException, tool
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from tests.support.stored import contents
from tests.teams.kit import TASK, graph_of, says, team_of
from victor import Member, Parallel, SqliteCheckpointer, TeamError
from victor.testing import ScriptedModel, call


class Score(BaseModel):
    points: int


def echo(messages):
    return str(messages[-1].text)


def add(a: int, b: int):
    return a + b


def result_of(*steps, **options):
    return team_of(says("m", *steps, **options)).invoke(TASK)["result"]


def test_the_calls_of_a_turn_overlap_whether_blocking_or_async():
    barrier = threading.Barrier(41, timeout=30)

    def blocking():
        return barrier.wait()

    async def awaiting():
        return await asyncio.to_thread(barrier.wait)

    member = says(
        "m", [call("blocking")] * 40 + [call("awaiting")], "ok", tools=[blocking, awaiting]
    )
    team_of(member).invoke(TASK)
    assert sorted(int(m.text) for m in member.model.calls[1].messages[2:]) == list(range(41))


def test_a_tool_gets_config_state_store_runtime_and_its_id():
    @tool
    def inspect(
        config: RunnableConfig,
        task: Annotated[str, InjectedState("task")],
        store: Annotated[object, InjectedStore()],
        runtime: ToolRuntime[dict],
        id: Annotated[str, InjectedToolCallId],
    ):
        """Look around."""
        same = store is runtime.store and id == runtime.tool_call_id
        return f"{config['configurable']['user']} {task} {runtime.context} {same}"

    app = graph_of(
        team_of(says("m", call("inspect"), echo, tools=[inspect])), store=InMemoryStore()
    )
    output = app.invoke({"task": "go"}, {"configurable": {"user": "u1"}}, context={"plan": 1})
    assert output["result"] == "u1 go {'plan': 1} True"


def fail():
    raise ToolException("Out of paper.")


def leave():
    raise SystemExit(3)


@pytest.mark.parametrize(
    ("step", "told"),
    [
        (call("add", a=1, b="two"), "b: Input should be a valid integer"),
        (call("add", a=1, b=2, c=3), "no argument 'c'"),
        (call("ad", a=1), "Did you mean 'add'"),
        (call("fail"), "Out of paper."),
        (call("leave"), "SystemExit: 3"),
        (AIMessage("", invalid_tool_calls=[{"name": "add", "args": "{", "id": "1"}]), "valid JSON"),
        (AIMessage(" "), "was empty"),
        (AIMessage("Half an ans", response_metadata={"finish_reason": "length"}), "cut off"),
    ],
)
def test_the_model_is_told_what_to_correct(step, told):
    member = says("m", step, echo, tools=[add, fail, leave])
    assert told in team_of(member).invoke(TASK)["result"]
    assert all(m.text.strip() or m.tool_calls for m in member.model.calls[1].messages)


def test_a_healthy_long_member_finishes():
    assert result_of(*[call("add", a=n, b=1) for n in range(60)], "done", tools=[add]) == "done"


def test_a_tool_can_return_directly():
    assert (
        result_of(call("add", a=1, b=2), tools=[tool(return_direct=True, description="Add.")(add)])
        == "3"
    )


@pytest.mark.parametrize(
    "steps",
    [
        [call("Score", points=3)],
        [{"points": 3}],
        ['```json\n{"points": 3}\n```'],
        ['I would say {"points": 9}.', call("Score", points="many"), call("Score", points=3)],
        [[call("add", a=1, b=2), call("Score", points=9)], call("Score", points=3)],
    ],
)
def test_a_structured_answer_is_validated_and_asked_again(steps):
    assert result_of(*steps, output=Score, tools=[add]) == '{"points":3}'


def test_asking_again_is_bounded():
    with pytest.raises(TeamError, match="no usable answer in 3 tries"):
        result_of("a", "b", "c", output=Score)


def test_long_outputs_are_cut_for_their_reader_who_can_fetch_the_rest():
    def fetch_last(messages):
        marks = re.findall(r"read_more\(ref='(\w+)', start=(\d+)\)", messages[-1].text)
        assert len(marks) == 7
        return call("read_more", ref=marks[-1][0], start=int(marks[-1][1]))

    writers = [says(f"w{n}", f"{n}" * 29_997 + "end") for n in range(7)]
    reader = says("reader", fetch_last, lambda messages: messages[-1].text * 4)
    result = team_of(*writers, reader, formation=Parallel(aggregator="reader")).invoke(TASK)[
        "result"
    ]
    assert len(result) > 30_000
    assert result.endswith("666end")


def test_a_huge_result_is_bounded_in_the_store(tmp_path):
    def dump():
        return "x" * 20_000_000

    with SqliteCheckpointer(tmp_path / "s.db") as saver:
        team = team_of(says("m", call("dump"), echo, tools=[dump]), checkpointer=saver)
        assert "read_more" in team.invoke(TASK, {"configurable": {"thread_id": "t"}})["result"]
    assert len(contents(tmp_path / "s.db")) < 2_000_000


def test_an_image_from_a_tool_reaches_the_model():
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}

    def shoot():
        return [{"type": "text", "text": "The screen."}, image]

    model = ScriptedModel(call("shoot"), "seen")
    team_of(Member("m", model=model, tools=[shoot])).invoke(TASK)
    assert model.calls[1].messages[-1].content[1] == image
