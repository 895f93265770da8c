"""What is sent to each provider keeps to its rules, whatever the model has said."""

import json

import pytest
from langchain.agents import create_agent
from pydantic import BaseModel

from tests.support.anthropic_wire import signature
from tests.support.loopback import KEY, HttpError, Loopback, RawCall, Reply
from victor import (
    ConfigurationError,
    Member,
    Price,
    TeamError,
    UnifiedTeamCoordinator,
    answer,
    approve,
    requests,
)
from victor.testing import call

ADD = call("add", a=1, b=2)
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}

only_anthropic = pytest.mark.parametrize("provider", ["anthropic"])


class City(BaseModel):
    name: str


def told(server):
    return json.dumps(server.requests[-1].messages[-1])


def test_a_tool_loop_with_its_usage_and_cost(client):
    first = Reply("Adding.", [ADD, call("add", a=3, b=4)], input_tokens=100, output_tokens=20)
    with Loopback(first, "3 and 7", keep_alive=True) as server:
        done = client.run(client.member(server, instructions="Be brief.", price=Price(2, 10)))
    server.assert_done()
    assert (done["result"], sorted(client.effects)) == ("3 and 7", [(1, 2), (3, 4)])
    usage = done["team_output"]["usage"]
    assert (usage["model_calls"], usage["input_tokens"], usage["output_tokens"]) == (2, 110, 25)
    assert usage["cost"] == pytest.approx(470e-6)
    assert [bool(r.body.get("stream")) for r in server.requests] == [client.streamed] * 2


@pytest.mark.parametrize("mode", ["custom", "messages"])
async def test_tokens_reach_an_async_stream_under_the_members_name(provider, mode):
    with Loopback("A reply in several parts") as server:
        team = UnifiedTeamCoordinator("pipeline", [Member("m", model=server.model(provider))])
        events = [event async for event in team.astream({"task": "Go"}, stream_mode=mode)]
    if mode == "custom":
        parts = [e.text for e in events if (e.kind, e.member) == ("token", "m")]
    else:
        parts = [chunk.text for chunk, meta in events if meta.get("victor_member") == "m"]
    assert [part for part in parts if part] == ["A reply ", "in sever", "al parts"]


def test_one_client_serves_blocking_calls_on_a_kept_connection(provider, monkeypatch):
    """The names are of real models, whose profiles set the client's defaults."""
    name = {"openai": "gpt-4.1", "anthropic": "claude-sonnet-4-5"}[provider]
    with Loopback(always="Fine", keep_alive=True) as server:
        for variable, value in server.env.items():
            monkeypatch.setenv(variable, value)
        team = UnifiedTeamCoordinator("pipeline", [Member("m", model=f"{provider}:{name}")])
        assert [team.invoke({"task": "Go"})["result"] for _ in range(3)] == ["Fine"] * 3
    assert [request.key for request in server.requests] == [KEY] * 3


def test_a_missing_key_is_named_and_a_local_server_needs_none(provider):
    def run(**options):
        member = Member("m", model=f"{provider}:loopback", model_options=options)
        return UnifiedTeamCoordinator("pipeline", [member]).invoke({"task": "Go"})

    with pytest.raises(ConfigurationError, match=f"Set {provider.upper()}_API_KEY"):
        run()
    with Loopback("Fine") as server:
        url = server.env[f"{provider.upper()}_BASE_URL"]
        assert run(base_url=url, max_tokens=77)["result"] == "Fine"
    assert 77 in server.requests[0].body.values()


@pytest.mark.parametrize(
    ("reply", "problem"),
    [
        (Reply(), "empty"),
        (Reply(" \n"), "empty"),
        (Reply("Half an ans", end="cut_off"), "cut off"),
        (Reply(calls=[RawCall("add", '{"a": 1, "b": 2')], end="cut_off"), "cut off"),
        (Reply("Adding.", [RawCall("add", "a=1, b=2")]), "valid JSON|do not fit"),
        (Reply(calls=[call("add_up", a=1, b=2)]), "no tool|not a valid tool"),
    ],
    ids=["empty", "blank", "cut text", "cut call", "not JSON", "unknown tool"],
)
@pytest.mark.parametrize("kind", ["model", "graph"])
def test_a_faulty_turn_runs_nothing_and_can_be_corrected(client, reply, problem, kind):
    with Loopback(reply, "Better") as server:
        member = client.member(server)
        if kind == "graph":
            model = server.model(client.provider, streaming=client.streamed)
            member = Member("m", agent=create_agent(model, member.tools))
        assert client.run(member)["result"] == "Better"
    server.assert_done()
    assert any(words in told(server) for words in problem.split("|"))
    assert client.effects == []


@pytest.mark.parametrize("kind", ["model", "graph"])
@pytest.mark.parametrize("mode", ["setting", "custom", "messages"])
async def test_a_streamed_call_that_the_client_had_to_close_does_not_run(provider, mode, kind):
    paid = []

    def pay(amount: int):
        """Pay."""
        paid.append(amount)

    with Loopback([RawCall("pay", '{"amount": 12'), call("pay", amount=3)], "Done") as server:
        model = server.model(provider, **{"streaming": True} if mode == "setting" else {})
        member = Member("m", model=model, tools=[pay])
        member = Member("m", agent=create_agent(model, [pay])) if kind == "graph" else member
        team = UnifiedTeamCoordinator("pipeline", [member])
        modes = "values" if mode == "setting" else mode
        assert [e async for e in team.astream({"task": "Go"}, stream_mode=modes, subgraphs=True)]
    server.assert_done()
    assert paid == [3]
    assert "not valid JSON" in json.dumps(server.requests[-1].messages)


