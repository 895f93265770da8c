"""A real MCP server in a child process. The models are scripted."""

import asyncio
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt

from victor import (
    ConfigurationError,
    Member,
    OutcomeUnknown,
    UnifiedTeamCoordinator,
    answer,
    approve,
    reject,
    requests,
    respond,
)
from victor.runtime.assignment import Refusal
from victor.testing import ScriptedModel, call
from victor.tools import MCPServer
from victor.tools.mcp.elicitation import _result
from victor.tools.mcp.tool import names_for

COMMAND = [sys.executable, str(Path(__file__).with_name("notes_server.py"))]


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor = listener.fileno()
        with subprocess.Popen([*COMMAND, str(descriptor)], pass_fds=[descriptor]) as server:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            server.kill()


async def text(tool, **args):
    return (await tool.ainvoke(args))[0]["text"]


async def test_a_stdio_server_keeps_state_restarts_after_a_crash_and_ends(monkeypatch, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-credential")
    monkeypatch.setenv("NOTES_OWNER", "me")
    async with MCPServer(command=COMMAND, env={"OWNER": "<${NOTES_OWNER}>"}).open() as listed:
        tools = {tool.name: tool for tool in listed}
        assert [await text(tools["add_note"], text=t) for t in "ab"] == ["1 kept", "2 kept"]
        assert await text(tools["setting"], name="OWNER") == "<me>"
        assert await text(tools["setting"], name="OPENAI_API_KEY") == "-"
        with pytest.raises(Refusal, match="A note needs text"):
            await text(tools["add_note"], text="")
        with pytest.raises(OutcomeUnknown):
            await text(tools["crash"])
        pid = int(await text(tools["setting"], name="pid"))
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    assert capfd.readouterr() == ("", "")


async def test_over_http_tools_ask_unless_policy_allows_them(url, monkeypatch):
    monkeypatch.setenv("NOTES_OWNER", "me")
    server = MCPServer(url=url, headers={"X-Owner": "${NOTES_OWNER}"}, prefix="notes_")
    model = ScriptedModel.by_turn(
        [call("notes_setting", name="x-owner"), call("notes_add_note", text="hello")],
        lambda messages: ", ".join(message.text for message in messages[-2:]),
    )
    member = Member("clerk", model=model, tools=[server], policy={"notes_setting": "allow"})
    team = UnifiedTeamCoordinator("pipeline", [member], checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "t"}}
    paused = await team.ainvoke({"task": "Go."}, config)
    (request,) = requests(paused)
    assert request["name"] == "notes_add_note"
    assert (await team.ainvoke(answer(paused, approve(request)), config))["result"] == "me, 1 kept"


async def test_a_call_that_times_out_is_left_to_a_person(url):
    async with MCPServer(url=url).open():
        pass  # The server is up, so the short time-out below is spent on the call.
    server, model = MCPServer(url=url, timeout=2), ScriptedModel(call("stall"))
    member = Member("clerk", model=model, tools=[server], policy={"*": "allow"})
    team = UnifiedTeamCoordinator("pipeline", [member], checkpointer=InMemorySaver())
    paused = await team.ainvoke({"task": "Go."}, {"configurable": {"thread_id": "t"}})
    assert [request["kind"] for request in requests(paused)] == ["outcome_unknown"]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"command": ["./no-such-server"]}, "./no-such-server is not available"),
        ({"command": ["sh", "-c", "echo no database >&2"]}, "no database"),
        ({"command": ["true"], "env": {"A": "${NOTES_UNSET}"}}, "NOTES_UNSET, which is not set"),
        ({}, "either a command or a url"),
        ({"command": "serve now"}, r"\['serve', 'now'\]"),
        ({"url": "server.py"}, "must start with http"),
        ({"command": ["true"], "headers": {"a": "b"}}, "headers with url"),
    ],
)
async def test_a_server_that_cannot_work_says_why(settings, reason):
    with pytest.raises(ConfigurationError, match=reason):
        async with MCPServer(**settings).open():
            pass


async def test_a_wrong_address_is_named_without_its_credentials(url):
    wrong = url.replace("//", "//me:hidden@") + "-gone?key=hidden"
    with pytest.raises(ConfigurationError, match=f"{url}-gone is not available") as caught:
        async with MCPServer(url=wrong).open():
            pass
    assert "hidden" not in str(caught.value)


CONFIG = {"configurable": {"thread_id": "t"}}
PROTOCOLS = pytest.mark.parametrize("headers", [{}, {"x-old": "1"}], ids=["2026", "2025"])


def clerk(server, *calls, **options):
    model = ScriptedModel.by_turn(*calls, lambda messages: messages[-1].text)
    member = Member("clerk", model=model, tools=[server], policy={"*": "allow"})
    return UnifiedTeamCoordinator("pipeline", [member], checkpointer=InMemorySaver(), **options)


@pytest.fixture
async def tools(url):
    async with MCPServer(url=url).open() as listed:
        yield {tool.name: tool for tool in listed}


async def test_a_gateways_failure_after_the_call_is_left_to_a_person(url, tools):
    team = clerk(MCPServer(url=url), call("add_note", text="after 502"))

    paused = await team.ainvoke({"task": "Go."}, CONFIG)

    assert [request["kind"] for request in requests(paused)] == ["outcome_unknown"]
    assert await text(tools["count"], text="after 502") == "1"


