"""Long loops that share their event loop with the application around them."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

_SECONDS = 0.01


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """`items`, with a turn for other tasks whenever the loop over them has run for a while."""
    due = time.monotonic() + _SECONDS
    for item in items:
        yield item
        if time.monotonic() > due:
            await asyncio.sleep(0)
            due = time.monotonic() + _SECONDS
