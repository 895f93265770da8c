"""What a script can tell the loopback server to answer, whichever provider it speaks for."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from victor.testing import Call


@dataclass(frozen=True)
class RawCall:
    """A tool call whose arguments are sent as written, valid JSON or not."""

    name: str
    arguments: str

    @property
    def parsed(self):
        """For an API that sends arguments as an object, in which JSON cannot be broken."""
        try:
            return json.loads(self.arguments)
        except ValueError:
            return {}


@dataclass(frozen=True)
class Reply:
    """One assistant turn. `Reply()` is an empty one.

    `thinking` is left out of chat completions, and `commentary` of all but Responses.
    `finish` is a reason for the ending in the provider's own words.
    `input_tokens` includes those that were read from the cache or written to it, and
    `cache_write` includes `cache_write_1h`.
    `end` is "cut_off" for the token limit, "early" for a stream that closes in good order without
    its last events, "error" for one that ends in an overload event, and "dropped" for a connection
    that closes in mid-body. A reply that is not streamed can fail midway only by being dropped.
    """

    text: str = ""
    calls: Sequence[Call | RawCall] = ()
    thinking: str = ""
    end: Literal["complete", "cut_off", "early", "dropped", "error"] = "complete"
    input_tokens: int = 10
    output_tokens: int = 5
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    tier: str | None = None
    cost: float | None = None
    has_usage: bool = True
    commentary: str = ""
    finish: str | None = None
    headers: dict | None = None

    @property
    def uncached_tokens(self):
        return self.input_tokens - self.cache_read - self.cache_write

    @property
    def raw_calls(self):
        return [
            RawCall(made.name, json.dumps(made.args)) if isinstance(made, Call) else made
            for made in self.calls
        ]


@dataclass(frozen=True)
class HttpError:
    status: int
    message: str = "The script says that this request fails."
    retry_after: float | str | None = None
    code: str | None = None
    headers: dict | None = None


@dataclass(frozen=True)
class Overflow:
    """The provider's error for a request that does not fit the model's context."""


@dataclass(frozen=True)
class BadKey:
    """A 401 that quotes the request's API key in full."""


@dataclass(frozen=True)
class Reset:
    """A TCP reset in place of an answer."""


class Refusal(Exception):
    """The request breaks one of the provider's rules."""


def require(condition, rule):
    if not condition:
        raise Refusal(rule)


def image_type(data):
    """The media type that some base64 data begins as, or None if it is no image."""
    head = base64.urlsafe_b64decode(data[:16])
    starts = {"png": b"\x89PNG", "jpeg": b"\xff\xd8\xff", "gif": b"GIF8", "webp": b"RIFF"}
    return next((f"image/{kind}" for kind, start in starts.items() if head.startswith(start)), None)


def server_event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def fragments(text):
    """Pieces for a stream, cut without regard to words or JSON tokens, as providers cut them."""
    return [text[start : start + 8] for start in range(0, len(text), 8)]
