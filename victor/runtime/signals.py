"""How work ends early.

Signals derive from `BaseException`, so that no `except Exception` in a member or tool can swallow
one. Failures are ordinary exceptions, which a formation may handle.
"""

from collections.abc import Mapping
from typing import Any, Literal

from victor.journal.records import Ending


class MemberApprovalPause(BaseException):
    """Raise this from a tool or function member, before any effect, to ask for approval.

    Once approved, the code runs again from its start, and finds the arguments in
    `current_call().approved[name]`. `except Exception` does not catch this.

    Args:
        name: The request's name.
        args: The values that the person approves or edits.
        description: What the person is told.
    """

    def __init__(
        self, name: str = "", args: Mapping[str, Any] | None = None, description: str = ""
    ) -> None:
        super().__init__(name)
        self.name = name
        self.arguments = dict(args or {})
        self.description = description


class Parked(MemberApprovalPause):
    """Unwinds a member whose request is already stored, once nobody else can go on."""


class Stop(BaseException):
    """No further step may start. The run can be resumed."""

    def __init__(self, status: Ending, reason: str) -> None:
        super().__init__(status, reason)
        self.status: Ending = status
        self.reason = reason


class Dismissed(BaseException):
    """The formation that owns `scope` no longer needs this member."""

    def __init__(self, scope: object) -> None:
        super().__init__(scope)
        self.scope = scope


class Stopped(Dismissed):
    """A person has stopped the assignment that owns `scope`, which so fails."""


class Interrupted(BaseException):
    """A model call gives way to a person's message, and is to be made again with it."""


class Suspended(BaseException):
    """A call stopped at a known point, for a reason that its caller settles. It may run again."""


class TimedOut(BaseException):
    """The member has used up its time-out."""


class OutcomeUnknown(Exception):
    """A tool raises this when it cannot tell whether it took effect, as after a lost connection."""


class Failure(Exception):
    """A member cannot go on. `cause` is `model`, `blocked`, `stuck`, `timeout` or `error`.

    `model` says that its model was out of reach, so that a resume may well succeed.
    """

    def __init__(self, reason: str, cause: str = "error") -> None:
        super().__init__(reason)
        self.cause = cause


class ProviderRefused(Failure):
    """A provider takes no calls for now. Unless a fallback catches this, the run stops."""


class MemberFailed(Failure):
    """A member's assignment failed, and that is on record. A formation may catch this.

    Attributes:
        member: The member's path.
        key: The assignment's place in the formation.
        reason: What went wrong, in words.
        cause: "model" (it was out of reach), "blocked", "stuck", "timeout", "stopped" or "error".
    """

    def __init__(self, member: str, key: str, reason: str, cause: str) -> None:
        super().__init__(f"member {member!r} failed: {reason}", cause)
        self.member = member
        self.key = key
        self.reason = reason


class Unresolved(Failure):
    """A formation raises this when its members' work gives no answer.

    Args:
        status: The status with which the team ends.
        reason: Why, for `team_output["error"]`.
    """

    def __init__(
        self, status: Literal["failed", "no_consensus", "not_accepted"], reason: str
    ) -> None:
        super().__init__(reason)
        self.status: Ending = status


class Scope:
    """A part of a run that can be closed to new steps, together with every part inside it."""

    def __init__(self, parent: "Scope | None" = None) -> None:
        self._parent = parent
        self._signal: Stop | Dismissed | None = None

    @property
    def signal(self) -> Stop | Dismissed | None:
        return self._signal or (self._parent.signal if self._parent else None)

    def close(self, signal: Stop | Dismissed) -> None:
        self._signal = self._signal or signal

    def check(self) -> None:
        if signal := self.signal:
            raise signal.with_traceback(None)
