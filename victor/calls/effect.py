"""A call as the pipeline takes it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from victor.calls.traits import Args, Ruling, Traits


@dataclass(slots=True, kw_only=True)
class Effect:
    """What the pipeline needs to know of a call."""

    name: str
    args: Args
    traits: Traits
    judge: Callable[[Args], Awaitable[Ruling]] | None = None
    """Validates the arguments, or raises `Refusal`, and rules on them in place of `traits`."""
    schema: dict[str, Any] | None = None
    origin: Literal["reply", "step", "body", "node"] = "step"
    """A call in a recorded reply, a call that code makes, a function member, or a graph's node."""
    in_doubt: bool = False
    """It may repeat an earlier call that took effect, so it asks first."""
    secrets: Sequence[str] = ()
    """Kept out of the result, as the environment's API keys are."""
    enclosing: Sequence[str] = ()
    """The names of the code around it that may have effects, which a pause would repeat."""
