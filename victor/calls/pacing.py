"""The line in which all of a process's calls to one model and key wait out its rate limits."""

import asyncio
import bisect
import functools
import itertools
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from langchain_core.runnables.base import RunnableBindingBase

from victor.calls.throttle import FIRST_WINDOW, Attempt, Throttle
from victor.compat import responses
from victor.providers.addresses import addresses_in
from victor.providers.allowances import allowances_in
from victor.providers.building import keys_in
from victor.providers.errors import classify
from victor.providers.registry import UNKNOWN, provider_of
from victor.text import digest

_POLL = 0.2
"""How often a waiting call looks whether it should stop. A drain request wakes nobody."""
_PLACES = ("deployment_name", "region_name", "project", "location")

clock = time.monotonic
paced_call: ContextVar["PacedCall | None"] = ContextVar("victor_paced_call", default=None)


class Line:
    """A throttle and the calls that wait for it, oldest first, from any thread or event loop."""

    def __init__(self, model: str, *, is_remote: bool) -> None:
        self.model = model
        self.is_remote = is_remote
        self.throttle = Throttle(FIRST_WINDOW if is_remote else math.inf)
        self.calls: list[PacedCall] = []
        self.lock = threading.RLock()

    def wake_first(self) -> None:
        """Call this with the lock, after any change."""
        while self.calls:
            try:
                self.calls[0].wake()
                break
            except RuntimeError:
                # Its event loop was closed under it, so it will never take its turn.
                del self.calls[0]


class PacedCall:
    """One model call, through all its attempts. It keeps its place in line when it is refused."""

    _arrivals = itertools.count()

    def __init__(self, model: Any, patience: float, *, blocking: bool = False) -> None:
        while isinstance(model, RunnableBindingBase):
            model = model.bound
        self.line = line_of(model)
        self.is_blocking = blocking
        self.is_claimed = False
        """Whether the attempt under way has asked for its turn."""
        self.is_patient = False
        """Whether the last attempt was refused, and the call should wait for another."""
        self.wake: Callable[[], None] = lambda: None
        self._patience = patience
        self._arrival = next(self._arrivals)
        self._since = clock()
        self._refused_at: float | None = None
        self._attempt: Attempt | None = None
        self._is_tapped = self.line.is_remote and responses.tap(model, blocking=blocking)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Around `take_turn` and the request. The line learns how the request ends."""
        self.is_claimed = self.is_patient = False
        own = paced_call.set(self)
        heard = responses.listener.set(self._hear if self._is_tapped else None)
        try:
            yield
        except BaseException as error:
            self._end(error)
            raise
        else:
            self._end(None)
        finally:
            responses.listener.reset(heard)
            paced_call.reset(own)

    def try_turn(self) -> bool:
        """Take the turn if that needs no wait."""
        self.is_claimed = True
        with self.line.lock:
            now = self._since = clock()
            if not self.line.calls and not self.line.throttle.delay(now):
                self._attempt = self.line.throttle.send(now)
        return self._attempt is not None

    async def take_turn(
        self, check: Callable[[float], None], is_ready: Callable[[], bool] = lambda: True
    ) -> bool:
        """Wait until the request may be sent, or the patience is over and it gets a last try.

        `check` is given the seconds waited so far, several times a second. It raises to give up.
        A call that is not ready when its turn comes lets others pass, and False is returned. It
        has its old place when it asks again.
        """
        line, loop, woken = self.line, asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            loop.call_soon_threadsafe(woken.set)

        self.wake = wake
        with line.lock:
            bisect.insort(line.calls, self, key=lambda call: call._arrival)
        try:
            while True:
                check(clock() - self._since)
                woken.clear()
                with line.lock:
                    now = clock()
                    delay = line.throttle.delay(now) if line.calls[0] is self else math.inf
                    if (delay := min(delay, self._last_try() - now)) <= 0:
                        self._attempt = line.throttle.send(now) if is_ready() else None
                        return self._attempt is not None
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(delay, _POLL)):
                        await woken.wait()
        finally:
            with line.lock:
                with suppress(ValueError):
                    line.calls.remove(self)
                line.wake_first()

    def obstacle(self) -> tuple[str, float]:
        """What holds the line up, if anything, and for at least how many seconds."""
        throttle, model = self.line.throttle, self.line.model
        with self.line.lock:
            seconds = max(throttle.ready_at() - clock(), 0.0)
        if throttle.is_overloaded:
            return f"{model}, which is overloaded", seconds
        return f"the rate limit of {model}" if seconds or throttle.has_refused else "", seconds

    def has_patience(self) -> bool:
        return clock() < self._last_try()

    def _last_try(self) -> float:
        """A long line that moves is no reason to give up."""
        start = self._refused_at or max(self._since, self.line.throttle.last_success)
        return start + self._patience

    def _hear(self, response: Any) -> None:
        if (attempt := self._attempt) is None:
            return
        if response.status_code in (429, 529):
            # The client's own retries would jump the line, uncounted and on the member's time.
            responses.forbid_retry(response)
        elif response.is_success:
            now = clock()
            if told := allowances_in(response.headers, time.time(), now - attempt.sent):
                size = int(response.request.headers.get("content-length", 0))
                with self.line.lock:
                    self.line.throttle.observe(attempt, told, now, size)
                    self.line.wake_first()

    def _end(self, error: BaseException | None) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt is None:
            return
        fault = classify(error) if isinstance(error, Exception) else None
        with self.line.lock:
            throttle, now = self.line.throttle, clock()
            if error is None:
                throttle.succeed(attempt, now)
            elif fault and fault.kind == "rate_limit":
                self._refused_at = self._refused_at or now
                self.is_patient = now + (fault.wait or 0) < self._refused_at + self._patience
                told = allowances_in(fault.headers, time.time(), now - attempt.sent)
                # A wait that is not sat out binds nobody, so that a resumed run asks afresh.
                wait = fault.wait if self.is_patient else None
                is_overload = fault.status not in (429, 400, None)
                throttle.refuse(attempt, now, wait, told, is_overload=is_overload)
            throttle.end(attempt)
            self.line.wake_first()


class _Lines:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_object: dict[int, Line] = {}
        self._shared = functools.lru_cache(1024)(lambda model, _: Line(model, is_remote=True))

    def of(self, model: Any) -> Line:
        if id(model) not in self._by_object:
            with self._lock:
                self._by_object.setdefault(id(model), self._find(model))
                weakref.finalize(model, self._by_object.pop, id(model), None)
        return self._by_object[id(model)]

    def _find(self, model: Any) -> Line:
        """A model that talks to no provider that can be told, as a scripted one, has its own."""
        fields, kind = vars(model), getattr(model, "_llm_type", "")
        names = (fields.get(name) for name in ("model_name", "model", "model_id"))
        name = next((name for name in names if name and isinstance(name, str)), "the model")
        account = sorted({*keys_in(fields), *addresses_in(fields)})
        if not hasattr(type(model), "_llm_type") or not (account or provider_of(kind) != UNKNOWN):
            return Line(name, is_remote=False)
        address = getattr(fields.get("root_async_client"), "base_url", None)
        places = [str(place) for place in (address, *map(fields.get, _PLACES))]
        return self._shared(name, digest(kind, account, places))


_lines: dict[int, _Lines] = {}
"""By process id, since a forked child has none of its parent's calls in flight."""


def line_of(model: Any) -> Line:
    """The line that all models with the same name, address and key share in this process."""
    return (_lines.get(os.getpid()) or _lines.setdefault(os.getpid(), _Lines())).of(model)
