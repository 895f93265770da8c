"""The wall time of a coding agent as a member, against the same agent under a bare client.

Either way it starts, runs commands that are allowed, answers and is ended. The scripted agent of
the tests is always measured. So is Codex, if it is installed, on a loopback model with no network.
"""

import asyncio
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from acp.connection import Connection

from scripts.benchmarks.measuring import Target, show, wall
from tests.acp import real, rig
from victor import (
    CodingAgent,
    Member,
    SqliteCheckpointer,
    UnifiedTeamCoordinator,
    WorkspaceIsolation,
)

CALLS = 5
LATENCY = 1.0
"""The seconds that each scripted reply takes."""
COMMAND = "echo x >> log"


async def alone(agent: CodingAgent, folder: Path) -> None:
    async def allow(method: str, params: Any, is_notification: bool) -> Any:
        options = (o["optionId"] for o in params.get("options", ()) if o["kind"] == "allow_once")
        return {"outcome": {"outcome": "selected", "optionId": next(options, "")}}

    environment = agent.environment()
    process = await asyncio.create_subprocess_exec(
        *agent.argv(environment),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=folder,
        env=environment,
        start_new_session=True,
    )
    async with Connection(allow, process.stdin, process.stdout) as connection:
        request = connection.send_request
        await request("initialize", {"protocolVersion": 1})
        opened = await request("session/new", {"cwd": str(folder), "mcpServers": []})
        session = {"sessionId": opened["sessionId"]}
        await request("session/set_mode", session | {"modeId": agent.preset.mode})
        await request("session/prompt", session | {"prompt": [{"type": "text", "text": "Work."}]})
        os.killpg(process.pid, signal.SIGKILL)
    await process.wait()
    assert (folder / "log").read_text() == "x\n" * CALLS


async def as_member(agent: CodingAgent, folder: Path, isolated: bool) -> None:
    member = Member("coder", agent=agent, policy={"shell": "allow"})
    workspace = WorkspaceIsolation() if isolated else None
    team = UnifiedTeamCoordinator("pipeline", [member], workspace=workspace)
    config: Any = {"configurable": {"thread_id": "t", "workspace": str(folder)}}
    with SqliteCheckpointer(folder.with_suffix(".db")) as saver:
        output = await team.graph(saver).ainvoke({"task": "Work."}, config)
    assert output["team_output"]["usage"]["tool_calls"] == CALLS


async def compare(title: str, agent: CodingAgent, root: Path, repeats: int) -> None:
    ways: list[Callable[[Path], Any]] = [
        lambda folder: alone(agent, folder),
        lambda folder: as_member(agent, folder, isolated=False),
        lambda folder: as_member(agent, folder, isolated=True),
    ]
    # The first run pays for imports, and for the agent's setting up of its home.
    await ways[1](Path(tempfile.mkdtemp(dir=root)))
    rounds = [
        [await wall(way(Path(tempfile.mkdtemp(dir=root)))) for way in ways] for _ in range(repeats)
    ]
    times = [statistics.median(column) for column in zip(*rounds, strict=True)]
    names = "alone", "as a member", "as a member, isolated"
    plain, isolated = (100 * (seconds / times[0] - 1) for seconds in times[1:])
    rows = zip(names, times, ["", Target(plain, "<=", 5, ".1f"), isolated], strict=True)
    about = f"{title}: {CALLS} commands, {LATENCY:g} s a reply, median of {repeats}"
    show(about, ["", "wall time, s", "added, %"], rows)


def codex(root: Path, repeats: int) -> None:
    def reply(request: Any) -> Any:
        time.sleep(LATENCY)
        return real.shell("codex", COMMAND) if request.turn < CALLS else "Done."

    real.require_loopback_alone()
    with real.model(reply) as server:
        real.install(["codex"], root / "home", server.url)
        asyncio.run(compare("Codex", CodingAgent("codex"), root, repeats))


def main(quick: bool) -> None:
    repeats, thinking = 1 if quick else 2, rig.tell("Next.", seconds=LATENCY)
    with tempfile.TemporaryDirectory() as root:
        steps = [*[thinking, rig.run(COMMAND)] * CALLS, thinking, rig.end("Done.")]
        agent = CodingAgent(command=rig.Scripted(Path(root, "script"), *steps).command, mode="ask")
        asyncio.run(compare("A scripted agent", agent, Path(root), repeats))
        if advice := real.lacks_codex():
            print(f"Codex is left out. {advice}")
        else:
            command = [*real.OFFLINE, sys.executable, "-m", __name__, root, str(repeats)]
            subprocess.run(command, check=True)


if __name__ == "__main__":
    codex(Path(sys.argv[1]), int(sys.argv[2]))
