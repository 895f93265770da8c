"""What a tool or step can learn about the call in which it runs."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from victor.journal.records import Question


@dataclass(frozen=True, slots=True)
class Call:
    """The tool call or step that is running.

    Attributes:
        idempotency_key: The same for every attempt at this call, and for no other call.
        member: The path of the member that makes it.
        attempt: Which attempt this is, from 1.
        approved: By name, the arguments approved for each `MemberApprovalPause` that it raised.
    """

    idempotency_key: str
    member: str
    attempt: int
    approved: Mapping[str, dict[str, Any]]
    shown: Question | None = None
    """What the person who approved this call saw."""
    responses: Sequence[tuple[Question, Any]] = ()
    """Each question that an earlier attempt asked with `interrupt()`, and its answer."""
    is_sandboxed: bool = False
    """The policy lets it run only inside the sandbox."""


running: ContextVar[Call] = ContextVar("victor_call")
ask_in_place: ContextVar[Callable[[Any], Awaitable[Any]]] = ContextVar("victor_ask_in_place")
"""As `interrupt(value)`, but the running call stays where it is unless the run pauses."""


def current_call() -> Call:
    """Return the tool call or step in which this code runs.

    Raises:
        RuntimeError: The code runs outside a team's tool or step.
    """
    try:
        return running.get()
    except LookupError:
        raise RuntimeError("current_call() works only inside a team's tool or step.") from None
