"""Which failures of a model call are worth another try, and when."""

import asyncio
import random
import re
import traceback
from collections.abc import Sequence

from victor.providers.errors import Fault, classify
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.signals import Failure, ProviderRefused
from victor.text import describe, redact

_KEY_LIKE = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{12,}")
_FIRST_DELAY = 0.5
_LONGEST_DELAY = 120.0
_REFUSALS = {
    "rate_limit": "its provider's rate limit or overload outlasts rate_limit_patience. "
    "Resume later.",
    "quota": "its provider's quota is used up. Add to it, and resume.",
}


async def back_off(
    ctx: AssignmentContext, error: Exception, retries: int, secrets: Sequence[str] = ()
) -> None:
    """Wait until a failed call may be made again, or raise `Failure`."""
    delay = _delay(error, retries)
    if delay is None or retries >= ctx.team.limits.model_retries:
        raise failure_of(error, secrets)
    async with ctx.lease.deadline():
        await asyncio.sleep(delay)


def failure_of(error: Exception, secrets: Sequence[str] = ()) -> Failure:
    """The member's failure over a model's error, which is its cause unless it quotes a key."""
    trace = "".join(traceback.format_exception(error))
    reason, fault = reason_for(error, secrets), classify(error)
    if advice := _REFUSALS.get(fault.kind):
        failure: Failure = ProviderRefused(f"{advice} {reason}", "model")
    else:
        failure = Failure(reason, "error" if _would_recur(fault) else "model")
    failure.__cause__ = error if redact(trace, [*secrets, *_key_like(error)]) == trace else None
    return failure


def reason_for(error: BaseException, secrets: Sequence[str] = ()) -> str:
    """A model's error as text that is safe to store."""
    return describe(error, [*secrets, *_key_like(error)])


def is_refusal(error: BaseException) -> bool:
    """Whether the provider turned the request away under a limit, so that it cost nothing."""
    return classify(error).kind in _REFUSALS


def is_overflow(error: BaseException) -> bool:
    return classify(error).kind == "overflow"


def refuses_thinking(error: BaseException) -> bool:
    """Anthropic may bind a thinking block to the instructions, tools and messages before it."""
    return classify(error).status == 400 and "`thinking` block" in str(error)


def _would_recur(fault: Fault) -> bool:
    """Whether a resume would meet the same refusal. It need not after a key has been renewed."""
    is_refused = fault.status is not None and fault.status < 500 and fault.status != 401
    return fault.kind == "overflow" or (fault.kind == "permanent" and is_refused)


def _key_like(error: BaseException) -> list[str]:
    """Whatever a refusal quotes that may be the key, since a wrapped model's is out of reach."""
    is_denied = classify(error).status in (401, 403)
    return _KEY_LIKE.findall(str(error)) if is_denied else []


def _delay(error: BaseException, retries: int) -> float | None:
    """Seconds to wait before another try, or None if none would help."""
    fault = classify(error)
    if fault.kind != "transient":
        return None
    if fault.wait is None:
        return min(_FIRST_DELAY * 2.0**retries, 30.0) * random.uniform(0.5, 1.0)
    return fault.wait if fault.wait <= _LONGEST_DELAY else None
