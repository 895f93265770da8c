"""What members are told, and how they end as blocked. Every model is scripted."""

import json

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, Field

from tests.support.loopback import PROVIDERS, HttpError, Loopback
from tests.teams.kit import CONFIG, TASK, says, team_of
from victor import Blocked, Member, Parallel, Pipeline, Reflection, TeamError
from victor.testing import ScriptedModel, call
from victor.tools import file_tools

BLOCKED = "<blocked>I have no login.</blocked>"


def told(model, number=0):
    return "\n".join(message.text for message in model.calls[number].messages)


def test_a_member_that_works_alone_is_not_briefed():
    member = says("a", BLOCKED)
    assert team_of(member).invoke(TASK)["result"] == BLOCKED
    assert told(member.model) == TASK["task"]


@pytest.mark.parametrize(("share", "is_told"), [(None, False), (True, True)])
def test_the_task_does_not_pass_a_function_unasked(share, is_told):
    def redact(text):
        return text.replace("4111", "####")

    last = says("last", "Done.")
    team_of(redact, last, formation=Pipeline(share_task=share)).invoke({"task": "Card 4111."})
    assert ("4111" in told(last.model)) == is_told


def test_the_task_is_withheld_on_request_and_as_middleware_redacts_it():
    for options, formation in (
        ({}, Pipeline(share_task=False)),
        ({"middleware": [PIIMiddleware("email")]}, Pipeline()),
    ):
        last = says("last", "Done.")
        team = team_of(says("first", "A user wrote.", **options), last, formation=formation)
        team.invoke({"task": "From a@example.com."})
        assert "a@example.com" not in told(last.model)


def test_an_agent_is_briefed_and_a_graph_of_plain_code_is_not():
    def echo(state):
        return {"messages": [("ai", state["messages"][-1].text.upper())]}

    plain = StateGraph(MessagesState).add_node(echo).add_edge(START, "echo").compile()
    model = ScriptedModel("Done.")
    members = Member("plain", agent=plain), Member("agent", agent=create_agent(model))
    team_of(*members).invoke({"task": "shout"})
    assert "stage 2 of 2" in told(model)
    assert told(model).endswith("## The team's task\nshout\n\n## Your input\nSHOUT")


def test_an_agent_is_briefed_once_in_a_conversation():
    model = ScriptedModel("One.", "Two.")
    members = Member("agent", agent=create_agent(model)), says("b", "B", "B")
    team = team_of(*members, formation="parallel", checkpointer=InMemorySaver())
    for text in ("First.", "Second."):
        team.invoke({"messages": [("user", text)]}, CONFIG)
    assert told(model, 1).count("You work in a team.") == 1


def test_a_nested_teams_members_learn_of_the_outer_team():
    a, b = says("a", "A"), says("b", "B")
    inner = team_of(a, b, formation="parallel", name="inner")
    team_of(says("first", "F"), inner, says("editor", "E", description="Edits.")).invoke(TASK)
    for text in (TASK["task"], "stage 2 of 3", "editor (Edits)", "at the same time"):
        assert text in told(a.model)


@pytest.mark.parametrize("kind", ["model", "graph"])
def test_a_redraft_repeats_nothing_that_the_transcript_holds(kind):
    model = ScriptedModel("A long first draft.", "Short.")
    writer = Member("w", model=model) if kind == "model" else Member("w", agent=create_agent(model))
    check = Reflection(check=lambda draft: len(draft) < 9 or "Cut it.")
    assert team_of(writer, formation=check).invoke(TASK)["result"] == "Short."
    text = told(model, 1)
    for once in (TASK["task"], "A long first draft.", "Cut it.", "Draft 1 of 3 was refused"):
        assert text.count(once) == 1


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_schema_is_sent_once_unless_the_model_ignores_its_tool(provider):
    class City(BaseModel):
        name: str = Field(description="As the locals write it.")

    with Loopback("It is Oslo.", '{"name": "Oslo"}') as server:
        team_of(Member("a", model=server.model(provider), output=City)).invoke(TASK)
    counts = [json.dumps(request.body).count("As the locals") for request in server.requests]
    assert counts == [1, 2]


@pytest.mark.parametrize("kind", ["model", "graph", "function"])
def test_a_blocked_member_fails_the_team_and_goes_on_after_a_resume(kind):
    model, logins = ScriptedModel(BLOCKED, "Fetched."), []

    def fetch(task):
        if not logins:
            raise Blocked("I have no login.")
        return "Fetched."

    agent = {"graph": create_agent(model), "function": fetch}.get(kind)
    first = Member("fetch", agent=agent) if agent else Member("fetch", model=model)
    last = says("last", lambda messages: messages[-1].text[-8:])
    team = team_of(first, last, checkpointer=InMemorySaver())
    with pytest.raises(TeamError, match=r"'fetch' failed: it is blocked: I have no login\."):
        team.invoke(TASK, CONFIG)
    assert not last.model.calls
    logins.append("given")
    assert team.invoke(None, CONFIG)["result"] == "Fetched."


@pytest.mark.parametrize(
    ("reply", "is_blocked"),
    [
        (f"Sorry. {BLOCKED}", True),
        (f"<think>Hm.</think>`{BLOCKED}`", True),
        ("<blocked>No login.", True),
        ("I am sorry, I cannot do this. <blocked>No login", True),
        ("There is one tag. <blocked> gives up.", False),
        ("BLOCKED: spam", False),
        (f"Write {BLOCKED} to give up.", False),
        ("The tag is <blocked>", False),
    ],
)
def test_only_a_reply_that_says_so_is_blocked(reply, is_blocked):
    team = team_of(says("a", reply), says("b", "B"), formation=Parallel(min_successes=1))
    status = team.invoke(TASK)["team_output"]["members"]["a"]["status"]
    assert status == ("failed" if is_blocked else "completed")


@pytest.mark.parametrize("step", [HttpError(400, "I have no login."), BLOCKED])
def test_a_supervisor_must_deal_with_a_refused_or_blocked_worker(step):
    def assign(id):
        return call("delegate", assignments=[{"member_id": id, "task": "Look."}])

    lead = says("lead", assign("a"), "Found.", assign("b"), "Found.")
    with Loopback(always=step) as server:
        members = lead, Member("a", model=server.model("openai")), says("b", "Here.")
        team = team_of(*members, formation="hierarchical", on_failure="return")
        team.invoke(TASK)
    assert "I have no login." in lead.model.calls[1].messages[-1].text
    assert "cannot finish yet" in lead.model.calls[2].messages[-1].text
    assert len(members[2].model.calls) == 1


def test_a_critic_is_told_the_changed_files_and_reads_the_diff(tmp_path):
    steps = call("write_file", path="a.py", content="x = 1\n"), "Written."
    writer = says("writer", *steps, tools=file_tools(tmp_path), policy={"*": "allow"})
    critic = says("critic", call("read_diff"), {"accepted": True})
    team_of(writer, critic, formation="reflection").invoke(TASK)
    assert "## Changed files\na.py" in told(critic.model)
    assert "+x = 1" in critic.model.calls[1].messages[-1].text
