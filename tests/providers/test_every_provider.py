"""One suite, through each provider's real client. The server's replies are scripted."""

import base64
import json

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool
from pydantic import BaseModel, RootModel

from tests.support.loopback import (
    APIS,
    KEY,
    BadKey,
    HttpError,
    Loopback,
    Overflow,
    RawCall,
    Reply,
    Reset,
)
from tests.support.stored import contents
from victor import Limits, Member, TeamError, answer, approve, requests
from victor.providers.errors import classify
from victor.testing import call

ADD = call("add", a=1, b=2)
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(10)).decode()
JUNK = base64.b64encode(b"This is no image at all").decode()
PDF = base64.b64encode(b"%PDF-1.7 and so on").decode()

whole = pytest.mark.parametrize("streamed", [False], ids=["whole"])
in_parts = pytest.mark.parametrize("streamed", [True], ids=["streamed"])


@pytest.fixture(params=APIS)
def provider(request):
    return request.param


def sent(server, index=-1):
    return json.dumps(server.requests[index].messages)


def test_a_tool_loop_goes_on_across_a_restart(client):
    first = Reply("Adding.", [ADD, call("add", a=3, b=4)], thinking="Two sums.", input_tokens=100)
    faulty = [Reply(thinking="Only a thought."), call("functions.add up", a=1, b=2)]
    last = Reply("3 and 7", thinking="Done.", commentary="Let me sum up.")
    with Loopback(first, *faulty, last) as server:
        paused = client.run(client.member(server, instructions="Be brief.", policy={"add": "ask"}))
        decisions = answer(paused, *map(approve, requests(paused)))
        done = client.run(client.member(server, instructions="Be brief."), decisions)
    server.assert_done()
    assert (done["result"], sorted(client.effects)) == ("3 and 7", [(1, 2), (3, 4)])
    usage = done["team_output"]["usage"]
    assert (usage["model_calls"], usage["input_tokens"], usage["output_tokens"]) == (4, 130, 20)
    assert {(request.provider, request.key) for request in server.requests} == {
        (client.provider, KEY)
    }
    is_streamed = client.streamed or client.provider == "ollama"
    assert {bool(request.body.get("stream")) for request in server.requests} == {is_streamed}


@whole
def test_a_conversation_is_taken_over_from_another_provider_and_goes_on(client):
    def say(text):
        return {"messages": [HumanMessage(text)]}

    other = "gemini:other" if client.provider == "responses" else "responses:other"
    own = f"{client.provider}:{'gemini-3-pro' if client.provider == 'gemini' else 'loopback'}"
    adding = Reply(calls=[ADD], thinking="A sum.")
    with Loopback(adding, adding, "One", adding, "Two") as server:
        paused = client.run(client.member(server, other, policy={"add": "ask"}), say("First"))
        member = client.member(server, own)
        assert client.run(member, answer(paused, approve(*requests(paused))))["result"] == "One"
        assert client.run(member, say("Second"))["result"] == "Two"
    server.assert_done()
    assert ("First" in sent(server), len(client.effects)) == (True, 3)


@in_parts
def test_a_broken_reply_repeats_only_its_call_and_the_client_adds_none(client):
    ends = ("early", "dropped", "error")
    failures = [HttpError(500), Reset(), *(Reply("So far", [ADD], end=end) for end in ends)]
    with Loopback(*failures, "Done") as server:
        done = client.run(client.member(server), limits=Limits(model_retries=5))
    server.assert_done()
    assert (done["result"], client.effects) == ("Done", [])
    # In a stream, these two report the error as an overload, which is not counted.
    is_refused = client.streamed and client.provider in ("anthropic", "gemini")
    assert done["team_output"]["usage"]["model_calls"] == 6 - is_refused


QUOTAS = {
    "anthropic": HttpError(400, "Your credit balance is too low to access the API."),
    "bedrock": HttpError(429, "Too many tokens per day, please wait before trying again."),
    "gemini": HttpError(429, retry_after=36, code="GenerateRequestsPerDayPerProjectPerModel"),
    "ollama": HttpError(402),
    "openai": HttpError(429, code="insufficient_quota"),
    "openrouter": HttpError(402),
    "responses": HttpError(429, code="insufficient_quota"),
}


async def test_errors_are_sorted_by_what_can_be_done(provider, streamed):
    kinds = [
        (HttpError(429, retry_after=7), "rate_limit"),
        (HttpError(503, "The model is overloaded."), "rate_limit"),
        (HttpError(502), "transient"),
        (QUOTAS[provider], "quota"),
        (Overflow(), "overflow"),
        (HttpError(413), "overflow"),
        (HttpError(400), "permanent"),
        (BadKey(), "permanent"),
    ]
    faults = []
    with Loopback(*(step for step, _ in kinds)) as server:
        model = server.model(provider, streaming=streamed)
        for _ in kinds:
            try:
                await model.ainvoke("Go")
            except Exception as error:
                faults.append(classify(error))
    assert [fault.kind for fault in faults] == [kind for _, kind in kinds]
    assert faults[0].wait == (None if provider in ("bedrock", "ollama") else 7)


