"""Scripts for the agent in `agent.py`, and what it has left in its home."""

import asyncio
import json
import sys
from pathlib import Path

import psutil

from victor import CodingAgent, Member

PROGRAM = Path(__file__).with_name("agent.py")


def step(do):
    names = {
        "answer": ["text"],
        "tell": ["text"],
        "die": ["text"],
        "run": ["command"],
        "edit": ["path", "text"],
        "read": ["path"],
        "use": ["tool", "args"],
        "send": ["update"],
        "announce": ["fields"],
    }.get(do, [])
    return lambda *values, **more: {"do": do, **dict(zip(names, values, strict=False)), **more}


end, tell, die, run, edit, read, use, send, wait = map(
    step, ("answer", "tell", "die", "run", "edit", "read", "use", "send", "wait")
)
announce, spend = map(step, ("announce", "spend"))


class Scripted:
    def __init__(self, home, *steps, **script):
        self.home = home
        home.mkdir(exist_ok=True)
        (home / "script.json").write_text(json.dumps({"steps": steps, **script}))
        self.command = [sys.executable, "-I", "-S", str(PROGRAM), str(home)]

    def member(self, id="coder", agent=None, **options):
        settings = {"command": self.command, "mode": "ask"} | (agent or {})
        return Member(id, agent=CodingAgent(**settings), **options)

    def logged(self, name):
        file = self.home / name
        return [*map(json.loads, file.read_text().splitlines())] if file.exists() else []

    @property
    def prompts(self):
        return [prompt["text"] for prompt in self.logged("prompts")]

    @property
    def is_running(self):
        return any(is_alive(process["pid"]) for process in self.logged("processes"))

    def forget(self):
        for file in self.home.glob("session-*"):
            file.unlink()


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
