"""What a portfolio keeps. Each record is the request that made it, and what came of that."""

from collections.abc import Mapping
from typing import Any, Literal, Self, TypeAlias, get_args

from pydantic import Field

from victor.portfolio.requests import (
    Approach,
    DeclareWork,
    Goal,
    Policy,
    ProposeChange,
    ShareFinding,
    StintEnding,
    Value,
)
from victor.text import shorten

EVENT = "portfolio"

_OUTLINE = (
    *("id", "state", "kind", "resolution", "team", "teams", "owner", "before", "after"),
    *("approach", "question", "method", "inputs", "scope"),
)
_OUTLINED = 200

Status: TypeAlias = Literal[
    "applied",
    "reserved",
    "recorded",
    "pending",
    "draining",
    "conflict",
    "denied",
    "stale",
    "no_capacity",
    "recipient_unavailable",
    "invalid",
]


class Head(Value):
    """The portfolio itself. `version` counts changes to the goal and the charters, not work."""

    version: int = 0
    changed_by: str = ""
    goal: Goal = Goal(text="", acceptance="")
    goal_version: int = 0
    policy: Policy = Policy(members=(), budget=0)
    answer: str = ""
    """The finding that met the acceptance criterion."""


class Charter(Approach):
    """One version of a team's approach, such as `cache@2`. Only `state` and `limit` ever change."""

    id: str
    version: int
    limit: int
    """The team's count of model calls, over all its charters, at which it stops."""
    succeeds: tuple[str, ...] = ()
    """The last stints of the teams that it displaced."""
    state: Literal["active", "draining", "retired"] = "active"


class Stint(Value):
    """One spell of a team's work under one charter, such as `cache/2`."""

    id: str
    team: str
    charter: str
    number: int
    attempt: int = 0
    follows: tuple[str, ...] = ()
    """The stints whose files it starts from."""
    state: Literal["running"] | StintEnding = "running"
    error: str = ""
    fenced: bool = False
    """It may start nothing more. Its claims last until it has stopped."""


class Intent(DeclareWork):
    id: str
    owner: str
    charter: str
    lease: float
    """When its claim can be challenged, in seconds of the run's working time."""
    state: Literal["reserved", "running", "completed", "failed", "relinquished"]
    waiting: tuple[str, ...] = ()
    """Teams to tell when it closes."""
    followers: tuple[str, ...] = ()
    """Teams that handed the same work off to it, and so get its findings."""


class Finding(ShareFinding):
    """Its `rules_out` holds charters, so that it says nothing against a team's later approach."""

    id: str
    team: str
    charter: str
    seat: str = ""
    """The key of the assignment that produced it, whose files its judges get."""
    state: Literal["proposed", "observed", "verified", "contradicted"]
    late: bool = False
    independent: bool = False
    """It counts as independent support for `supports`."""
    review: int = 0
    """The number of the last validation asked for."""
    judged: int = 0
    verdict: str = ""
    error: str = ""
    """Why the last validation gave no verdict."""


class Letter(Value):
    """A finding or a notice for one team, with its receipts."""

    id: str
    to: str
    finding: str = ""
    notice: str = ""
    sealed: bool = False
    delivered: bool = False
    adopted: bool = False


class Conflict(Value):
    """Where `team` ran into the intent or finding `other`, with its `work` or its `finding`."""

    id: str
    kind: Literal["duplicate", "claim", "overlap", "compete", "replicate", "contradiction"]
    team: str
    other: str
    resolution: Literal["open", "allowed", "declined", "rescoped", "handed_off", "reconciling"]
    work: DeclareWork | None = None
    finding: str = ""
    decider: str = ""
    reason: str = ""


class Decision(ProposeChange):
    id: str
    proposer: str
    goal_version: int
    before: tuple[str, ...] = ()
    """The charters that it displaces, in the versions that it expects."""
    after: tuple[str, ...] = ()
    shown: tuple[str, ...] | None = None
    """The open intents that its decider was shown. None in format 1, where all pass on."""
    state: Status = "pending"
    decider: str = ""
    reason: str = ""
    held: int = 0
    """Free model calls that are kept for the new teams while the old ones drain."""
    resources: dict[str, int] = Field(default={})
    """By charter, the model calls that it gained or gave up."""
    fates: dict[str, str] = Field(default={})
    """By open intent, what becomes of it and its artifacts."""

    def hands_over(self, intent: str) -> bool:
        return self.open_work == "hand_over" and (self.shown is None or intent in self.shown)


Record: TypeAlias = Head | Charter | Stint | Intent | Finding | Letter | Conflict | Decision
_TYPES: dict[str, type[Record]] = {kind.__name__: kind for kind in get_args(Record)}


class Outcome(Value):
    status: Status
    id: str
    """The record that was made or, if there is none, the operation itself."""
    version: int
    reason: str
    related: dict[str, str] = Field(default={})
    """The conflicting or changed record, in outline."""


def outline(record: Record) -> dict[str, str]:
    """What any team may know of a record, in a bounded size. A finding's claim is not in it."""
    if isinstance(record, Head):
        return {"id": "goal", "acceptance": shorten(record.goal.acceptance, _OUTLINED)}
    return {
        name: shorten(value if isinstance(value, str) else ", ".join(value), _OUTLINED)
        for name in _OUTLINE
        if (value := getattr(record, name, None))
    }


def assignment_of(key: str) -> str:
    """The assignment that made an operation. A tool's key is `ASSIGNMENT#STEP`."""
    return key.rpartition("#")[0]


class Entry(Value):
    """One operation, as the journal holds it: its outcome and every record that it changed."""

    key: str
    digest: str
    by: str
    operation: str
    outcome: Outcome
    records: tuple[Record, ...] = ()

    def as_data(self) -> dict[str, Any]:
        """Also the data of the entry's event, whose `text` is a line for a log."""
        records = [
            [type(record).__name__, record.model_dump(mode="json", exclude_defaults=True)]
            for record in self.records
        ]
        text = f"{self.by}: {self.operation} {self.outcome.status}. {self.outcome.reason}"
        return self.model_dump(exclude={"records"}) | {"records": records, "text": text}

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Self:
        fields = {name: data[name] for name in cls.model_fields}
        records = [_TYPES[kind](**record) for kind, record in data["records"]]
        return cls.model_validate(fields | {"records": records})
