"""What a script can tell the loopback server to answer, whichever provider it speaks for."""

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


@dataclass(frozen=True)
class Reply:
    """One assistant turn. `Reply()` is an empty one.

    `thinking` is signed for Anthropic and left out for OpenAI, whose chat API has none.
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


def fragments(text):
    """Pieces for a stream, cut without regard to words or JSON tokens, as providers cut them."""
    return [text[start : start + 8] for start in range(0, len(text), 8)]
