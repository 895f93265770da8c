"""Sorts the exceptions of every provider's client by what may be done about them."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz
from typing import Literal, TypeAlias

from langchain_core.exceptions import ContextOverflowError, ModelError, ModelRateLimitError

from victor.providers.base import ErrorReport
from victor.providers.endings import malformed_reply
from victor.providers.registry import PROVIDERS

FaultKind: TypeAlias = Literal["transient", "rate_limit", "quota", "overflow", "permanent"]

_TRANSIENT = {408, 409, 500, 502, 503, 504, *range(520, 525)}
_OVERLOADED = re.compile(r"overload|busy|high demand|slow down|too many|capacity", re.IGNORECASE)
_BROKEN_CONNECTION = {
    *("TimeoutError", "ConnectionError", "TransportError"),
    *("HTTPClientError", "ProtocolError", "ClientConnectionError", "ClientPayloadError"),
    "NoResponseError",
}
"""By name, since each HTTP library has classes of its own, and a stream raises them unwrapped."""


@dataclass(frozen=True)
class Fault:
    """Why a model call failed.

    - "transient": the same request may succeed if it is sent again.
    - "rate_limit": the provider refused it for now, under a limit or an overload.
    - "quota": the account's money or allowance is used up, and no short wait helps.
    - "overflow": the request is too large.
    - "permanent": anything else.
    """

    kind: FaultKind
    wait: float | None = None
    """The seconds that the provider asks to wait, if it says."""
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    """Those of the response, by lower-case name. They may tell the state of the limits."""


def classify(error: BaseException) -> Fault:
    """What kind of failure any exception from a model call is."""
    report = _report(error)
    headers = {name.lower(): value for name, value in report.headers.items()}
    wait = _asked_wait(headers) if report.wait is None else report.wait
    return Fault(_kind(error, report, wait), wait, report.status, headers)


def _kind(error: BaseException, report: ErrorReport, wait: float | None) -> FaultKind:
    status = report.status
    if report.is_quota or status == 402:
        return "quota"
    if report.is_overflow or status == 413:
        return "overflow"
    if status in (429, 529) or isinstance(error, ModelRateLimitError):
        return "rate_limit"
    if isinstance(error, ContextOverflowError):
        return "overflow"
    if status == 503 and (wait is not None or _OVERLOADED.search(str(error))):
        return "rate_limit"
    if malformed_reply(error):
        return "transient"
    if status is not None:
        is_transient = status in _TRANSIENT
    elif isinstance(error, ModelError):
        is_transient = error.is_retryable
    else:
        is_transient = any(kind.__name__ in _BROKEN_CONNECTION for kind in type(error).__mro__)
    return "transient" if is_transient else "permanent"


def _report(error: BaseException) -> ErrorReport:
    """LangChain may raise an error of its own from the SDK's, which has the details."""
    for source in filter(None, (error, error.__cause__)):
        for provider in PROVIDERS:
            if report := provider.read_error(source):
                return report
    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    is_failure = isinstance(status, int) and status >= 400
    return ErrorReport(status if is_failure else None, getattr(response, "headers", None) or {})


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1.0):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0.0)
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(mktime_tz(date) - time.time(), 0.0) if date else None