@PROTOCOLS
async def test_calls_at_once_each_fail_in_their_own_way(url, headers):
    ways = {
        "after 500": (OutcomeUnknown, "HTTP 500"),
        "after 504": (OutcomeUnknown, "HTTP 504"),
        "after 200": (OutcomeUnknown, "Unexpected content type"),
        "before 401": (Refusal, "needs a login"),
        "before 429": (Refusal, "HTTP 429"),
    }
    async with MCPServer(url=url, headers=headers).open() as listed:
        tools = {tool.name: tool for tool in listed}
        calls = [text(tools["add_note"], text=way) for way in ways]
        calls += [text(tools["reject"], code=-32602), text(tools["count"], text="none")]
        *failures, count = await asyncio.gather(*calls, return_exceptions=True)

    expected = [*ways.values(), (Refusal, "Not today")]
    for failure, (kind, reason) in zip(failures, expected, strict=True):
        assert (type(failure), reason in str(failure)) == (kind, True), failure
    assert count == "0"


async def test_an_expired_session_is_renewed_and_the_call_made_once(url):
    async with MCPServer(url=url, headers={"x-old": "1"}).open() as listed:
        tools = {tool.name: tool for tool in listed}

        assert "kept" in await text(tools["add_note"], text="expire")
        assert await text(tools["count"], text="expire") == "1"


async def test_a_server_that_wants_a_login_says_so(url):
    with pytest.raises(ConfigurationError, match="needs a login"):
        async with MCPServer(url=url, headers={"x-stranger": "1"}).open():
            pass


async def test_a_dotted_name_works_and_so_does_any_argument(url):
    team = clerk(MCPServer(url=url), call("notes_echo", config={"dry": True}, run_manager="me"))

    assert (await team.ainvoke({"task": "Go."}, CONFIG))["result"] == '[{"dry": true}, "me"]'


def test_names_fit_providers_and_stay_apart():
    names = names_for(["a.b", "a_b", "a/b", "c.d", "x" * 128, "x" * 127])

    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names)
    assert (len(set(names)), names[1], names[3]) == (6, "a_b", "c_d")


async def test_every_shape_of_result_can_be_read(tools):
    def said(words):
        return {"type": "text", "text": words}

    async def shown(*blocks, **more):
        return await tools["result"].ainvoke({"blocks": blocks, **more})

    image = {"type": "image", "data": "eA==", "mimeType": "image/png"}
    audio = {"type": "audio", "data": "eA==", "mimeType": "audio/wav"}
    link = {"type": "resource_link", "uri": "file:///a.csv", "name": "a", "mimeType": "text/csv"}
    blob = {"type": "resource", "resource": {"uri": "a:b", "blob": "eA==", "mimeType": "text/csv"}}

    assert await shown(said("12"), said("7"), blob) == [said("12\n7\nx")]
    assert await shown(structured={"ok": True}) == [said('{"ok":true}')]
    assert await shown(said("ok"), structured={"ok": True}) == [said("ok")]
    assert await shown(link) == [said("[Link to file:///a.csv: a, text/csv]")]
    note, picture = await shown(audio, image)
    assert "audio/wav was returned" in note["text"]
    assert picture == {"type": "image", "base64": "eA==", "mime_type": "image/png"}


@PROTOCOLS
async def test_a_servers_question_is_a_request_whose_answer_holds_for_it_alone(url, tools, headers):
    trip = f"Oslo {len(headers)}"
    team = clerk(MCPServer(url=url, headers=headers), call("book", trip=trip))

    async def reply(paused, words):
        [request] = requests(paused)
        return await team.ainvoke(answer(paused, respond(request, words)), CONFIG)

    first = await team.ainvoke({"task": "Go."}, CONFIG)
    unfit = await reply(first, "a few")
    await text(tools["add_note"], text=f"dearer {trip}")
    dearer = await reply(unfit, "3")
    done = await reply(dearer, {"seats": 2})

    asked = [requests(paused)[0]["description"] for paused in (first, unfit, dearer)]
    assert asked[0].startswith("How many seats at 100 each?\nAnswer with seats (integer).")
    assert "'a few' is not of type 'integer'" in asked[1]
    assert asked[2].startswith("How many seats at 101 each?")
    assert (done["result"], await text(tools["count"], text=trip)) == ("2 booked", "1")


@pytest.mark.parametrize(
    ("last", "result"), [("respond", "2 booked"), ("reject", "A person rejected book. Reason: 2")]
)
async def test_a_question_that_is_answered_live_repeats_no_work(url, tools, last, result):
    decisions = [{"type": "respond", "message": "a few"}, {"type": last, "message": "2"}]
    server = MCPServer(url=url, headers={"x-old": "1"})
    team = clerk(server, call("book", trip=last), approver=lambda request: decisions.pop(0))

    done = await team.ainvoke({"task": "Go."}, CONFIG)

    assert (done["result"], await text(tools["count"], text=f"quoted {last}")) == (result, "1")


async def test_a_rejected_question_ends_the_call(url, tools):
    team = clerk(MCPServer(url=url), call("book", trip="Rome"))
    paused = await team.ainvoke({"task": "Go."}, CONFIG)

    done = await team.ainvoke(answer(paused, *map(reject, requests(paused))), CONFIG)

    assert "rejected" in done["result"]
    assert await text(tools["count"], text="Rome") == "0"


async def test_an_address_to_visit_is_shown_to_a_person(url, tools):
    visit = {"mode": "url", "message": "Link it.", "url": f"{url}/link", "elicitationId": "1"}

    with pytest.raises(GraphInterrupt, match=f"asks you to open {url}/link"):
        await text(tools["reject"], code=-32042, data={"elicitations": [visit]})


def test_no_declines_a_confirmation():
    confirmation = {"type": "object", "properties": {}}

    assert [_result(confirmation, said).action for said in ("yes", "no")] == ["accept", "decline"]
    with pytest.raises(ValueError, match="neither yes nor no"):
        _result(confirmation, "never")
