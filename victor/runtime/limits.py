"""What a run may spend."""

import math
import os
from dataclasses import asdict, dataclass

from victor.errors import ConfigurationError
from victor.journal.view import Uncounted, Usage
from victor.runtime.signals import Stop


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on a whole run, nested teams included, across restarts. None means no bound.

    Calls are counted before they start, so those bounds are exact. Tokens, cost and time are known
    only afterwards: once one is reached no further call starts, and those under way finish. The
    team then ends as `limit_reached`. Raise the limit and resume to go on.

    Args:
        max_parallel: Members at work at once. Others queue, and one that waits gives up its place.
            The variable `VICTOR_MAX_PARALLEL` is a ceiling that no team can raise.
        max_model_calls: Failed calls and retries count, but not those refused under a rate limit.
        max_tool_calls: Calls of tools, and steps of function members.
        max_delegations: Assignments that supervisors hand out.
        max_tokens: Input and output, as providers report them.
        max_cost: By listed or given prices. A model that has neither is refused.
        max_seconds: Working time. Waiting for a person, or for a restart, does not count.
        model_retries: Further tries after a transient failure of a model call.
        rate_limit_patience: Seconds for which a model call waits out a rate limit.

    Raises:
        ConfigurationError: A value is negative or of the wrong type, or `max_parallel` is 0.
    """

    max_parallel: int = 8
    max_model_calls: int | None = 200
    max_tool_calls: int | None = None
    max_delegations: int | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    max_seconds: float | None = None
    model_retries: int = 1
    rate_limit_patience: float = 600

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None or name in (
                "max_parallel",
                "model_retries",
                "rate_limit_patience",
            ):
                whole = name not in ("max_cost", "max_seconds", "rate_limit_patience")
                require_number(f"Limits.{name}", value, int(name == "max_parallel"), whole=whole)

    @property
    def parallel(self) -> int:
        """`max_parallel` under the operator's ceiling, `VICTOR_MAX_PARALLEL`."""
        ceiling = os.environ.get("VICTOR_MAX_PARALLEL", "").strip()
        if not ceiling:
            return self.max_parallel
        require_number("VICTOR_MAX_PARALLEL", int(ceiling) if ceiling.isdecimal() else ceiling, 1)
        return min(self.max_parallel, int(ceiling))

    def as_data(self) -> dict[str, float]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def admit(self, used: Usage, wanted: Usage, seconds: float) -> None:
        """Raise `Stop` unless `wanted` may be spent on top of `used`."""
        for name, limit, spent, more in (
            ("max_model_calls", self.max_model_calls, used.model_calls, wanted.model_calls),
            ("max_tool_calls", self.max_tool_calls, used.tool_calls, wanted.tool_calls),
            ("max_delegations", self.max_delegations, used.delegations, wanted.delegations),
        ):
            if more and limit is not None and spent + more > limit:
                raise _reached(name, limit)
        for name, bound, amount, applies in (
            ("max_tokens", self.max_tokens, used.tokens, wanted.model_calls),
            ("max_cost", self.max_cost, used.cost, wanted.model_calls),
            ("max_seconds", self.max_seconds, seconds, True),
        ):
            if applies and bound is not None and amount >= bound:
                raise _reached(name, bound)

    def require_count(self, uncounted: Uncounted) -> None:
        """Raise `Stop` if a bound depends on what a member's reply has left unknown."""
        member, has_tokens = uncounted
        if self.max_cost is None and (self.max_tokens is None or has_tokens):
            return
        name = "max_tokens" if self.max_cost is None else "max_cost"
        cause = (
            "has no known price. Give that member price=Price(input=..., output=...)"
            if has_tokens
            else "reported no usage. Use a model that does, or lift the limit"
        )
        reason = f"{name} cannot be kept, since the model of {member!r} {cause}, and resume."
        raise Stop("limit_reached", reason)


def _reached(name: str, limit: float) -> Stop:
    return Stop("limit_reached", f"{name}={limit} is used up. Raise it and resume to go on.")


@dataclass(frozen=True)
class Price:
    """What a model charges for a million tokens. Listed prices are in US dollars.

    Args:
        input: For tokens sent.
        output: For tokens received.
        cache_read: For input that is read from the provider's cache. By default, as `input`.
        cache_write: For input that is written to that cache. By default, as `input`.

    Raises:
        ConfigurationError: A price is negative, or not a number.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None or name in ("input", "output"):
                require_number(f"Price.{name}", value, 0, whole=False)

    def of(self, input: int, output: int, cache_read: int = 0, cache_write: int = 0) -> float:
        """The cost of one call. `input` includes the cached tokens, as LangChain reports it."""
        total = input * self.input + output * self.output
        for tokens, rate in ((cache_read, self.cache_read), (cache_write, self.cache_write)):
            if rate is not None:
                total += tokens * (rate - self.input)
        return total / 1e6


def require_number(name: str, value: object, least: float, *, whole: bool = True) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, int if whole else (int, float))
        or not least <= value < math.inf
    ):
        kind = "a whole number" if whole else "a number"
        raise ConfigurationError(f"{name} must be {kind} of at least {least}, not {value!r}.")
