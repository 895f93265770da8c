"""The errors that Victor raises to its callers."""

from collections.abc import Mapping, Sequence
from typing import Any


class VictorError(Exception):
    """Base of every error whose message is written for the user."""


class ConfigurationError(VictorError, ValueError):
    """A team, member or input cannot work as given. Nothing was spent."""


class TeamChangedError(ConfigurationError):
    """The team no longer fits its unfinished run. The run is intact."""


class AmbiguousRetryError(ConfigurationError):
    """An unfinished input came again, with other values that members can have read.

    Nothing was spent, and the earlier run is intact. The team's `job_keys` settles it.

    Attributes:
        keys: The names of the values that differ.
    """

    def __init__(self, message: str, keys: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.keys = tuple(keys)


class AnswerError(VictorError, ValueError):
    """A decision does not fit its request, which still waits."""


class TooLateError(VictorError):
    """The run was over before it could take a signal, or a member could read a message."""


class DataError(VictorError, ValueError):
    """A value cannot be stored with its type, and so was refused."""


class ApprovalUnavailableError(VictorError):
    """A request needs a person, and there is no checkpointer in which it could wait."""


class StoreError(VictorError):
    """The store cannot be read or written. No effect started without its record."""


class RunBusyError(StoreError):
    """Another caller is driving this run."""


class Rejected(VictorError):
    """A person or a policy refused what a function member asked for."""


class Blocked(VictorError):
    """A function member raises this, with the reason, when it lacks something for its work."""


class StepFailed(VictorError):
    """A step of a function member raised an error, which is on record."""


class WaitTimeout(VictorError):
    """The event that a function member waited for did not come in time."""


class TeamError(VictorError):
    """The team ended as anything but completed. Its work is kept, for a resume to go on from.

    Attributes:
        outcome: The partial `team_output`.
        status: How it ended, such as "failed", "limit_reached" or "not_accepted".
    """

    def __init__(self, outcome: Mapping[str, Any]) -> None:
        super().__init__(outcome)
        self.outcome = outcome
        self.status: str = outcome["status"]

    def __str__(self) -> str:
        return f"Team {self.outcome['team']!r} ended as {self.status}: {self.outcome['error']}"

    def __repr__(self) -> str:
        # LangGraph stores the repr of a node's error, which must not hold every result again.
        return f"TeamError({str(self)!r})"
