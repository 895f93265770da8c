"""Estimates of how fast a provider takes calls: from its headers, or else from its refusals."""

import math
from collections import deque
from dataclasses import dataclass

from victor.providers.allowances import Allowance

_RESERVE = 3
"""In calls. Calls differ in size, so a bucket that is run empty would refuse the larger ones."""
_MARGIN = 0.03
"""In seconds, since one request may travel faster than the one before it."""
_TOGETHER = 0.1
"""Requests that are sent within this many seconds may arrive in any order."""
_LONGEST_INTERVAL = 30.0


class _Ratio:
    """The ratio of two sums over the latest samples, in which errors of rounding cancel."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque(maxlen=48)
        self._ratio = 0.0

    def add(self, amount: float, per: float) -> float:
        self._samples.append((amount, per))
        amounts, pers = zip(*self._samples, strict=True)
        self._ratio = sum(amounts) / sum(pers) if any(pers) else self._ratio
        return self._ratio


class Bucket:
    """A copy of one of the provider's token buckets, which each response sets right.

    What a call costs is learnt from how the bucket falls. So it needs no tokeniser and no rules
    for cached input, and it allows for other processes that use the same key.
    """

    def __init__(self, told: Allowance, at: float, cost: float) -> None:
        self._told, self._told_at = told, at
        self._level, self._at = told.remaining, at
        self._costs, self._rates = _Ratio(), _Ratio()
        self._cost = self._costs.add(cost, 1)
        self._rate = self._rates.add(max(told.limit - told.remaining, 1), told.reset)
        self._calls = 0
        self.greatest_cost = told.limit

    def correct(self, told: Allowance, at: float, *, new: int, later: int, now: float) -> None:
        """Take in what a request of the time `at` was told when it was taken.

        `new` calls up to that one were in no earlier count, and `later` ones have followed it.
        """
        self._rate = self._rates.add(max(told.limit - told.remaining, 1), told.reset)
        self._calls += new
        apart = at - self._told_at
        most = told.limit + max(self._calls - 1, 0) * self._cost
        spent = min(self._told.remaining + self._rate * max(apart, 0), most) - told.remaining
        # Of requests that were sent together, the last to arrive finds least.
        if apart > _TOGETHER or (apart > -_TOGETHER and spent >= 0):
            # A cost that is too low lets a crowd through, so it may fall only slowly.
            cost = max(self._costs.add(spent, self._calls), self._cost * 0.93)
            self._cost = min(cost, told.limit, self.greatest_cost)
            self._told, self._told_at, self._calls = told, max(at, self._told_at), 0
            self._level = self._refilled(told.remaining - later * self._cost, now - at)
            self._at = now

    def refuse(self, told: Allowance, now: float) -> bool:
        """Take in what a refused request was told. True if this bucket may be the cause."""
        self._level = min(self._refilled(self._level, now - self._at), told.remaining)
        self._at = now
        return told.remaining < max(2 * self._cost, 1)

    def ready_at(self) -> float:
        wanted = max(min(_RESERVE * self._cost, (self._told.limit + self._cost) / 2), 1)
        shortfall = wanted - self._level
        return self._at + shortfall / self._rate + _MARGIN if shortfall > 0 else -math.inf

    def take(self, now: float) -> None:
        self._level, self._at = self._refilled(self._level, now - self._at) - self._cost, now

    def _refilled(self, level: float, seconds: float) -> float:
        return min(level + self._rate * seconds, self._told.limit)


@dataclass(slots=True)
class Period:
    """The time from one refusal to the next, and how many calls the provider took in it."""

    start: float
    calls: int = 0


class MeasuredRate:
    """The pace for a limit that no header tells of.

    Each refusal finds the provider's bucket empty, so the calls that it took between refusals give
    its rate. The pace starts there and rises ever faster, until it is refused again or is gone.
    """

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self.period = self._first = Period(-math.inf)
        self._past: deque[Period] = deque(maxlen=3)
        self._next = -math.inf
        self._longest = _LONGEST_INTERVAL

    def refuse(self, at: float) -> None:
        if self.period.calls or not self._past:
            # A tiny bucket refuses as soon as the pace is too fast, so that pace was close.
            slack = 1 + 0.2 * max(self._first.calls, 1) ** 2
            self._longest = min(self.interval * slack or math.inf, _LONGEST_INTERVAL)
            if self.period is not self._first:
                self._past.append(self.period)
            self.period = Period(at)
        self._next = at + self.interval

    @property
    def interval(self) -> float:
        """The seconds between calls."""
        # The fewer calls the measure rests on, the sooner it is doubted.
        progress = self.period.calls / min(4 + 1.5 * self._calls, 40)
        return 1.03 * self._measured * math.exp(-(progress**2))

    def ready_at(self) -> float:
        return self._next

    def take(self, now: float) -> None:
        # Over a long time without a refusal the bucket was often full, which hides its rate.
        if self.period is not self._first and now > self.period.start + 120 + 30 * self._measured:
            self._forget()
        self.period.calls += 1
        interval = self.interval
        # Time that went unused, as in a cool-down, is made up for as far as a burst was allowed.
        burst = min(max(self._first.calls - 1, 0), self._calls)
        self._next = max(self._next, now - interval * burst) + interval

    @property
    def _measured(self) -> float:
        if not (calls := self._calls):
            return 0.0
        return min((self.period.start - self._past[0].start) / calls, self._longest)

    @property
    def _calls(self) -> int:
        return sum(period.calls for period in self._past)
