"""Keeps running code counted as work, except where it may be waiting for a person."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from victor.runtime.slots import SlotLease


class BusySpan:
    """A graph or tool runs inside one `spending` block, which would keep its slot through a wait.

    A function member's body does not, and only has to take its slot back afterwards.
    """

    def __init__(self, lease: SlotLease, *, is_spending: bool = True) -> None:
        self._lease = lease
        self._is_spending = is_spending
        self._away = 0

    @asynccontextmanager
    async def away(self) -> AsyncIterator[None]:
        """Around a call that does its own spending and waiting."""
        lease = self._lease
        lease.busy -= self._is_spending and not self._away
        self._away += 1
        try:
            lease.release_if_idle()
            yield
        finally:
            self._away -= 1
            lease.busy += self._is_spending and not self._away
        if not self._away:
            await lease.hold()
            lease.release_if_idle()
