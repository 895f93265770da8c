"""The team of the chaos run. Its models are scripted, and its tools count their own calls."""

import asyncio
import random
from pathlib import Path

from langchain_core.messages import BaseMessage

from victor import Member, UnifiedTeamCoordinator, current_call
from victor.testing import ScriptedModel, call

MEMBERS = ("north", "south")
TOOLS = ("reserve", "charge")
EFFECTS = "effects"


async def _effect(tool: str, order: str) -> str:
    """A fault may land before the effect, or between the effect and its record."""
    await asyncio.sleep(random.uniform(0, 0.1))
    _append(f"{order} {current_call().member} {tool}\n")
    await asyncio.sleep(random.uniform(0, 0.4))
    return "done"


def _append(line: str) -> None:
    with Path(EFFECTS).open("a") as file:
        file.write(line)


async def reserve(order: str) -> str:
    """Reserve the goods."""
    return await _effect("reserve", order)


async def charge(order: str) -> str:
    """Charge the customer."""
    return await _effect("charge", order)


def _task(messages: list[BaseMessage]) -> str:
    return next(message.text for message in messages if message.type == "human")


_model = ScriptedModel.by_turn(
    lambda messages: call("reserve", order=_task(messages)),
    lambda messages: call("charge", order=_task(messages)),
    "The order is on its way.",
    delay=0.03,
)
team = UnifiedTeamCoordinator(
    "parallel",
    [Member(id, model=_model, tools=[reserve, charge], policy={"charge": "ask"}) for id in MEMBERS],
    name="orders",
)
