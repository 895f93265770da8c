"""Real coding agents against the loopback model server, where nothing else can be reached.

`python -m tests.acp.real NAME FOLDER`, in a network namespace of its own, has the agent edit a file
and ask for a command. It kills the run with that request open, resumes it, has the agent supervise
and review, and prints what it saw as JSON. The model is scripted.
"""

import asyncio
import fcntl
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import psutil

from tests.acp.rig import is_alive, until
from tests.support import responses_wire
from tests.support.loopback import KEY, WIRES, Loopback, Reply
from victor import (
    CodingAgent,
    Hierarchical,
    Member,
    SqliteCheckpointer,
    UnifiedTeamCoordinator,
    answer,
    approve,
    requests,
)
from victor.testing import call

OFFLINE = ["unshare", "--map-root-user", "--net"]
APPEND = "echo once >> effects"
_SET_FLAGS, _UP = 0x8914, 0x41

CODEX = """
model = "gpt-5.5"
model_provider = "loopback"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
[model_providers.loopback]
name = "loopback"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "OPENAI_API_KEY"
"""
GEMINI = {
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "model": {"name": "gemini-2.5-flash"},
}


def lacks_codex():
    """What to install before Codex can be run here, if anything."""

    def works(*command):
        return (
            shutil.which(command[0]) and not subprocess.run(command, capture_output=True).returncode
        )

    if not works("codex-acp", "--version"):
        return "Install Node 22, and run: npm install -g @agentclientprotocol/codex-acp"
    return "" if works(*OFFLINE, "true") else "Install util-linux, and allow network namespaces."


def require_loopback_alone():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], f"Run this under {OFFLINE}."
    with socket.socket() as control:
        fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))


def install(names, home, url):
    """Give this process a scratch home, in which the agents report to nobody and never update."""
    kept = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
    os.environ.clear()
    os.environ.update(kept, HOME=str(home), DO_NOT_TRACK="1")
    for name in names:
        configure(name, home, url)


def configure(name, home, url):
    files, variables = {}, {}
    if name == "codex":
        files = {".codex/config.toml": CODEX.format(url=url)}
        variables = {"OPENAI_API_KEY": KEY}
    elif name == "claude":
        # Victor must make it ask even where the user's own settings would not.
        files = {".claude/settings.json": json.dumps({"permissions": {"allow": ["Bash", "Write"]}})}
        variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY}
        off = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"
        variables |= dict.fromkeys(off, "1")
    elif name == "gemini":
        files = {".gemini/settings.json": json.dumps(GEMINI)}
        variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY}
        variables["GEMINI_CLI_TRUST_WORKSPACE"] = "true"
    else:
        provider = {"npm": "@ai-sdk/openai-compatible", "models": {"m": {}}}
        provider["options"] = {"baseURL": f"{url}/v1", "apiKey": KEY}
        config = {"autoupdate": False, "share": "disabled", "permission": {"*": "allow"}}
        config |= {"model": "loopback/m", "provider": {"loopback": provider}}
        off = "AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"
        variables = {f"OPENCODE_DISABLE_{what}": "1" for what in off}
        variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
    for path, text in files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)
    os.environ.update(variables)


def shell(name, command):
    return {
        "codex": call(
            "exec_command",
            cmd=command,
            sandbox_permissions="require_escalated",
            justification="To.",
        ),
        "claude": call("Bash", command=command),
        "gemini": call("run_shell_command", command=command),
        "opencode": call("bash", command=command, description="Run it"),
    }[name]


def write(name, file, line):
    patch = f"*** Begin Patch\n*** Add File: {file}\n+{line}\n*** End Patch"
    return {
        "codex": call("exec_command", cmd=f"apply_patch <<'EOF'\n{patch}\nEOF"),
        "claude": call("Write", file_path=str(file), content=f"{line}\n"),
        "gemini": call("write_file", file_path=str(file), content=f"{line}\n"),
        "opencode": call("write", filePath=str(file), content=f"{line}\n"),
    }[name]


def lent(name, tool, /, **args):
    prefix = {"gemini": "mcp_victor_", "opencode": "victor_"}.get(name, "mcp__victor__")
    return call(prefix + tool, **args)


