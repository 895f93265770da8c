"""A provider's rate limits, for the loopback server and for simulations.

OpenAI and Anthropic both describe token buckets that refill steadily, one for requests and one for
tokens. OpenAI tells the time until a bucket is full as a duration. Anthropic tells it as a date in
whole seconds, rounds the tokens that remain to a thousand, and asks for a wait in whole seconds.
"""

import math
import threading
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from tests.support.replies import HttpError


@dataclass
class Bucket:
    """Holds `size`, and gains `rate` a second: steadily, or all at once if it is `stepped`."""

    size: float
    rate: float
    stepped: bool = False

    def __post_init__(self):
        self.level, self._at = self.size, None

    def refill(self, now):
        self._at = now if self._at is None else self._at
        if not self.stepped:
            self.level, self._at = min(self.level + (now - self._at) * self.rate, self.size), now
        elif now - self._at >= (span := self.size / self.rate):
            self.level, self._at = self.size, now - (now - self._at) % span

    def seconds_until(self, level, now):
        if level <= self.level:
            return 0
        if self.stepped:
            return self._at + self.size / self.rate - now
        return (level - self.level) / self.rate

    def least_seconds(self, total):
        """How long it takes until `total` has been drawn."""
        beyond = max(total - self.size, 0)
        return (math.ceil(beyond / self.size) * self.size if self.stepped else beyond) / self.rate


class Limiter:
    """`style` is whose headers it sends: "openai", "anthropic", "retry-after" alone, or "none"."""

    def __init__(self, style, *, clock=time.time, **buckets):
        """The buckets are `requests` and `tokens`."""
        self.style, self.buckets, self._clock = style, buckets, clock
        self.refusals = 0
        self.taken = []
        """The time and the tokens of each request that was let through."""
        self._lock = threading.Lock()

    def admit(self, tokens):
        """The seconds until the request would fit, which are 0 if it is taken, and the headers."""
        costs = {"requests": 1, "tokens": tokens}
        with self._lock:
            now = self._clock()
            for bucket in self.buckets.values():
                bucket.refill(now)
            waits = [bucket.seconds_until(costs[n], now) for n, bucket in self.buckets.items()]
            if wait := max(waits, default=0):
                self.refusals += 1
            else:
                self.taken.append((now, tokens))
                for name, bucket in self.buckets.items():
                    bucket.level -= costs[name]
            return wait, self._headers(wait, now)

    def guard(self, answer, latency=lambda: 0):
        """A step for `Loopback`, which gives the `Reply` of `answer(request)` within the limits."""

        def step(request):
            wait, headers = self.admit(len(str(request.messages)) // 4)
            if wait:
                return HttpError(429, "Rate limit reached.", headers=headers)
            time.sleep(latency())
            return replace(answer(request), headers=headers)

        return step

    def least_seconds(self):
        """The time from the first request to the last, had each been sent as early as possible."""
        totals = {"requests": len(self.taken), "tokens": sum(tokens for _, tokens in self.taken)}
        return max((b.least_seconds(totals[name]) for name, b in self.buckets.items()), default=0)

    def _headers(self, wait, now):
        headers = {"retry-after": math.ceil(wait)} if wait and self.style != "none" else {}
        for name, bucket in self.buckets.items():
            full, left = bucket.seconds_until(bucket.size, now), int(bucket.level)
            if self.style == "openai":
                minutes, seconds = divmod(math.ceil(full * 1000) / 1000, 60)
                reset = f"{minutes:.0f}m{seconds:g}s" if minutes else f"{seconds:g}s"
                told = {"limit": bucket.size, "remaining": left, "reset": reset}
                told["reset"] = f"{math.ceil(full * 1000)}ms" if full < 1 else reset
                headers |= {f"x-ratelimit-{part}-{name}": told[part] for part in told}
            elif self.style == "anthropic":
                reset = f"{datetime.fromtimestamp(math.ceil(now + full), UTC):%Y-%m-%dT%H:%M:%SZ}"
                name, left = ("input-tokens", round(left, -3)) if name == "tokens" else (name, left)
                told = {"limit": bucket.size, "remaining": left, "reset": reset}
                headers |= {f"anthropic-ratelimit-{name}-{part}": told[part] for part in told}
        if wait and self.style == "openai":
            headers["retry-after-ms"] = math.ceil(wait * 1000)
        return {name: str(value) for name, value in headers.items()}