@whole
def test_a_key_that_the_provider_quotes_is_not_stored(client):
    with Loopback(BadKey()) as server, pytest.raises(TeamError, match=r"\[redacted\] is wrong"):
        client.run(client.member(server))
    assert KEY.encode() not in contents(client.path)


BAD_ENDINGS = {
    "anthropic": ["refusal", "a_reason_from_next_year"],
    "bedrock": ["content_filtered", "malformed_model_output"],
    "gemini": ["RECITATION", "OTHER"],
    "ollama": ["length", "unload"],
    "openai": ["model_length", "insufficient_system_resource"],
    "openrouter": ["error", "length"],
    "responses": ["content_filter", "max_output_tokens"],
}


@pytest.mark.parametrize(("kind", "streamed"), [("model", False), ("graph", True)])
def test_half_a_sentence_is_no_answer(client, kind):
    halves = [Reply("Half a sen", finish=reason) for reason in BAD_ENDINGS[client.provider]]
    with Loopback(*halves, "<think>Again.</think>\nWhole.") as server:
        member = client.member(server)
        if kind == "graph":
            member = Member("m", agent=create_agent(server.model(client.provider, streaming=True)))
        assert client.run(member)["result"] == "Whole."
    server.assert_done()


@in_parts
def test_a_graphs_stream_that_ends_early_is_no_answer(client):
    with Loopback(Reply("Half", end="early"), Reply("Whole.", commentary="Well.")) as server:
        agent = create_agent(server.model(client.provider, streaming=True))
        assert client.run(Member("m", agent=agent))["result"] == "Whole."
    server.assert_done()


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@whole
def test_arguments_that_are_a_string_go_back_to_the_model(client):
    with Loopback(RawCall("add", json.dumps('{"a": 1, "b": 2}')), ADD, "3") as server:
        assert client.run(client.member(server))["result"] == "3"
    server.assert_done()
    assert client.effects == [(1, 2)]
    assert "did not run" in sent(server, 1)


class Tree(BaseModel):
    name: str
    children: list["Tree"] = []


@whole
@pytest.mark.parametrize(
    ("output", "given", "result"),
    [
        (Tree, call("Tree", name="a"), '{"name":"a","children":[]}'),
        (RootModel[list[int]], call("RootModel_list_int__", value=[1, 2]), "[1,2]"),
    ],
    ids=["recursive", "list"],
)
def test_every_schema_is_offered_as_an_object(client, output, given, result):
    either = {"anyOf": [{"properties": {name: {"type": "string"}}} for name in ("id", "path")]}
    find = StructuredTool(name="find", description="Find.", args_schema=either, func=dict)
    with Loopback(given) as server:
        assert client.run(client.member(server, tools=[find], output=output))["result"] == result
    server.assert_done()
    assert "find" in server.requests[0].tools


def looking_at(*blocks):
    def look():
        """Look."""
        return [{"type": "text", "text": "Here."}, *blocks]

    return [look]


@whole
def test_attachments_are_sent_as_the_provider_takes_them_or_left_out_with_a_note(client):
    tools = looking_at(
        {"type": "image", "base64": PNG, "mime_type": "image/png"},
        {"type": "image", "base64": JUNK, "mime_type": "image/svg+xml"},
        {"type": "file", "base64": PDF, "mime_type": "application/pdf"},
    )
    with Loopback([call("look"), call("add", a=1, b=2)], "Seen") as server:
        member = client.member(server, tools=[*tools, *client.member(server).tools])
        assert client.run(member)["result"] == "Seen"
    server.assert_done()
    assert (PNG in sent(server), JUNK in sent(server)) == (True, False)
    assert "(image/svg+xml) is left out" in sent(server)
    assert (PDF in sent(server)) is (client.provider != "ollama")


@whole
def test_an_attachment_that_the_provider_refuses_does_not_hold_up_the_run(client):
    photo = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    task = {"messages": [HumanMessage([{"type": "text", "text": "Compare."}, photo])]}
    tools = looking_at({"type": "image", "base64": JUNK, "mime_type": "image/png"})
    with Loopback(call("look"), ADD, "Seen") as server:
        member = client.member(server, tools=[*tools, *client.member(server).tools])
        assert client.run(member, task)["result"] == "Seen"
    assert len(server.problems) == 1
    assert (PNG in sent(server), JUNK in sent(server)) == (True, False)
    assert "the provider refused" in sent(server)


@whole
@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_no_attachment_holds_up_a_graph(client):
    photo = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
    task = {"messages": [HumanMessage([{"type": "text", "text": "Compare."}, photo])]}
    tools = looking_at({"type": "image", "base64": JUNK, "mime_type": "image/png"})
    with Loopback(call("look"), ADD, "Seen") as server:
        agent = create_agent(server.model(client.provider), [*tools, *client.member(server).tools])
        assert client.run(Member("m", agent=agent), task)["result"] == "Seen"
    assert (PNG in sent(server), JUNK in sent(server)) == (True, False)
    assert "the provider refused" in sent(server)
    assert server.requests[-1].messages[:3] == server.requests[-2].messages[:3]
