"""Bills the loopback server's Anthropic requests by the rules of Anthropic's prompt caching guide.

It is a simulation. A token is four characters of JSON, and every attachment has one size.
"""

import hashlib
import json
import threading
import time
from dataclasses import astuple, dataclass, replace
from itertools import accumulate, pairwise

from tests.support.replies import Reply, require

BREAKPOINTS = 4
LOOK_BACK = 20
LIFETIMES = {"5m": 300, "1h": 3600}
ATTACHMENT_TOKENS = 1500
_SETTINGS = ("tool_choice", "thinking", "output_config")
"""A change to any of these voids the cached messages, but not the tools or the system prompt."""


@dataclass(frozen=True)
class Bill:
    """Tokens, by the rate at which they are charged."""

    uncached: int = 0
    read: int = 0
    written: int = 0
    written_for_an_hour: int = 0
    output: int = 0

    def __add__(self, other):
        return Bill(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def input(self):
        return self.uncached + self.read + self.written + self.written_for_an_hour

    @property
    def cached_share(self):
        return self.read / self.input

    @property
    def cost(self):
        """In units of one uncached input token."""
        writes = 1.25 * self.written + 2 * self.written_for_an_hour
        return self.uncached + 0.1 * self.read + writes + 5 * self.output


@dataclass(frozen=True)
class _Block:
    text: str
    kind: str
    tokens: int
    ttl: str | None
    can_be_marked: bool


class Meter:
    """A step for `Loopback(always=...)`. `script` gives the `Reply` to each `Request`.

    An entry exists only once `script` has returned, which stands for the start of the reply.
    `minimum` is the fewest tokens that the model caches. Anthropic's own API counts a run of calls,
    or of results, as one block of the look-back. A meter that is `strict` counts each.
    """

    def __init__(self, script, *, minimum=1024, strict=False, clock=time.monotonic):
        self.bills = []
        self._script = script
        self._minimum = minimum
        self._joined = () if strict else ("tool_use", "tool_result")
        self._clock = clock
        self._entries = {}
        self._lock = threading.Lock()

    @property
    def total(self):
        return sum(self.bills, Bill())

    def __call__(self, request):
        blocks = [*_blocks(request.body)]
        keys = [*accumulate((b.text for b in blocks), _chained, initial=request.body["model"])][1:]
        ends = [*accumulate(block.tokens for block in blocks)]
        marks = _breakpoints(blocks, request.body.get("cache_control"))
        marks = {at: ttl for at, ttl in marks.items() if ends[at] >= self._minimum}
        hit = self._look_up(blocks, keys, marks)
        reply = self._script(request)
        if not isinstance(reply, Reply):
            return reply
        with self._lock:
            for at, ttl in marks.items():
                self._entries[keys[at]] = self._clock(), LIFETIMES[ttl]
        read = 0 if hit is None else ends[hit]
        for_an_hour = max([read, *(ends[at] for at in marks if marks[at] == "1h")])
        cached = max([read, *(ends[at] for at in marks)])
        said = reply.text + reply.thinking + "".join(c.name + c.arguments for c in reply.raw_calls)
        bill = Bill(ends[-1] - cached, read, cached - for_an_hour, for_an_hour - read, _count(said))
        self.bills.append(bill)
        return replace(
            reply,
            input_tokens=bill.input,
            output_tokens=bill.output,
            cache_read=read,
            cache_write=cached - read,
            cache_write_1h=bill.written_for_an_hour,
        )

    def _look_up(self, blocks, keys, marks):
        """The last block of the longest prefix that is found. Finding it renews its entry."""
        steps = (not (a.kind == b.kind in self._joined) for a, b in pairwise(blocks))
        depths = [*accumulate(steps, initial=0)]
        places = {
            at for mark in marks for at in range(mark + 1) if depths[mark] - depths[at] < LOOK_BACK
        }
        with self._lock:
            for at in sorted(places, reverse=True):
                used, lifetime = self._entries.get(keys[at], (0, 0))
                if lifetime and self._clock() - used < lifetime:
                    self._entries[keys[at]] = self._clock(), lifetime
                    return at
        return None


def _breakpoints(blocks, automatic):
    """The lifetime that is asked for at each marked block."""
    marks = {at: block.ttl for at, block in enumerate(blocks) if block.ttl}
    require(all(blocks[at].can_be_marked for at in marks), "this block takes no cache_control")
    require(len(marks) + bool(automatic) <= BREAKPOINTS, "at most 4 blocks may have cache_control")
    if automatic:
        last = max(at for at, block in enumerate(blocks) if block.can_be_marked)
        ttl = _ttl(automatic)
        require(marks.setdefault(last, ttl) == ttl, "the last block is marked with another ttl")
    lifetimes = [LIFETIMES[ttl] for ttl in marks.values()]
    require(lifetimes == sorted(lifetimes, reverse=True), "a longer ttl must come first")
    return marks


def _ttl(control):
    require(control.get("type") == "ephemeral", "cache_control.type must be ephemeral")
    return control.get("ttl", "5m")


def _blocks(body):
    """In the order of the prefix: tools, system, messages."""
    for tool in body.get("tools", ()):
        yield _block("tools", tool)
    for block in _listed(body.get("system") or []):
        yield _block("system", block)
    settings = json.dumps([body.get(name) for name in _SETTINGS])
    for message in body["messages"]:
        for block in _listed(message["content"]):
            yield _block(settings + message["role"], block)


def _block(place, block):
    content = {name: value for name, value in block.items() if name != "cache_control"}
    parts = [content]
    if block.get("type") == "tool_result":
        parts += _listed(content.pop("content", []))
        require(all("cache_control" not in part for part in parts), "mark the result, not its part")
    texts = [json.dumps(part, sort_keys=part.get("type") == "text") for part in parts]
    tokens = sum(
        ATTACHMENT_TOKENS if "source" in part else _count(text)
        for part, text in zip(parts, texts, strict=True)
    )
    ttl = _ttl(block["cache_control"]) if block.get("cache_control") else None
    can_be_marked = block.get("type") != "thinking" and block.get("text") != ""
    return _Block(place + "".join(texts), block.get("type", ""), tokens, ttl, can_be_marked)


def _listed(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _chained(key, text):
    return hashlib.sha256((key + text).encode()).hexdigest()


def _count(text):
    return -(-len(text) // 4)
