"""Keeps running code counted as work, except where it may be waiting for a person."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from victor.runtime.slots import Shift


class Presence:
    """A graph or tool runs inside one `Seat.spending`, which would keep its slot through a wait.

    A function member's body does not, and only has to take its slot back afterwards.
    """

    def __init__(self, shift: Shift, *, is_spending: bool = True) -> None:
        self._shift = shift
        self._is_spending = is_spending
        self._away = 0

    @asynccontextmanager
    async def away(self) -> AsyncIterator[None]:
        """Around a call that does its own spending and waiting."""
        shift = self._shift
        shift.busy -= self._is_spending and not self._away
        self._away += 1
        try:
            shift.release_if_idle()
            yield
        finally:
            self._away -= 1
            shift.busy += self._is_spending and not self._away
        if not self._away:
            await shift.hold()
            shift.release_if_idle()
