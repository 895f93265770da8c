"""Scripted teams that are loaded as `teams.py:name`. Files in the current folder show effects."""

import asyncio
import subprocess
import time
from pathlib import Path

from langchain.agents import create_agent

from victor import Limits, Member, UnifiedTeamCoordinator, read_only
from victor.runtime.limits import Price
from victor.testing import ScriptedModel, call
from victor.tools import write_file
from victor.workspaces.isolation import WorkspaceIsolation

HOSTILE = "[/] [a=1,b=2] [b \x1b[2J \r \u202e \u200b" + " " * 300 + "end"


def log(file, text):
    with Path(file).open("a") as opened:
        print(text, file=opened)


def scripted(name, *steps):
    def logged(step):
        async def reply(messages):
            log("calls.txt", name)
            return step(messages) if callable(step) else step

        return reply

    return ScriptedModel.by_turn(*map(logged, steps))


def send_mail(to: str, copies: int = 1) -> str:
    """Send the notice."""
    print("a tool's own print\n", end="")
    log("sent.txt", f"{to!r} x{copies}")
    return f"Sent to {to}."


def sender(*recipients, id="sender"):
    calls = [call("send_mail", to=to) for to in recipients]
    model = scripted(id, *calls, lambda messages: str(messages[-1].text))
    return Member(id, model=model, tools=[send_mail], policy={"send_mail": "ask"})


def team(formation, *members, name="notice", **options):
    return UnifiedTeamCoordinator(formation, members=members, name=name, **options)


async def appears(file):
    while not Path(file).exists():  # noqa: ASYNC110, ASYNC240
        await asyncio.sleep(0.01)


async def busy(task, ctx):
    """Works until the file `go` appears."""
    await appears("go")
    return "Worked."


async def hold() -> str:
    """Run until the watcher has finished."""
    log("held", "")
    await appears("watched")
    return "Held."


async def watch(messages):
    await appears("held")
    return "It is running."


def release(task):
    log("watched", "")
    return "Released."


def block() -> str:
    """Hold a thread until the file `go` appears."""
    log("blocked.txt", "once")
    while not Path("go").exists():
        time.sleep(0.01)
    return "Unblocked."


async def block_in_pool() -> str:
    """Hold a thread of the event loop's own pool."""
    return await asyncio.to_thread(block)


async def block_loop() -> str:
    """Hold the event loop itself."""
    return block()


@read_only
def look() -> str:
    """Change nothing."""
    return "Seen."


def shout() -> str:
    """Have a child process write to the standard output."""
    subprocess.run(["echo", "a child's own print"], check=True)
    return "Shouted."


def user_of(tool, **options):
    model = scripted("user", call(tool.__name__), "Done.")
    return Member("user", model=model, tools=[tool], **options)


def fussy(task, ctx):
    if not Path("go").exists():
        raise RuntimeError("the printer is on fire")
    return "Printed."


def echo(messages):
    return " | ".join(message.text for message in messages)


def editor(id, path, content):
    model = scripted(id, call("write_file", path=path, content=content), "Written.")
    return Member(id, model=model, tools=[write_file], policy={"write_file": "allow"})


writer = Member("writer", model=scripted("writer", "We are down."), price=Price(1000, 2000))
parrot = Member("parrot", model=ScriptedModel.always(echo), instructions="Repeat.")
blocker = Member("blocker", model=scripted("blocker", call("block"), "Done."), tools=[block])

plain = team("pipeline", writer)
notice = team("pipeline", writer, sender("all"))
twice = team("pipeline", sender("first", "second"))
pair = team("parallel", sender("all"), busy)
screened = team(
    "pipeline",
    sender("first", "second"),
    approver=lambda request: {"type": "approve"} if request["args"]["to"] == "first" else None,
)
hostile = team("pipeline", sender(HOSTILE))
mailing = team("parallel", sender("first", "second", "third", "fourth"), busy)
failing = team("pipeline", writer, fussy, on_failure="return")
capped = team("pipeline", writer, parrot, limits=Limits(max_model_calls=1))
chat = team("pipeline", parrot, keys={"task": "question"})
agents = team(
    "pipeline", Member("agent", agent=create_agent(scripted("agent", "We are down."))), parrot
)
agent = create_agent(scripted("agent", call("look"), "Seen."), [look])
looking = team("pipeline", writer, Member("agent", agent=agent), parrot)
careful = team("pipeline", user_of(look), sender("first", "second"))
stumbling = team(
    "pipeline",
    Member("one", model=scripted("one", call("write_file"), "Sorry."), tools=[write_file]),
)
noisy = team("pipeline", user_of(shout))
overdue = team("pipeline", user_of(block_in_pool, timeout=0.2))
frozen = team("pipeline", user_of(block_loop))
released = team("pipeline", release, parrot)
relay = team("pipeline", writer, parrot)
blocking = team("pipeline", writer, blocker)
crossing = team(
    "parallel",
    Member(
        "sender",
        model=scripted("sender", call("hold"), "Ok."),
        tools=[hold],
        policy={"hold": "ask"},
    ),
    team("pipeline", Member("watcher", model=ScriptedModel.always(watch)), release, name="inner"),
)
shared = team("sequential", editor("one", "a.txt", "A\n"), writer)
isolated = team(
    "sequential",
    editor("one", "a.txt", "A\n"),
    editor("two", "b.txt", "B\n"),
    workspace=WorkspaceIsolation(ignore=("calls.txt",)),
)
clashing = team(
    "parallel",
    editor("one", "a.txt", "A\n"),
    editor("two", "a.txt", "B\n"),
    workspace=WorkspaceIsolation(ignore=("calls.txt",)),
)
