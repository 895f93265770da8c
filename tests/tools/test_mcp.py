"""A real MCP server in a child process. The models are scripted."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from victor import (
    ConfigurationError,
    Member,
    OutcomeUnknown,
    UnifiedTeamCoordinator,
    answer,
    approve,
    requests,
)
from victor.runtime.assignment import Refusal
from victor.testing import ScriptedModel, call
from victor.tools import MCPServer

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
