"""Keeps a running graph counted as work, except where it may be waiting for a person."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from victor.runtime.slots import Shift


class Presence:
    """A graph runs inside one `Seat.spending`, which would keep its slot through any wait."""

    def __init__(self, shift: Shift) -> None:
        self._shift = shift
        self._away = 0

    @asynccontextmanager
    async def away(self) -> AsyncIterator[None]:
        """Around a call that does its own spending and waiting."""
        shift = self._shift
        shift.busy -= not self._away
        self._away += 1
        try:
            shift.release_if_idle()
            yield
        finally:
            self._away -= 1
            shift.busy += not self._away
        if not self._away:
            await shift.hold()
            shift.release_if_idle()
