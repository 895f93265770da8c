"""Who may work now, and for how long."""

import asyncio
import heapq
import itertools
import math
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager

from victor.runtime.signals import TimedOut

MOST_LENT = 64
"""Without a bound, a map over many items would start them all, only to have them wait."""


class Activity:
    """Counts the work under way, to tell when a run can only wait and how long it has worked."""

    def __init__(self, seconds: float = 0.0) -> None:
        self.count = 0
        self.changes = 0
        self.lull = asyncio.Event()
        self._seconds = seconds
        self._since = 0.0
        self._changed = time.monotonic()

    def seconds(self) -> float:
        return self._seconds + (time.monotonic() - self._since if self.count else 0.0)

    def idle_seconds(self) -> float:
        """For how long nothing has worked or changed."""
        return 0.0 if self.count else time.monotonic() - self._changed

    def stir(self) -> None:
        """Note a change that is not work, after which the lull must be judged again."""
        self.changes += 1
        self._changed = time.monotonic()
        self.lull.set()

    @contextmanager
    def working(self) -> Iterator[None]:
        self.begin()
        try:
            yield
        finally:
            self.end()

    def begin(self) -> None:
        if not self.count:
            self._since = time.monotonic()
        self.count += 1
        self.changes += 1

    def end(self) -> None:
        if self.count == 1:
            self._seconds, self._changed = self.seconds(), time.monotonic()
            self.lull.set()
        self.count -= 1


class Slots:
    """A semaphore that admits the lowest `priority` first, and equals in order of arrival."""

    def __init__(self, size: int) -> None:
        self.lent = 0
        """How many members have given theirs up to wait for a provider."""
        self._free = size
        self._queue: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()

    async def acquire(self, priority: float) -> None:
        if self._free:
            self._free -= 1
            return
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._queue, (priority, next(self._arrivals), turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        while self._queue:
            turn = heapq.heappop(self._queue)[2]
            if not turn.done():
                turn.set_result(None)
                return
        self._free += 1


class SlotLease:
    """One member's hold on a slot in each enclosing team.

    The member gives its slots up while it only waits, for a person or for other members, so no
    setting of the limits can deadlock. Its time-out runs only while it holds them.
    """

    def __init__(
        self, pools: Sequence[Slots], activity: Activity, priority: int, timeout: float | None
    ) -> None:
        self._pools = pools
        self._activity = activity
        self._priority = priority
        self._timeout = self._left = timeout
        self._held: list[Slots] = []
        self.is_lent = False
        self._lock = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._deadlines: dict[asyncio.Timeout, bool] = {}
        self.busy = 0
        self._idle = self._untimed = 0
        self.timed_out = False

    async def hold(self) -> None:
        if len(self._held) == len(self._pools):
            return
        async with self._lock:
            if self._held:
                return
            self._activity.begin()
            taken: list[Slots] = []
            try:
                for pool in self._pools:
                    await pool.acquire(-math.inf if self.is_lent else self._priority)
                    taken.append(pool)
            except BaseException:
                self._give_back(taken)
                raise
            self._end_loan()
            self._held = taken
            self._start_clock()

    def lend(self) -> None:
        """Give up the slots until the next `hold`, which goes first, and still count as work."""
        if self._held and all(pool.lent < MOST_LENT for pool in self._pools):
            self._activity.begin()
            self.release()
            self.is_lent = True
            for pool in self._pools:
                pool.lent += 1

    def release(self) -> None:
        self._end_loan()
        if self._held:
            self._stop_clock()
            held, self._held = self._held, []
            self._give_back(held)

    def release_if_idle(self) -> None:
        if self._idle and not self.busy:
            self.release()

    @contextmanager
    def idle(self) -> Iterator[None]:
        self._idle += 1
        self.release_if_idle()
        try:
            yield
        finally:
            self._idle -= 1

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """Stop the time-out, and keep the slots."""
        self._untimed += 1
        self._stop_clock()
        try:
            yield
        finally:
            self._untimed -= 1
            if self._held:
                self._start_clock()

    @asynccontextmanager
    async def deadline(self, *, outer: bool = False) -> AsyncIterator[None]:
        """Raise `TimedOut` in this block when the time-out ends.

        An `outer` block is cut short only if no other is open, so that a call inside it gets to
        report its unknown outcome.
        """
        if self._timeout is None:
            yield
            return
        timeout = asyncio.timeout(0 if self.timed_out else None)
        self._deadlines[timeout] = outer
        try:
            async with timeout:
                yield
        except TimeoutError:
            if timeout.expired():
                raise TimedOut from None
            raise
        finally:
            del self._deadlines[timeout]

    def renew(self) -> None:
        """Start the time-out afresh."""
        self._stop_clock()
        self._left, self.timed_out = self._timeout, False
        if self._held:
            self._start_clock()

    def _end_loan(self) -> None:
        if self.is_lent:
            self.is_lent = False
            for pool in self._pools:
                pool.lent -= 1
            self._activity.end()

    def _give_back(self, pools: list[Slots]) -> None:
        for pool in pools:
            pool.release()
        self._activity.end()

    def _start_clock(self) -> None:
        if self._left is not None and not self._untimed:
            self._timer = asyncio.get_running_loop().call_later(self._left, self._expire)

    def _stop_clock(self) -> None:
        if self._timer:
            self._left = self._timer.when() - asyncio.get_running_loop().time()
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        self.timed_out = True
        inner = [timeout for timeout, outer in self._deadlines.items() if not outer]
        for timeout in inner or self._deadlines:
            if not timeout.expired():
                timeout.reschedule(0)
