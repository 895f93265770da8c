"""The loopback server, seen through the real clients and through raw requests."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlsplit

import anthropic
import openai
import pytest
from langchain.chat_models import init_chat_model
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import HumanMessage, ToolMessage

from tests.support.anthropic_wire import signature
from tests.support.loopback import (
    KEY,
    PROVIDERS,
    BadKey,
    HttpError,
    Loopback,
    Overflow,
    RawCall,
    Reply,
    Reset,
)
from victor.testing import call

STATUS_ERRORS = (openai.APIStatusError, anthropic.APIStatusError)
CONNECTION_ERRORS = (openai.APIConnectionError, anthropic.APIConnectionError)
TOO_LONG = "exceed the context length|prompt is too long"
THINKING = {"type": "enabled", "budget_tokens": 1024}

each_provider = pytest.mark.parametrize("provider", PROVIDERS)
each_mode = pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def results(turn):
    return [ToolMessage(str(add(**c["args"])), tool_call_id=c["id"]) for c in turn.tool_calls]


@each_provider
@each_mode
async def test_a_tool_loop_runs_on_the_real_client(provider, streaming):
    first = Reply("Adding both — now.", [call("add", a=1, b=2), call("add", a=3, b=4)])
    with Loopback(first, "3 and 7") as server:
        model = server.model(provider, streaming=streaming).bind_tools([add])
        task = HumanMessage("Add them.")
        turn = model.invoke([task])
        answer = await model.ainvoke([task, turn, *results(turn)])
    server.assert_done()
    assert (turn.text, answer.text) == ("Adding both — now.", "3 and 7")
    assert [made["args"] for made in turn.tool_calls] == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert answer.usage_metadata["total_tokens"] == 15
    seen = [(r.provider, r.turn, r.tools, bool(r.body.get("stream"))) for r in server.requests]
    assert seen == [(provider, number, ["add"], streaming) for number in (0, 1)]


@each_provider
def test_the_environment_points_a_model_string_at_the_server(provider, monkeypatch):
    with Loopback(always=lambda request: request.key) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        assert init_chat_model(f"{provider}:loopback").invoke("Hello").text == KEY


@each_mode
def test_thinking_is_accepted_back_only_unchanged(streaming):
    thought = Reply(thinking="The tool can do this.", calls=[call("add", a=1, b=2)])
    with Loopback(thought, "3") as server:
        model = server.model("anthropic", streaming=streaming, thinking=THINKING)
        turn = model.invoke("Add them.")
        history = [HumanMessage("Add them."), turn, *results(turn)]
        assert model.invoke(history).text == "3"
        turn.content[0]["thinking"] += " Or not."
        with pytest.raises(anthropic.BadRequestError, match="invalid signature"):
            model.invoke(history)


@each_provider
@each_mode
def test_cut_off_and_empty_replies(provider, streaming):
    with Loopback(Reply("Half an ans", end="cut_off"), Reply()) as server:
        model = server.model(provider, streaming=streaming)
        cut, empty = model.invoke("Go"), model.invoke("Go")
    field, reason = {
        "openai": ("finish_reason", "length"),
        "anthropic": ("stop_reason", "max_tokens"),
    }[provider]
    assert (cut.text, cut.response_metadata[field]) == ("Half an ans", reason)
    assert (empty.text, empty.tool_calls) == ("", [])


@pytest.mark.parametrize(
    ("provider", "streaming"), [("openai", False), ("openai", True), ("anthropic", True)]
)
def test_malformed_arguments_reach_the_client(provider, streaming):
    with Loopback(RawCall("add", "a=1, b=2")) as server:
        turn = server.model(provider, streaming=streaming).bind_tools([add]).invoke("Go")
    assert [made["args"] for made in turn.invalid_tool_calls] == ["a=1, b=2"]


@each_provider
@each_mode
def test_scripted_failures(provider, streaming):
    with Loopback(HttpError(429, retry_after=7), BadKey(), Overflow(), Reset(), "Fine") as server:
        model = server.model(provider, streaming=streaming)
        with pytest.raises(STATUS_ERRORS) as limited:
            model.invoke("Go")
        with pytest.raises(STATUS_ERRORS, match=f"401.*{KEY}"):
            model.invoke("Go")
        with pytest.raises(STATUS_ERRORS, match=TOO_LONG):
            model.invoke("Go")
        with pytest.raises(CONNECTION_ERRORS):
            model.invoke("Go")
        assert model.invoke("Go").text == "Fine"
    assert (limited.value.status_code, limited.value.response.headers["Retry-After"]) == (429, "7")


@each_provider
def test_a_stream_can_end_early_or_be_dropped(provider):
    with Loopback(Reply("So far", end="early"), always=Reply("So far", end="dropped")) as server:
        model, chunks = server.model(provider, require_finish_signal=True), []
        with pytest.raises(IncompleteStreamError):
            chunks.extend(model.stream("Go"))
        with pytest.raises(CONNECTION_ERRORS):
            chunks.extend(model.stream("Go"))
        with pytest.raises(CONNECTION_ERRORS):
            model.invoke("Go")
    assert "".join(chunk.text for chunk in chunks) == "So far" * 2


@each_provider
def test_a_request_over_the_context_overflows_and_uses_no_step(provider):
    with Loopback("Fits", context=100) as server:
        with pytest.raises(STATUS_ERRORS, match=TOO_LONG):
            server.model(provider).invoke("x" * 100)
        assert server.model(provider).invoke("x").text == "Fits"


def post(server, provider, messages, **fields):
    """A request with no client in between, since the clients mend some faults."""
    url = urlsplit(server.url)
    path = {"openai": "chat/completions", "anthropic": "messages"}[provider]
    body = {"model": "m", "max_tokens": 2048, "messages": messages, **fields}
    connection = HTTPConnection(url.netloc)
    try:
        connection.request("POST", f"{url.path}/v1/{path}", json.dumps(body))
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def calls(*ids, name="add"):
    function = {"name": name, "arguments": "{}"}
    made = [{"id": id_, "type": "function", "function": function} for id_ in ids]
    return {"role": "assistant", "content": None, "tool_calls": made}


def tool(id_):
    return {"role": "tool", "tool_call_id": id_, "content": "3"}


def use(id_):
    return {"type": "tool_use", "id": id_, "name": "add", "input": {}}


def result(id_, **fields):
    return {"type": "tool_result", "tool_use_id": id_, "content": "3", **fields}


TEXT = {"type": "text", "text": "Hello"}
HI = user(TEXT)
THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": signature("m", "Hm.")}
LOOP = [HI, assistant(use("a")), user(result("a"))]

BROKEN = {
    "openai": [
        ("must not be empty", [], {}),
        ("no result directly after", [HI, calls("a")], {}),
        ("no result directly after", [HI, calls("a", "b"), tool("a"), HI], {}),
        ("no result directly after", [HI, calls("a"), HI, tool("a")], {}),
        ("answers no open tool call", [HI, tool("a")], {}),
        ("answers no open tool call", [HI, calls("a"), tool("a"), tool("a")], {}),
        ("must be unique", [HI, calls("a", "a"), tool("a")], {}),
        ("1 to 40 characters", [HI, calls("a" * 41), tool("a" * 41)], {}),
        ("tool name does not match", [HI, calls("a", name="no such"), tool("a")], {}),
        ("turn must not be empty", [HI, {"role": "assistant", "content": ""}, HI], {}),
        ("tool_calls must not be", [HI, assistant(TEXT) | {"tool_calls": []}, HI], {}),
        ("needs content", [user()], {}),
        ("unknown block type", [HI, assistant(THOUGHT, TEXT), HI], {}),
        ("unknown role", [HI | {"role": "human"}], {}),
        ("name does not match", [HI | {"name": "team/writer"}], {}),
        ("tools must not be", [HI], {"tools": []}),
        ("tool_choice needs tools", [HI], {"tool_choice": "required"}),
        ("does not match", [HI], {"tools": [{"type": "function", "function": {"name": "a.b"}}]}),
    ],
    "anthropic": [
        ("must not be empty", [], {}),
        ("max_tokens is required", [HI], {"max_tokens": None}),
        ("first message", [assistant(TEXT), HI], {}),
        ("last message", [HI, assistant(TEXT)], {}),
        ("unknown role", [HI, HI | {"role": "system"}], {}),
        ("no result directly after", [HI, assistant(use("a"))], {}),
        ("no result directly after", [HI, assistant(use("a"), use("b")), user(result("a"))], {}),
        ("no result directly after", [HI, assistant(use("a")), user(TEXT, result("a"))], {}),
        ("answers no open tool call", [user(result("a"))], {}),
        ("answers no open tool call", [*LOOP, user(result("a"))], {}),
        ("ids must be unique", LOOP + LOOP[1:], {}),
        ("tool id does not match", [HI, assistant(use("a:1")), user(result("a:1"))], {}),
        ("must be an object", [HI, assistant(use("a") | {"input": "{"}), LOOP[2]], {}),
        ("error needs content", [*LOOP[:2], user(result("a", content="", is_error=True))], {}),
        ("turn must not be empty", [HI, assistant(), HI], {}),
        ("must not be blank", [HI, assistant(TEXT | {"text": " \n"}), HI], {}),
        ("unknown block type", [HI, assistant({"type": "reasoning"}, TEXT), HI], {}),
        ("unknown fields", [user(TEXT | {"index": 0})], {}),
        ("invalid signature", [HI, assistant(THOUGHT | {"thinking": "Hm!"}, TEXT), HI], {}),
        ("invalid signature", [HI, assistant(THOUGHT, TEXT), HI], {"model": "another"}),
        ("end on a thinking block", [HI, assistant(THOUGHT), HI], {}),
        ("start with its thinking", LOOP, {"thinking": THINKING}),
        ("must not force", [HI], {"thinking": THINKING, "tool_choice": {"type": "any"}}),
        ("names must be unique", [HI], {"tools": [{"name": "add"}] * 2}),
        ("does not match", [HI], {"tools": [{"name": "a.b"}]}),
    ],
}


@pytest.mark.parametrize(
    ("provider", "rule", "messages", "fields"),
    [pytest.param(p, *case, id=f"{p}: {case[0]}") for p in PROVIDERS for case in BROKEN[p]],
)
def test_a_request_that_breaks_a_rule_is_refused(provider, rule, messages, fields):
    with Loopback(always="Fine") as server:
        status, answer = post(server, provider, messages, **fields)
    assert status == 400
    assert rule in json.loads(answer)["error"]["message"]
    with pytest.raises(AssertionError, match=rule):
        server.assert_done()


@pytest.mark.parametrize(
    ("provider", "messages"),
    [
        ("openai", [HI, calls("a", "b"), tool("b"), tool("a"), assistant(TEXT), HI]),
        (
            "anthropic",
            [HI, assistant(use("a"), use("b")), user(result("b")), user(result("a")), HI],
        ),
        ("anthropic", [HI, assistant(THOUGHT, TEXT), HI]),
    ],
)
def test_a_request_within_the_rules_is_answered(provider, messages):
    with Loopback("Fine") as server:
        assert post(server, provider, messages)[0] == 200
    server.assert_done()


def test_an_unused_step_an_extra_request_and_a_failing_step_are_reported():
    with Loopback(lambda request: 1 / 0) as server:
        with pytest.raises(AssertionError, match=r"Unused steps: \[<function"):
            server.assert_done()
        assert [post(server, "openai", [HI])[0] for _ in range(2)] == [400, 400]
    with pytest.raises(AssertionError, match=r"ZeroDivisionError.*no step left"):
        server.assert_done()


def test_requests_are_served_at_once():
    barrier = threading.Barrier(8, timeout=30)
    with Loopback(always=lambda _: str(barrier.wait())) as server, ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda _: post(server, "openai", [HI])[0], range(8)))
    assert statuses == [200] * 8
