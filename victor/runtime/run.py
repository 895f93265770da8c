"""One entrant's share of a run: what all its members have in common, and the watch over them."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar

from cachetools import TTLCache

from victor.environment import api_keys
from victor.journal.journal import Journal
from victor.journal.records import Commit
from victor.journal.waits import earliest
from victor.memory.conversation import Conversation
from victor.runtime.broker import RequestBroker
from victor.runtime.events import EventWriter
from victor.runtime.excerpts import Excerpts
from victor.runtime.mail import Steering
from victor.runtime.node import NodeContext
from victor.runtime.signals import Parked, Scope, Stop
from victor.runtime.slots import Activity
from victor.streaming.projector import EventProjector
from victor.yielding import paced

T = TypeVar("T")

_POLL_WAITING = 0.1
_POLL_WORKING = 1.0
_SETTLE = 0.002
_SHORT_WAIT = 5.0
"""A run stays in its process for a wait that ends within this many seconds."""
_STALL = 1.5
"""The seconds that a formation has to end or to start new work, once members were unwound."""


class Run:
    def __init__(
        self, journal: Journal, node: NodeContext, screen: Callable[[str], str] = str
    ) -> None:
        self.screen = screen
        """Takes out of a task what middleware keeps from any member, before it is recorded."""
        self.journal = journal
        self.node = node
        self.scope = Scope()
        self.excerpts = Excerpts()
        self.cache_writes: TTLCache[str, asyncio.Event] = TTLCache(1024, ttl=300)
        """By a prompt's beginning, the end of the call that writes it to a provider's cache."""
        self.conversation: Conversation | None = None
        """None for a plain task."""
        self.on_assignment: Callable[..., None] = lambda ctx, assignment: None
        """Told of each assignment that a formation gives, whether or not work on it follows."""
        self.activity = Activity(journal.commits[-1].active if journal.commits else 0.0)
        self.broker = RequestBroker(journal, nudge=self.activity.stir)
        self.steering = Steering(journal, self.broker, self.activity, screen, durable=node.durable)
        self._projector: EventProjector = journal.derived.setdefault(
            EventProjector, EventProjector(journal.run)
        )
        self._events = EventWriter(node.write)
        journal.active_time = self.activity.seconds
        journal.listeners.append(lambda _: node.runtime.heartbeat())

    async def start_events(self) -> None:
        """Tell the node's watchers, if any, of each commit from now on. Await it before any."""
        if self.node.is_watched:
            async for commit in paced(self.journal.commits[self._projector.commits :]):
                list(self._projector.project(commit))
            self.journal.listeners.append(self._tell)

    @cached_property
    def api_keys(self) -> list[str]:
        """Kept out of tool results. Other secrets stay, since a tool may fetch one for another."""
        return api_keys()

    def emit(self, key: str, kind: str, text: str) -> None:
        """Show watchers something that is not recorded, such as a token."""
        self._events.write_soon(self._projector.aside(key, kind, text))

    def halt(self, stop: Stop) -> None:
        """Let no further step start anywhere. Those under way finish and are recorded."""
        self.scope.close(stop)
        self.broker.unwind_closed()

    def heed_drain(self) -> None:
        if self.node.runtime.drain_requested:
            self.halt(Stop("paused", self.node.runtime.drain_reason or "shutdown"))

    async def drive(self, formation: Coroutine[Any, Any, T]) -> T:
        """Run a formation to its end, or until every member that is left waits."""
        work = asyncio.Task(self.steering.with_retries("", formation))
        watches = [asyncio.Task(self._watch()), asyncio.Task(self.steering.watch())]
        for watch in watches:
            watch.add_done_callback(lambda _: work.cancel())
        try:
            with self.steering.playing():
                return await work
        except asyncio.CancelledError:
            for watch in watches:
                if watch.done():
                    watch.result()
            raise
        finally:
            for watch in watches:
                watch.cancel()

    async def _watch(self) -> None:
        """Takes in the inbox, and parks the waiting members in a lull. Raises to end the run.

        Parking too early costs only time: siblings go on, and the next replay finds the answer.
        """
        activity, broker = self.activity, self.broker
        clock = asyncio.get_running_loop().time
        polled = clock()
        while True:
            due = polled + (_POLL_WAITING if broker.has_waiters else _POLL_WORKING)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(due):
                    await activity.lull.wait()
            activity.lull.clear()
            if clock() < due and (activity.count or not broker.has_waiters):
                continue
            polled = clock()
            changes = activity.changes
            await asyncio.sleep(_SETTLE)
            await self.journal.flush()
            match await broker.collect():
                case "cancelled":
                    raise Stop("cancelled", "it was cancelled on request.")
                case "paused":
                    self.halt(Stop("paused", "paused on request"))
            self.heed_drain()
            if broker.waits:
                now = time.time()
                await self.steering.refresh()
                broker.end_waits(now)
            if not activity.count and activity.changes == changes and not self._stays():
                broker.park()
                self._end_if_stalled()

    def _stays(self) -> bool:
        """Whether the run is to stay in its process, although every member waits."""
        waits, node = self.broker.waits, self.node
        if self.broker.is_asking or (waits and (node.is_attended or not node.durable)):
            return True
        return (due := earliest(waits)) is not None and due <= time.time() + _SHORT_WAIT

    def _end_if_stalled(self) -> None:
        """A strand may wait for an event or a queue that an unwound member was to fill.

        No call is under way, so cancelling the formation loses nothing that replay cannot rebuild.
        """
        if self.activity.idle_seconds() > _STALL:
            self.scope.check()
            if self.broker.has_parked:
                raise Parked

    def _tell(self, commit: Commit) -> None:
        for action in self._projector.project(commit):
            self._events.write(action)
