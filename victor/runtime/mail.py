"""Takes in what people post to a live run, and hands each assignment its part."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Protocol, TypeVar

from msgspec.structs import replace

from victor.journal.inbox import Inbox
from victor.journal.journal import Journal
from victor.journal.records import Delivered, Ordered, Record, Sent, Step
from victor.journal.steering import for_any_item, is_item, lineage, outermost
from victor.runtime.broker import RequestBroker
from victor.runtime.signals import Dismissed, Interrupted, Parked, Scope, Stopped
from victor.runtime.slots import Activity
from victor.text import without_api_keys

T = TypeVar("T")
R = TypeVar("R", bound=Record)

_POLL = 0.25


class _Records(Protocol):
    def get(self, kind: type[R], key: str, step: Step = "") -> R | None: ...


def worded(text: str) -> str:
    """A message as a model reads it. Its task may have come from a supervisor, and this did not."""
    return f"[A message from the user, sent while you were working]\n{text}"


def delivered_at(run: _Records, key: str, step: Step) -> list[str]:
    """The texts of the messages that an assignment got at `step`."""
    texts = []
    for number in itertools.count():
        delivered = run.get(Delivered, key, _place(step, number))
        if not (sent := delivered and run.get(Sent, "", delivered.id)):
            break
        texts.append(sent.text)
    return texts


def _place(step: Step, number: int) -> str:
    """Without its prefix, a turn's would look like the step of a call in that turn's reply."""
    return f"at/{step}/{number}"


class Steering:
    """Puts messages and orders on record, and carries the orders out.

    `screen` takes out of a message what middleware keeps from members. Nobody can post to a run
    that is not `durable`, so its inbox is never read.
    """

    def __init__(
        self,
        journal: Journal,
        broker: RequestBroker,
        activity: Activity,
        screen: Callable[[str], str],
        *,
        durable: bool,
    ) -> None:
        self.journal = journal
        self.activity = activity
        self.listeners: set[Callable[[], None]] = set()
        """Told whenever something has been taken in."""
        self.scopes: dict[str, Scope] = {}
        """By key, of the assignments that are under way here."""
        self.restarts: dict[str, Callable[[], Awaitable[object]]] = {}
        """By key, what does a failed assignment again, apart from its formation."""
        self.retried: set[str] = set()
        """The keys of the failures that the formation may hold, and a person has had retried."""
        self._broker = broker
        # The sender has taken out its own keys, but may not have had this process's.
        self._screen: Callable[[str], str] = lambda text: screen(without_api_keys(text))
        self._durable = durable
        self._inbox = Inbox(journal.pages, journal.run)
        self._count = 0
        self._reading = asyncio.Lock()
        self._next_read: asyncio.Task[None] | None = None
        self._reads: set[asyncio.Task[None]] = set()
        self._retries: dict[str, set[asyncio.Future[object]]] = {}
        """By each key that has had a retry inside it, those that it has yet to wait for."""

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL)
            await self.refresh()

    async def refresh(self) -> None:
        """Take in all that was posted before this call. Callers that come together share a read."""
        if self._durable:
            if self._next_read is None:
                self._next_read = asyncio.Task(self._read())
                self._reads.add(self._next_read)
                self._next_read.add_done_callback(self._forget)
            self.journal.defer(self._next_read)
            await asyncio.shield(self._next_read)

    async def unread(self) -> list[dict[str, str]]:
        """The messages that nobody got. Once the run's end is stored, any later sender sees it."""
        posted = await self._inbox.posted(self._count) if self._durable else []
        late = [replace(r, text=self._screen(r.text)) for r in posted if isinstance(r, Sent)]
        messages = self.journal.view.steering.messages(late, is_over=True)
        return [{"id": m.id, "text": m.text, "to": m.to} for m in messages if not m.readers]

    @contextmanager
    def playing(self) -> Iterator[None]:
        """Around one play of the formation. No read that it began may add a record later."""
        self.retried.clear()
        self._retries.clear()
        try:
            yield
        finally:
            self.restarts.clear()
            self._next_read = None
            for read in self._reads:
                read.cancel()

    async def with_retries(self, key: str, work: Awaitable[T]) -> T:
        """Await the `work` at `key`, and then any retry inside it.

        Its outcome rests on a failure that no longer stands, so it gives way to a replay.
        """
        try:
            result = await work
        except (Exception, Parked):
            self._give_way(key)
            raise
        except asyncio.CancelledError:
            for task in self._retries.get(key, ()):
                task.cancel()
            raise
        finally:
            await self._join(key)
        self._give_way(key)
        return result

    def _give_way(self, key: str) -> None:
        if key in self._retries:
            raise Parked

    async def _join(self, key: str) -> None:
        """A retry's outcome is on record or will recur, so the replay deals with it."""
        while tasks := {*self._retries.get(key, ())}:
            await asyncio.gather(*tasks, return_exceptions=True)
            self._retries[key] -= tasks

    async def _read(self) -> None:
        async with self._reading:
            self._next_read = None
            posted = await self._inbox.posted(self._count)
            self._count += len(posted)
        for record in posted:
            if record.id in self.journal.view.steering.taken:
                continue
            if isinstance(record, Sent):
                self.journal.append(replace(record, text=self._screen(record.text)))
            elif isinstance(record, Ordered):
                self._obey(record)
            else:
                self.journal.append(record)
        for listener in [*self.listeners] if posted else ():
            listener()

    def _forget(self, read: asyncio.Task[None]) -> None:
        """Its callers raise its error. If they were all cancelled, nobody needs to hear of it."""
        self._reads.discard(read)
        if not read.cancelled():
            read.exception()

    def _obey(self, order: Ordered) -> None:
        """It holds for those of its assignments that still stand as its sender saw them.

        Items come and go faster than an order travels, so there it holds for all of the member's.
        """
        view, is_stop = self.journal.view.steering, order.action == "stop"
        fitting = view.stoppable(order.member) if is_stop else view.retriable(order.member)
        meant = {*map(for_any_item, order.keys)}
        keys = tuple(key for key in fitting if for_any_item(key) in meant)
        if is_stop:
            keys = (*dict.fromkeys([*keys, *filter(is_item, order.keys)]),)
        self.journal.append(replace(order, keys=keys))
        if is_stop:
            for scope in filter(None, map(self.scopes.get, keys)):
                scope.close(Stopped(scope))
            self._broker.unwind_closed()
            return
        for key in outermost(keys):
            self.retried.add(key)
            restart = self.restarts.pop(key, None)
            tasks = [asyncio.ensure_future(restart())] if restart else []
            for outer in lineage(key.rpartition("/")[0]):
                self._retries.setdefault(outer, set()).update(tasks)