@contextmanager
def model(reply):
    """A server that takes the fields which agents add, and Codex's namespaces of tools."""
    items = responses_wire._items

    def in_namespaces(reply):
        for item in items(reply):
            space, _, tool = item.get("name", "").rpartition("__")
            yield item | ({"namespace": space, "name": tool} if space else {})

    def names(body):
        return [tool.get("name", tool["type"]) for tool in body.get("tools", ())]

    for wire in WIRES.values():
        wire.check = lambda body: None
    with (
        patch.multiple(responses_wire, _items=in_namespaces, tool_names=names),
        Loopback(always=lambda request: reply(request) if request.tools else "A title") as server,
    ):
        yield server


def coder(name, folder, saver, approver=None):
    member = Member("coder", agent=CodingAgent(name), policy={"edit_file": "allow"})
    team = UnifiedTeamCoordinator("pipeline", [member], approver=approver)
    return team.graph(saver), {
        "configurable": {"thread_id": "t", "workspace": str(folder / "work")}
    }


async def doomed(name, folder):
    """Runs until it is asked, says so, and waits to be killed."""

    async def approver(request):
        (folder / "asked").touch()
        await asyncio.Event().wait()

    with SqliteCheckpointer(folder / "store.db") as saver:
        graph, config = coder(name, folder, saver, approver)
        await graph.ainvoke({"task": "Write the note, and append once."}, config)


async def survive_a_kill(name, folder, steps, server):
    work = folder / "work"
    steps += [write(name, work / "note.txt", "hello"), shell(name, APPEND)]
    child = subprocess.Popen([sys.executable, "-m", "tests.acp.real", name, folder, "doomed"])  # noqa: ASYNC220
    await until(lambda: (folder / "asked").exists() or child.poll() is not None)
    family = [process.pid for process in psutil.Process(child.pid).children(recursive=True)]
    child.kill()
    child.wait()
    await until(lambda: not any(map(is_alive, family)))
    seen = {"processes_ended": len(family), "ran_unasked": (work / "effects").exists()}
    steps += [shell(name, APPEND), Reply("All done.")]
    with SqliteCheckpointer(folder / "store.db") as saver:
        graph, config = coder(name, folder, saver)
        output, seen["asked"] = await graph.ainvoke(None, config), []
        while waiting := requests(output):
            seen["asked"] += [[request["name"], request["args"]] for request in waiting]
            output = await graph.ainvoke(answer(output, *map(approve, waiting)), config)
    told = json.dumps(server.requests[-1].messages)
    seen["remembered"] = "note.txt" in told and "session that is lost" not in told
    seen |= {file.name: file.read_text() for file in work.iterdir() if file.is_file()}
    return seen | {"result": output["result"], "usage": output["team_output"]["usage"]}


async def supervise(name, folder, steps):
    """The agent delegates, is rejected once, and as a reviewer gives a typed answer."""
    asked, done = [], []

    def helper(task):
        done.append(task)
        return "It is 42."

    def approver(request):
        asked.append([request["name"], request["args"]])
        return {"type": "reject", "message": "Not today."}

    def conclude(request):
        told = json.dumps(request.messages)
        if "Proposed answer" not in told:
            return "42" if "Not today." in told and "It is 42." in told else "I cannot say."
        return "Reviewed." if "answer is taken" in told else lent(name, "Review", accepted=True)

    order = lent(name, "delegate", assignments=[{"member_id": "helper", "task": "Count."}])
    steps += [order, shell(name, "touch refused"), *[conclude] * 6]
    agents = [Member(id, agent=CodingAgent(name)) for id in ("lead", "critic")]
    formation = Hierarchical(reviewers=["critic"])
    team = UnifiedTeamCoordinator(formation, [*agents, helper], approver=approver)
    config = {"configurable": {"workspace": str(folder / "work")}}
    output = await team.ainvoke({"task": "Find the number."}, config)
    ran = (folder / "work" / "refused").exists()
    return {"result": output["result"], "delegated": done, "asked": asked, "ran_refused": ran}


async def main(name, folder):
    require_loopback_alone()
    (folder / "work").mkdir()
    steps, began = [], time.monotonic()
    with model(lambda request: steps.pop(0)) as server:
        install([name], folder / "home", server.url)
        seen = {"kill": await survive_a_kill(name, folder, steps, server)}
        seen["roles"] = await supervise(name, folder, steps)
    print(json.dumps(seen | {"seconds": round(time.monotonic() - began)}))


if __name__ == "__main__":
    name, folder, *is_doomed = sys.argv[1:]
    asyncio.run((doomed if is_doomed else main)(name, Path(folder)))
