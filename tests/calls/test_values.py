"""What is approved is what runs, and what it returns is what the model reads.

Every model here is scripted.
"""

import functools
import operator
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel, field_validator

from tests.calls.ways import calls
from tests.teams.kit import CONFIG, TASK, graph_of, team_of
from victor import Member, TeamState, answer, approve, requests
from victor.calls.traits import as_tool
from victor.testing import ScriptedModel, call

SECRET = "sk-0123456789abcdef"


@pytest.fixture(params=["model", "graph"])
def team_with(request):
    def build(function, args=None, rule="allow"):
        source = as_tool(function)
        model, policy = calls(source.name, **args or {}), {source.name: rule}
        if request.param == "model":
            member = Member("m", model=model, tools=[source], policy=policy)
        else:
            member = Member("m", agent=create_agent(model, [source]), policy=policy)
        return team_of(member, checkpointer=InMemorySaver())

    return build


def approved(team):
    config = {**CONFIG, "callbacks": [BaseCallbackHandler()]}
    paused = team.invoke(TASK, config)
    [request] = requests(paused)
    return request["args"], team.invoke(answer(paused, approve(request)), config)["result"]


NAMES = "config run_manager callbacks args kwargs self schema model_config _private runtime input"


@pytest.mark.parametrize("name", NAMES.split())
def test_any_parameter_name_works(name):
    scope = {}
    exec(f"def deploy(name: str, {name}: dict | None = None): return [name, {name}]", scope)
    seen, args = [], {"name": "web", name: {"dry_run": True}}
    policy = {"deploy": lambda args: seen.append(args) or "ask"}
    member = Member("m", model=calls("deploy", **args), tools=[scope["deploy"]], policy=policy)
    team = team_of(member, checkpointer=InMemorySaver())
    assert (approved(team), seen[0]) == ((args, '["web", {"dry_run": true}]'), args)


def test_a_decorated_tool_may_call_a_parameter_args():
    @tool
    def run(program: str, args: list[str]) -> str:
        """Run."""
        return " ".join([program, *args])

    member = Member("m", model=calls("run", program="ls", args=["-l"]), tools=[run])
    assert team_of(member).invoke(TASK)["result"] == "ls -l"


def test_a_langchain_tool_gets_its_own_argument_called_config(team_with):
    @tool
    async def deploy(config: dict | None = None) -> str:
        """Deploy."""
        return str(config)

    team = team_with(deploy, {"config": {"dry_run": True}}, "ask")
    assert approved(team)[1] == "{'dry_run': True}"


async def later():
    return "awaited"


async def stream():
    yield "a"
    yield "b"


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda: ["12", "7", "30"], '["12", "7", "30"]'),
        (lambda: ("12", "7"), '["12", "7"]'),
        (list, "[]"),
        (lambda: [{"type": "file", "name": "a"}], '[{"type": "file", "name": "a"}]'),
        (lambda: [{"type": "text", "text": word} for word in "ab"], "a\nb"),
        (lambda: (str(number) for number in range(2)), '["0", "1"]'),
        (stream, '["a", "b"]'),
        (later, "awaited"),
        (lambda: "caf\udce9.txt", "caf\ufffd.txt"),
    ],
)
def test_the_model_reads_the_whole_result(team_with, make, read):
    def fetch():
        return make()

    assert team_with(fetch).invoke(TASK, CONFIG)["result"] == read


def test_an_async_tool_behind_a_plain_decorator_runs_when_streamed(team_with):
    async def fetch() -> str:
        return "fetched"

    team = team_with(functools.wraps(fetch)(lambda: fetch()))
    assert [*team.stream(TASK, CONFIG, stream_mode="custom")][-1].text == "fetched"


