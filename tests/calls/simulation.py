"""Members that call a limited provider through a `Throttle`, on a simulated clock."""

import heapq
import itertools
import math
import random

from tests.support.rate_limits import Limiter
from victor.calls.throttle import Throttle
from victor.providers.allowances import allowances_in


class Simulation:
    def __init__(self, style, buckets, *, latency, most_at_once=math.inf, overloads=0.0, seed=0):
        random.seed(seed)
        self._random = random.Random(seed)
        self.now = self._start = 1.7e9 + self._random.random()
        self.limiter = Limiter(style, clock=lambda: self.now, **buckets)
        self.throttle = Throttle()
        self.refusals = 0
        self._latency, self._most_at_once, self._overloads = latency, most_at_once, overloads
        self._events, self._queue, self._order = [], [], itertools.count()
        self._serving = 0

    def run(self, members, turns):
        """The seconds until every member has had all its turns."""
        self._queue = [self._call(turns) for _ in range(members)]
        while self._events or self._queue:
            delay = self.throttle.delay(self.now) if self._queue else math.inf
            if delay < 1e-5:
                attempt = self.throttle.send(self.now)
                trip = self._random.uniform(0.005, 0.03)
                self._after(trip, self._arrive, heapq.heappop(self._queue), attempt)
            elif self._events and self._events[0][0] <= self.now + delay:
                self.now, _, handle, args = heapq.heappop(self._events)
                handle(*args)
            else:
                self.now += delay
        return self.now - self._start

    def _call(self, turns):
        return next(self._order), turns, self._random.randint(300, 1700)

    def _after(self, seconds, handle, *args):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), handle, args))

    def _arrive(self, call, attempt):
        is_overload = self._random.random() < self._overloads
        if is_overload or self._serving >= self._most_at_once:
            return self._after(0.02, self._refused, call, attempt, {}, is_overload)
        wait, headers = self.limiter.admit(call[2])
        if wait:
            return self._after(0.02, self._refused, call, attempt, headers, False)
        self._serving += 1
        seconds = self._latency * self._random.uniform(0.5, 1.5)
        return self._after(seconds, self._answered, call, attempt, headers)

    def _told(self, attempt, headers):
        return allowances_in(headers, self.now, self.now - attempt.sent)

    def _refused(self, call, attempt, headers, is_overload):
        self.refusals += 1
        wait = int(headers.get("retry-after-ms", 0)) / 1000 or int(headers.get("retry-after", 0))
        told = self._told(attempt, headers)
        self.throttle.refuse(attempt, self.now, wait, told, is_overload=is_overload)
        self.throttle.end(attempt)
        heapq.heappush(self._queue, call)

    def _answered(self, call, attempt, headers):
        self._serving -= 1
        self.throttle.observe(attempt, self._told(attempt, headers), self.now, 4 * call[2])
        self.throttle.succeed(attempt, self.now)
        self.throttle.end(attempt)
        if call[1] > 1:
            heapq.heappush(self._queue, self._call(call[1] - 1))