class Mail:
    """The messages of one assignment."""

    def __init__(self, steering: Steering, key: str, scope: Scope) -> None:
        self._steering = steering
        self._journal = steering.journal
        self._key = key
        self._scope = scope

    @property
    def is_due(self) -> bool:
        """Whether a message waits, as far as the inbox has been read."""
        return bool(self._due())

    def delivered(self, step: Step) -> list[str]:
        return delivered_at(self._journal, self._key, step)

    async def take(self, step: Step) -> list[str]:
        """Record all that waits as delivered at `step`, and return all that ever was.

        Call it only for new work. A replay of what followed must use `delivered`.
        """
        if self._key in self._journal.view.steering.at_work:
            with self._steering.activity.working():
                await self._steering.refresh()
        for number, sent in enumerate(self._due(), len(self.delivered(step))):
            self._journal.append(Delivered(key=self._key, step=_place(step, number), id=sent.id))
        return self.delivered(step)

    async def arrival(self, *, urgent: bool = False) -> None:
        """Return once a message waits, or with `urgent`, one that interrupts. Raises `Stopped`."""
        news = asyncio.Event()
        with self._listening(news.set):
            while not self._has_news(urgent):
                await news.wait()
                news.clear()
        if isinstance(self._scope.signal, Stopped):
            self._scope.check()

    @asynccontextmanager
    async def interruptible(self) -> AsyncIterator[None]:
        """Cut this block short with `Interrupted` or `Stopped`, when a person asks for that."""

        def cut() -> None:
            if self._has_news(urgent=True) and not timeout.expired():
                timeout.reschedule(0)

        with self._listening(cut):
            try:
                async with asyncio.timeout(None) as timeout:
                    cut()
                    yield
                return
            except TimeoutError:
                if not timeout.expired():
                    raise
        self._scope.check()
        raise Interrupted

    def _due(self) -> list[Sent]:
        is_leaving = isinstance(self._scope.signal, Dismissed)
        return [] if is_leaving else self._journal.view.steering.due(self._key)

    def _has_news(self, urgent: bool) -> bool:
        is_stopped = isinstance(self._scope.signal, Stopped)
        return is_stopped or any(sent.interrupt or not urgent for sent in self._due())

    @contextmanager
    def _listening(self, listener: Callable[[], None]) -> Iterator[None]:
        self._steering.listeners.add(listener)
        try:
            yield
        finally:
            self._steering.listeners.remove(listener)
