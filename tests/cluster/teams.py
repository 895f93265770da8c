"""The teams that the tests' workers serve. Files in the folder count effects and open gates."""

import asyncio
import os
import signal
import threading
from dataclasses import dataclass
from pathlib import Path

from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from victor import Ask, Member, UnifiedTeamCoordinator, idempotent
from victor.testing import ScriptedModel, call
from victor.tools import shell, write_file
from victor.workspaces.isolation import WorkspaceIsolation


def note(what: str) -> str:
    """Leave a trace."""
    with Path("effects").open("a") as file:
        print(what, file=file)
    return what


def send(to: str) -> str:
    """Send a mail."""
    return note(f"sent to {to}")


async def passage(gate):
    while not os.access(gate, os.F_OK):  # noqa: ASYNC110
        await asyncio.sleep(0.02)


@idempotent
async def wait() -> str:
    """Wait until the test opens the gate, for everyone or for this process."""
    note(f"at the gate in {os.getpid()}")
    gates = [asyncio.create_task(passage(gate)) for gate in ("open", f"open-{os.getpid()}")]
    try:
        await asyncio.wait(gates, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for gate in gates:
            gate.cancel()
    return "through"


async def pay() -> str:
    """Have an effect, and then wait at the gate."""
    note("paid")
    await passage("open")
    return "paid"


def hang() -> str:
    """Hold a thread for good."""
    note("hanging")
    threading.Event().wait()


def member(id, *steps, **options):
    tools = [note, send, wait, pay, *options.pop("tools", ())]
    model = ScriptedModel.by_turn(*steps)
    return Member(id, model=model, tools=tools, policy={"send": "ask", **options})


def team(*members, formation="pipeline", **options):
    return UnifiedTeamCoordinator(formation, members, **options)


NOTE, SEND, WAIT = call("note", what="noted"), call("send", to="a"), call("wait")
WRITE = call("write_file", path="made.txt", content="made")

mail = team(member("sender", NOTE, SEND, "Sent.", SEND, "Sent again."), name="mail")
_RULE = Ask(by=["nobody"], expires=0.5, escalate=Ask(approvals=2))
escalating = team(
    Member(
        "sender", model=ScriptedModel.by_turn(SEND, "Sent."), tools=[send], policy={"send": _RULE}
    ),
    on_request=lambda request: note(f"told of {request['id']}"),
)
doomed = team(member("sender", SEND, ValueError("No reply.")))
hanger = team(member("hanger", call("hang"), tools=[hang]))
gated = team(member("walker", NOTE, WAIT, SEND, "Done."))
payer = team(member("payer", call("pay"), call("note", what="after"), "Paid."))
pair = team(member("sender", SEND, "Sent."), member("walker", WAIT, "Done."), formation="parallel")
writer = team(member("writer", WRITE, SEND, "Done.", tools=[write_file], write_file="allow"))
isolated = team(*writer.members, workspace=WorkspaceIsolation())
nosy = team(member("nosy", call("shell", command="env"), "Done.", tools=[shell], shell="allow"))


@dataclass
class Order:
    item: str


class Shop(MessagesState):
    order: Order


def _choose(state: Shop):
    return {"order": Order("tea")}


def _buy(state: Shop):
    interrupt("Buy it?")
    return {"messages": [AIMessage(f"Bought {state['order'].item}.")]}


_shop = StateGraph(Shop).add_sequence([_choose, _buy]).add_edge(START, "_choose").compile()
# As without LANGGRAPH_STRICT_MSGPACK, which the tests set and most users do not.
_shop._serde_allowlist = None
shopper = team(Member("shopper", agent=_shop))


class Talker(ScriptedModel):
    """Streams its reply, and ends it only once the gate is open."""

    async def _astream(self, *args, **kwargs):
        await passage("speak")
        async for chunk in super()._astream(*args, **kwargs):
            yield chunk
        await passage("open")


SPEECH = "so " * 2000 + "\U0001f600\x01" * 1500
talker = team(Member("talker", model=Talker.always(SPEECH)))


async def _bystand_or_kill(task, ctx):
    note(task)
    if task == "kill":
        await passage("kill")
        os.kill(os.getpid(), signal.SIGKILL)
    await passage("open")
    return "survived"


killer = team(Member("killer", agent=_bystand_or_kill))
