"""Which failures of a model call are worth another try, and when."""

import asyncio
import random
import re
import time
import traceback
from collections.abc import Sequence
from email.utils import mktime_tz, parsedate_tz

from langchain_core.exceptions import ContextOverflowError, ModelError

from victor.runtime.seat import Seat
from victor.runtime.signals import Failure
from victor.text import describe, redact

_TRANSIENT = frozenset({408, 429, 500, 502, 503, 504, 529})
_TRANSIENT_IN_STREAM = ("overloaded_error", "api_error", "rate_limit_error", "timeout_error")
_OVERFLOW = ("context_length_exceeded", "exceed_context_size_error")
_KEY_LIKE = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{12,}")
_FIRST_DELAY = 0.5
_LONGEST_DELAY = 120.0


async def back_off(seat: Seat, error: Exception, retries: int, secrets: Sequence[str] = ()) -> None:
    """Wait until a failed call may be made again, or raise `Failure`."""
    delay = _delay(error, retries)
    if delay is None or retries >= seat.team.limits.model_retries:
        raise failure_of(error, secrets)
    async with seat.shift.deadline():
        await asyncio.sleep(delay)


def failure_of(error: Exception, secrets: Sequence[str] = ()) -> Failure:
    """The member's failure over a model's error, which is its cause unless it quotes a key."""
    trace = "".join(traceback.format_exception(error))
    failure = Failure(reason_for(error, secrets), "model")
    failure.__cause__ = error if redact(trace, [*secrets, *_key_like(error)]) == trace else None
    return failure


def reason_for(error: BaseException, secrets: Sequence[str] = ()) -> str:
    """A model's error as text that is safe to store."""
    return describe(error, [*secrets, *_key_like(error)])


def is_overflow(error: BaseException) -> bool:
    """LangChain goes by an error's text, which leaves out the code that OpenAI's API sends."""
    names = {str(getattr(error, field, "")) for field in ("code", "type")}
    return isinstance(error, ContextOverflowError) or not names.isdisjoint(_OVERFLOW)


def refuses_thinking(error: BaseException) -> bool:
    """Anthropic may bind a thinking block to the instructions, tools and messages before it."""
    return getattr(error, "status_code", None) == 400 and "`thinking` block" in str(error)


def _key_like(error: BaseException) -> list[str]:
    """Whatever a refusal quotes that may be the key, since a wrapped model's is out of reach."""
    is_refusal = getattr(error, "status_code", None) in (401, 403)
    return _KEY_LIKE.findall(str(error)) if is_refusal else []


def _delay(error: BaseException, retries: int) -> float | None:
    """Seconds to wait before another try, or None if none would help."""
    if not _is_transient(error):
        return None
    asked = _retry_after(error)
    if asked is None:
        return min(_FIRST_DELAY * 2.0**retries, 30.0) * random.uniform(0.5, 1.0)
    return max(asked, 0.0) if asked <= _LONGEST_DELAY else None


def _is_transient(error: BaseException) -> bool:
    status = getattr(error, "status_code", None)
    status = status or getattr(getattr(error, "response", None), "status_code", None)
    # An error sent inside a stream has the 200 with which the stream began.
    if isinstance(status, int) and status != 200:
        return status in _TRANSIENT
    if isinstance(error, ModelError):
        return error.is_retryable
    if status == 200:
        return getattr(error, "type", None) in _TRANSIENT_IN_STREAM
    # A stream that breaks raises the error of whichever HTTP library the client is built on.
    is_transport = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
    return is_transport or isinstance(error, TimeoutError | ConnectionError)


def _retry_after(error: BaseException) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    value = headers.get("retry-after", "")
    try:
        return float(value)
    except ValueError:
        date = parsedate_tz(value)
        return mktime_tz(date) - time.time() if date else None