def test_a_tool_that_is_a_class_keeps_its_state_and_its_own_invoke(team_with):
    class Counter(BaseTool):
        name: str = "count"
        description: str = "Count."
        total: int = 0

        def _run(self, by: int):
            self.total += by
            yield self.total

        def invoke(self, input, config=None, **kwargs):
            entered.append(input["args"])
            return super().invoke(input, config, **kwargs)

    counter, entered = Counter(), []
    assert approved(team_with(counter, {"by": 2}, "ask"))[1] == "[2]"
    assert (counter.total, entered) == (2, [{"by": 2}])


def test_json_text_is_decoded_by_the_schema_before_the_gate(team_with):
    def greet(names: list[str] | None, note: str):
        return f"{len(names)} {note}"

    team = team_with(greet, {"names": '["a", "b"]', "note": "[1]"}, "ask")
    assert approved(team) == ({"names": ["a", "b"], "note": "[1]"}, "2 [1]")


def test_a_rule_sees_the_defaults_of_a_json_schema(team_with):
    schema = {"type": "object", "properties": {"live": {"type": "boolean", "default": True}}}
    deploy = StructuredTool(name="deploy", description="Go.", args_schema=schema, func=lambda: "up")
    team = team_with(deploy, {}, lambda args: "ask" if args["live"] else "allow")
    assert approved(team) == ({}, "up")


def test_an_artifact_reaches_its_event_and_no_key_reaches_the_store(team_with, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", SECRET)

    @tool(response_format="content_and_artifact")
    def draw():
        """Draw."""
        return ["a", SECRET], {"width": 3, "key": SECRET}

    team = team_with(draw)
    [end] = [e for e in team.stream(TASK, CONFIG, stream_mode="custom") if e.kind == "tool_end"]
    assert end.text == '["a", "[redacted]"]'
    assert end.data["artifact"] == {"width": 3, "key": "[redacted]"}
    assert SECRET not in str([team.checkpointer.writes, team.checkpointer.blobs])


class Shop(TeamState):
    refunded: Annotated[list, operator.add]
    last: int


def test_a_command_updates_the_graphs_state_when_the_team_ends():
    refunds = []

    def refund(order: int, id: Annotated[str, InjectedToolCallId]) -> Command:
        refunds.append(order)
        said = [ToolMessage("Refunded.", tool_call_id=id)] * (order == 1)
        return Command(update={"refunded": [order], "last": order, "messages": said})

    def report(messages):
        return " ".join(f"{m.status}: {m.text}" for m in messages if m.type == "tool")

    model = ScriptedModel.by_turn(call("refund", order=1), call("refund", order=2), report)
    policy = {"refund": lambda args: "ask" if args["order"] == 2 else "allow"}
    team = team_of(Member("m", model=model, tools=[refund], policy=policy))
    graph = graph_of(team, InMemorySaver(), Shop)
    paused = graph.invoke({**TASK, "refunded": [0]}, CONFIG)
    done = graph.invoke(answer(paused, approve(*requests(paused))), CONFIG)
    assert (done["result"], refunds) == ("success: Refunded. success: Done.", [1, 2])
    assert (done["refunded"], done["last"]) == ([0, 1, 2], 2)


@pytest.mark.parametrize("injects", [False, True])
def test_a_rule_sees_what_the_schemas_validators_make_of_the_arguments(team_with, injects):
    class Target(BaseModel):
        name: str

        @field_validator("name")
        @classmethod
        def tidy(cls, name):
            return name.strip().lower()

    class Tracked(Target):
        id: Annotated[str, InjectedToolCallId]

    @tool(args_schema=Tracked if injects else Target)
    def drop(name: str, id: str = "") -> str:
        """Drop a database."""
        return f"Dropped {name}"

    def result(name):
        team = team_with(
            drop, {"name": name}, lambda a: "deny" if a == {"name": "prod"} else "allow"
        )
        return team.invoke(TASK, CONFIG)["result"]

    assert (result(" PROD"), result(" QA")) == ("Policy forbids this call of drop.", "Dropped qa")
