"""Decides when the next request to one model may be sent. It has no clock, and never waits."""

import math
import random
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from victor.calls.rates import Bucket, MeasuredRate, Period
from victor.providers.allowances import Allowance

FIRST_WINDOW = 8
"""The calls in flight to a provider that has yet to take any."""

_REFUSAL_TIME = 0.5
"""A refusal comes at once, so a request that is this many seconds old has been taken."""
_FIRST_GROWTH = 2.0
"""The places in flight that each taken request adds, until one is refused."""
_CAUTIOUS_GROWTH = 0.75
_REPLY_TOKENS = 4096
_FIRST_COOL_DOWN = 0.25
_LONGEST_COOL_DOWN = 30.0


@dataclass(slots=True, eq=False)
class Attempt:
    """One request."""

    number: int
    sent: float
    period: Period
    streak: int
    """How many cool-downs in a row came before it."""
    is_refused: bool = False


class Throttle:
    """Holds a request back for a cool-down, for the provider's rate, or for a place in flight."""

    def __init__(self, window: float = FIRST_WINDOW) -> None:
        self.cools_until = -math.inf
        self.last_success = -math.inf
        self.has_refused = False
        self.is_overloaded = False
        """Whether the latest refusal was for an overload."""
        self._window = window
        self._growth = _FIRST_GROWTH
        self._in_flight = 0
        self._sent = 0
        self._recent: deque[Attempt] = deque(maxlen=256)
        self._unconfirmed: dict[Attempt, None] = {}
        self._buckets: dict[str, Bucket] = {}
        self._last_told = 0
        self._measured = MeasuredRate()
        self._sent_at_refusal = 0
        self._streak = 0

    def delay(self, now: float) -> float:
        """The seconds until a request may be sent, as far as is known. News may shorten them."""
        while (oldest := next(iter(self._unconfirmed), None)) and (
            oldest.sent + _REFUSAL_TIME <= now
        ):
            self._confirm(oldest)
        ready = self.ready_at()
        if self._in_flight + 1 > self._window:
            ready = max(ready, oldest.sent + _REFUSAL_TIME if oldest else math.inf)
        return max(ready - now, 0.0)

    def ready_at(self) -> float:
        """When the cool-down is over and the rate allows a request."""
        paces = [bucket.ready_at() for bucket in self._buckets.values()]
        return max(self.cools_until, self._measured.ready_at(), *paces)

    def send(self, now: float) -> Attempt:
        """Count a request as in flight, until `end`."""
        self._sent += 1
        self._in_flight += 1
        self._measured.take(now)
        for bucket in self._buckets.values():
            bucket.take(now)
        attempt = Attempt(self._sent, now, self._measured.period, self._streak)
        self._recent.append(attempt)
        self._unconfirmed[attempt] = None
        return attempt

    def observe(
        self, attempt: Attempt, told: Mapping[str, Allowance], now: float, size: int
    ) -> None:
        """Take in the headers of a request of `size` bytes that the provider took."""
        new, later = self._count_around(attempt)
        self._last_told = max(self._last_told, attempt.number)
        for name, allowance in told.items():
            is_known = name in self._buckets
            bucket = self._bucket(name, allowance, attempt, new)
            # What others spend of the key looks like this call's cost, so that has a bound.
            bucket.greatest_cost = 2 if name == "requests" else size / 3 + _REPLY_TOKENS
            bucket.correct(allowance, attempt.sent, new=new * is_known, later=later, now=now)

    def succeed(self, attempt: Attempt, now: float) -> None:
        self.last_success = now
        self._confirm(attempt)

    def refuse(
        self,
        attempt: Attempt,
        now: float,
        wait: float | None = None,
        told: Mapping[str, Allowance] | None = None,
        *,
        is_overload: bool = False,
    ) -> None:
        """Start a cool-down of at least `wait`. An overload says nothing of this key's rate."""
        attempt.is_refused = self.has_refused = True
        self.is_overloaded = is_overload
        attempt.period.calls -= 1
        self._unconfirmed.pop(attempt, None)
        new, _ = self._count_around(attempt)
        causes = [
            self._bucket(name, allowance, attempt, new).refuse(allowance, now)
            for name, allowance in (told or {}).items()
        ]
        is_explained = any(causes)
        if told and not self._last_told:
            self._last_told = attempt.number
        wait = (wait or 0.0) * random.uniform(1.0, 1.05)
        # Requests that were sent together are refused together, which is one piece of news.
        if attempt.number > self._sent_at_refusal:
            self._sent_at_refusal = self._sent
            if not (is_explained or is_overload):
                self._measured.refuse(attempt.sent)
            first = self._measured.interval / 2 or _FIRST_COOL_DOWN
            longest = min(first * 2 ** min(attempt.streak, 20), _LONGEST_COOL_DOWN)
            wait = max(wait, longest * random.uniform(0.5, 1.0))
            self._streak = attempt.streak + 1
        self.cools_until = max(self.cools_until, now + wait)
        self._window = max(min(self._window, self._in_flight - 1), 1)
        self._growth = _CAUTIOUS_GROWTH

    def end(self, attempt: Attempt) -> None:
        self._in_flight -= 1
        self._unconfirmed.pop(attempt, None)

    def _count_around(self, attempt: Attempt) -> tuple[int, int]:
        """The calls up to `attempt` that no headers have counted yet, and those after it."""
        new = later = 0
        for other in reversed(self._recent):
            if other.number <= min(self._last_told, attempt.number):
                break
            if not other.is_refused:
                later += other.number > attempt.number
                new += other.number <= attempt.number
        return new, later

    def _bucket(self, name: str, told: Allowance, attempt: Attempt, calls: int) -> Bucket:
        if name not in self._buckets:
            used = (told.limit - told.remaining) / max(calls, 1)
            cost = 1 if name == "requests" else min(used, told.limit / 4)
            self._buckets[name] = Bucket(told, attempt.sent, cost)
        return self._buckets[name]

    def _confirm(self, attempt: Attempt) -> None:
        """The window grows only while it is in use, so that it tells what the provider took."""
        if attempt in self._unconfirmed:
            del self._unconfirmed[attempt]
            if attempt.streak + 1 >= self._streak:
                self._streak = 0
            if self._window < 3 * self._in_flight + 1:
                self._window += self._growth
