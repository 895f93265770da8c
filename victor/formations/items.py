"""What the formations that work through a list of items share."""

from collections.abc import Awaitable, Callable
from itertools import starmap
from typing import Any, TypeVar

from victor.journal.plain import as_data
from victor.runtime.assignment import Result, render
from victor.runtime.context import RunContext, runtime_of
from victor.yielding import paced

T = TypeVar("T")


async def each_item(team: RunContext, work: Callable[[int, Any], Awaitable[T]]) -> list[T]:
    """Do `work(number, item)` for all items at once. The task, if any, goes to every member."""
    items = team.items or ()
    runtime_of(team).defaults["role"] = render(team.task)
    done = 0

    async def counted(number: int, item: Any) -> T:
        nonlocal done
        outcome = await work(number, item)
        done += 1
        team.report(f"items/{done}", f"{done} of {len(items)} items", done=done, of=len(items))
        return outcome

    outcomes = await runtime_of(team).gather(starmap(counted, enumerate(items, 1)), queued=True)
    team.details["items"] = [
        as_data(o.value) if isinstance(o, Result) else None async for o in paced(outcomes)
    ]
    return outcomes
