"""Teams with scripted models. Files in the current folder show their effects and hold them up."""

import asyncio
from pathlib import Path

from victor import Member, SqliteCheckpointer, UnifiedTeamCoordinator
from victor.runs import Job, Runs
from victor.testing import ScriptedModel, call

ROOT = Path(__file__).parents[2]


def send(to: str) -> str:
    """Send the notice."""
    with Path("sent.txt").open("a", encoding="utf-8", newline="") as file:
        file.write(f"{to}\n")
    return "Delivered"


async def hold() -> str:
    """Wait until the test lets go."""
    while not await asyncio.to_thread(Path("go").exists):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return "Released"


def sent():
    return (
        Path("sent.txt").read_bytes().decode().split("\n")[:-1] if Path("sent.txt").exists() else []
    )


def sender(*recipients):
    model = ScriptedModel.by_turn(*(call("send", to=to) for to in recipients), "Mail is out.")
    return Member("sender", model=model, tools=[send], policy={"send": "ask"})


def together(*members):
    return UnifiedTeamCoordinator("parallel", members=members, name="office")


def attend(team):
    async def drive(runs):
        async for _ in runs.drive(Job.new(f"office.py:{team}", "Go."), attended=True):
            pass

    asyncio.run(drive(Runs.on(SqliteCheckpointer("project.db"))))


def _echo(messages):
    return "Heard: " + " + ".join(m.text for m in messages if m.type == "human")


holder = Member("holder", model=ScriptedModel.by_turn(call("hold"), "Held on."), tools=[hold])
mail = together(sender("ops", "sales"))
busy = together(sender("ops\r\u202e"), holder)
slow = together(holder)
patient = together(
    Member(
        "sender",
        model=ScriptedModel.by_turn(
            call("send", to="a"), call("send", to="b"), call("hold"), call("send", to="c"), "Out."
        ),
        tools=[send, hold],
        policy={"send": "ask"},
    )
)
echo = UnifiedTeamCoordinator(
    "pipeline", members=[Member("echo", model=ScriptedModel.always(_echo))]
)
