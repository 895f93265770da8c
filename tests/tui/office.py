"""Teams with scripted models. Files in the current folder show their effects and hold them up."""

import asyncio
from pathlib import Path

from victor import Ask, Member, SqliteCheckpointer, UnifiedTeamCoordinator, WorkspaceIsolation
from victor.runs import Job, Runs
from victor.testing import ScriptedModel, call
from victor.tools import ask_person, edit_file, shell, write_file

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


def sender(*recipients, rule="ask"):
    model = ScriptedModel.by_turn(*(call("send", to=to) for to in recipients), "Mail is out.")
    return Member("sender", model=model, tools=[send], policy={"send": rule})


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
jointly = together(sender("ops", rule=Ask(approvals=2)))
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


def _patient_echo(messages):
    has_held = any(message.type == "tool" for message in messages)
    return _echo(messages) if has_held else call("hold")


def _listener(name):
    return Member(name, model=ScriptedModel.always(_patient_echo), tools=[hold])


def _flaky():
    if not Path("mended").exists():
        raise ValueError("The disk is full.")
    return "Saved."


listeners = together(_listener("ann"), _listener("bob"))
flaky = together(Member("saver", agent=lambda task: _flaky()), holder)
_EDITS = (
    call("edit_file", path="calc.py", old="a - b", new="a + b"),
    call("write_file", path="pkg/__init__.py", content="VERSION = 2\n"),
)


def _coder(*script, **options):
    policy = {"edit_file": "allow", "write_file": "allow"}
    model, tools = ScriptedModel.by_turn(*script), [edit_file, write_file, hold]
    coder = Member("coder", model=model, tools=tools, policy=policy)
    return UnifiedTeamCoordinator("pipeline", members=[coder], name="fix", **options)


fixer = _coder(_EDITS[0], call("hold"), _EDITS[1], "Fixed.", workspace=WorkspaceIsolation())
in_place = _coder(*_EDITS, "Fixed.")
_COMMANDS = ("ls -l", "ls -a", "echo done > done.txt")
operator = together(
    Member(
        "operator",
        model=ScriptedModel.by_turn(*(call("shell", command=c) for c in _COMMANDS), "Done."),
        tools=[shell],
    )
)
_QUESTION = call("ask_person", question="Which branch?")
_ASKER = ScriptedModel.by_turn(_QUESTION, lambda messages: f"Told: {messages[-1].text}")
curious = together(Member("asker", model=_ASKER, tools=[ask_person]))