def test_a_tool_name_that_providers_forbid_is_not_sent_back(client):
    with Loopback(call("functions.add up", a=1, b=2), "Better") as server:
        assert client.run(client.member(server))["result"] == "Better"
    server.assert_done()


def test_a_graph_runs_no_call_of_a_reply_that_was_cut_off(client):
    with Loopback(Reply(calls=[ADD], end="cut_off"), "Done") as server:
        model = server.model(client.provider, streaming=client.streamed)
        client.run(Member("m", agent=create_agent(model, client.member(server).tools)))
    server.assert_done()
    assert ("cut off" in told(server), client.effects) == (True, [])


def test_an_answer_that_is_always_cut_off_is_never_complete(client):
    with Loopback(always=Reply("Half", end="cut_off")) as server, pytest.raises(TeamError):
        client.run(client.member(server))
    assert (len(server.requests), server.problems) == (3, [])


@pytest.mark.parametrize("good", [call("City", name="Paris"), '```json\n{"name": "Paris"}\n```'])
def test_a_structured_answer_needs_no_tool_choice(client, good):
    with Loopback("It is Paris.", call("City", name=1), good) as server:
        assert client.run(client.member(server, output=City))["result"] == '{"name":"Paris"}'
    server.assert_done()
    assert not any("tool_choice" in request.body for request in server.requests)


def test_an_overflow_clears_old_results_and_keeps_the_task(client):
    def read(page: int) -> str:
        """Read."""
        return "x" * 1000

    with Loopback(*[call("read", page=n) for n in range(6)], "Done", context=5000) as server:
        assert client.run(client.member(server, tools=[read]))["result"] == "Done"
    server.assert_done()
    assert len(server.requests) > 7
    assert "Go" in json.dumps(server.requests[-1].messages[0])


@only_anthropic
@pytest.mark.parametrize(
    ("successor", "is_author"),
    [("anthropic:loopback", True), ("anthropic:another", False), ("openai:loopback", False)],
)
def test_signed_thinking_goes_back_only_to_its_author_after_a_restart(client, successor, is_author):
    thought = Reply("\n\n", [ADD], thinking="The tool can do this.")
    with Loopback(thought, "3") as server:
        paused = client.run(client.member(server, options=THINKING, policy={"add": "ask"}))
        member = client.member(server, successor, options=THINKING if is_author else {})
        assert client.run(member, answer(paused, approve(*requests(paused))))["result"] == "3"
    server.assert_done()
    sent = json.dumps(server.requests[-1].messages)
    assert (signature("loopback", thought.thinking) in sent) is is_author
    assert (thought.thinking in sent) is is_author


@only_anthropic
@pytest.mark.parametrize("calls", [[], [RawCall("add", '{"a": 1')]], ids=["in thought", "in call"])
def test_a_thinking_model_goes_on_after_it_was_cut_off(client, calls):
    with Loopback(Reply(calls=calls, thinking="Let me see.", end="cut_off"), "3") as server:
        assert client.run(client.member(server, options=THINKING))["result"] == "3"
    server.assert_done()


@pytest.mark.parametrize("provider", ["openai"])
def test_calls_made_by_one_provider_are_carried_on_by_the_other(client):
    with Loopback(Reply("Adding.", [ADD]), "3") as server:
        paused = client.run(client.member(server, policy={"add": "ask"}))
        member = client.member(server, "anthropic:loopback")
        assert client.run(member, answer(paused, approve(*requests(paused))))["result"] == "3"
    server.assert_done()


@pytest.mark.parametrize("first", ["openai:loopback", "anthropic:loopback", "anthropic:another"])
@only_anthropic
def test_a_thinking_model_takes_over_in_the_middle_of_a_tool_loop(client, first):
    theirs = Reply("Adding.", [ADD], thinking="Theirs." if "another" in first else "")
    own = Reply(calls=[call("add", a=3, b=4)], thinking="Once more.")
    with Loopback(theirs, own, "7") as server:
        paused = client.run(client.member(server, first, policy={"add": "ask"}))
        member = client.member(server, options=THINKING)
        assert client.run(member, answer(paused, approve(*requests(paused))))["result"] == "7"
    server.assert_done()
    sent = json.dumps(server.requests[-1].messages)
    assert client.effects == [(1, 2), (3, 4)]
    assert ("Adding." in sent, "Theirs." in sent) == (True, False)
    assert signature("loopback", own.thinking) in sent


@only_anthropic
def test_a_tool_loop_goes_on_once_its_only_thinking_block_is_left_out(client):
    def reply(request):
        if "write a summary" in json.dumps(request.messages[-1]):
            return "I have added."
        if (count := len(client.effects)) == 6:
            return "Done"
        return Reply("x" * 1000, [call("add", a=count, b=1)], thinking="" if count else "Read on.")

    with Loopback(always=reply) as server:
        member = client.member(server, options=THINKING, context_tokens=1600)
        assert client.run(member)["result"] == "Done"
    server.assert_done()
    assert "Read on." not in json.dumps(server.requests[-1].messages)


@only_anthropic
def test_thinking_that_the_provider_refuses_to_take_back_is_left_out(client):
    """Some models bind a block to all that came before it, which new instructions change."""
    refusal = HttpError(400, "messages.1.content.0: Invalid `signature` in `thinking` block.")
    thought = Reply(calls=[ADD], thinking="The tool can do this.")
    with Loopback(thought, refusal, thought, "3") as server:
        assert client.run(client.member(server, options=THINKING))["result"] == "3"
    server.assert_done()
    signed = ["signature" in json.dumps(request.messages) for request in server.requests]
    assert signed == [False, True, False, False]
