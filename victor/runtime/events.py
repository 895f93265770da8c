"""Hands a run's events to LangGraph's stream, in their order."""

import asyncio
from collections.abc import Callable

from victor.runtime.bridge import is_current

_FRAME = 0.025
"""The longest that a token is held back, in seconds."""


class EventWriter:
    """Waking the stream's reader costs more than a token does, so tokens in a burst share that."""

    def __init__(self, write: Callable[[object], None]) -> None:
        self._write = write
        self._loop = asyncio.get_running_loop()
        self._held: list[object] = []
        self._timer: asyncio.TimerHandle | None = None
        self._quiet_from = 0.0

    def write(self, event: object) -> None:
        """Call this on the run's loop. It sends `event` at once, after any that are held."""
        self._release()
        self._write(event)

    def write_soon(self, event: object) -> None:
        """Call this from any thread. An event that follows a pause is not held at all."""
        if not is_current(self._loop):
            self._write(event)
        elif self._timer:
            self._held.append(event)
        elif (now := self._loop.time()) < self._quiet_from:
            self._held.append(event)
            self._timer = self._loop.call_at(self._quiet_from, self._release)
        else:
            self._quiet_from = now + _FRAME
            self._write(event)

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer, self._quiet_from = None, self._loop.time() + _FRAME
            for event in self._held:
                self._write(event)
            self._held.clear()
