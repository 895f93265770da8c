"""Reads what a response's headers say of the provider's rate limits."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime

_REMAINING = re.compile(r"x-ratelimit-remaining-([\w-]+)|anthropic-ratelimit-([\w-]+)-remaining")
_DURATION = re.compile(r"([\d.]+)(ms|s|m|h|$)")
_SECONDS = {"ms": 0.001, "s": 1.0, "": 1.0, "m": 60.0, "h": 3600.0}


@dataclass(frozen=True)
class Allowance:
    """One limit, such as that on requests or on input tokens, as a request left it."""

    limit: float
    remaining: float
    reset: float
    """The seconds from that request until all of `limit` is there again."""


def allowances_in(headers: Mapping[str, str], now: float, age: float) -> dict[str, Allowance]:
    """By what they limit. Whatever is incomplete or makes no sense is left out.

    `now` is the time since the epoch, and the request was sent `age` seconds before that.
    """
    found = {}
    for name in headers:
        if match := _REMAINING.fullmatch(name):
            with suppress(KeyError, ValueError, OverflowError):
                limit, remaining = float(headers[_sibling(name, "limit")]), float(headers[name])
                reset = headers[_sibling(name, "reset")]
                if "T" in reset:
                    sent = _providers_time(headers, now) - age
                    seconds = datetime.fromisoformat(reset).timestamp() - sent
                else:
                    seconds = sum(float(n) * _SECONDS[unit] for n, unit in _DURATION.findall(reset))
                if 0 <= remaining <= limit < math.inf and limit and 0 < seconds <= 86_400:
                    found[match[1] or match[2]] = Allowance(limit, remaining, seconds)
    return found


def _sibling(name: str, part: str) -> str:
    return name.replace("remaining", part)


def _providers_time(headers: Mapping[str, str], now: float) -> float:
    """This machine's clock may be wrong, and the provider's is told only to the second."""
    if "date" not in headers:
        return now
    date = parsedate_to_datetime(headers["date"]).timestamp()
    return min(max(now, date), date + 1)
