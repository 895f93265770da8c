"""What supervisors and reviewers fill in, and what the journal keeps of a supervisor's moves."""

from typing import Literal, Self, TypeAlias

from pydantic import BaseModel, Field, StrictBool, model_validator
from pydantic.json_schema import SkipJsonSchema

from victor.journal.records import Data

Origin: TypeAlias = Literal["delegate", "plan", "answer"]

_NOT_BLANK = r"\S"


class Order(BaseModel):
    member_id: str
    task: str = Field(pattern=_NOT_BLANK, description="All that the member needs to know.")
    reason: SkipJsonSchema[str] = ""
    replaces: str | None = Field(
        default=None, description="The id of a failed delegation to make up for."
    )


class Orders(BaseModel):
    assignments: list[Order]
    answer: str | None = Field(
        None,
        description="Only to ask reviewers early: your final answer, to repeat if they accept.",
    )


class UnreviewedOrders(Orders):
    answer: SkipJsonSchema[str | None] = None


class Task(BaseModel, coerce_numbers_to_str=True):
    id: str = Field(pattern=_NOT_BLANK, max_length=200, description="A short name.")
    task: str = Field(pattern=_NOT_BLANK, description="All that the member needs to know.")
    member_id: str | None = Field(None, description="Leave out if any member will do.")
    after: list[str] | None = Field(None, description="Ids of the tasks that it waits for.")


class Tasks(BaseModel):
    tasks: list[Task] = Field(min_length=1)


class WaitOptions(BaseModel):
    all: bool = Field(False, description="Wait for the whole plan, or until a task fails.")


class Waiving(BaseModel, coerce_numbers_to_str=True):
    delegation_id: str = Field(description="Or a task's id.")
    reason: str = Field(pattern=_NOT_BLANK, description="Why the team can do without it.")


class Review(BaseModel):
    """A judgement of the team's work as it stands."""

    accepted: StrictBool = Field(description="True only if the work needs no further change.")
    objection_kind: Literal["incorrect", "incomplete", "unsupported", "unsafe", "other"] | None = (
        Field(None, description="Required if you do not accept.")
    )
    feedback: str = Field("", description="What must change.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.accepted == bool(self.objection_kind):
            raise ValueError("Either accept, or give an objection_kind.")
        return self


class Delegation(Data, frozen=True):
    """An order as it was admitted. For a reviewer, `revision` is the one that it is given."""

    id: str
    member: str
    replaces: str | None = None
    revision: int = 0
    starts: bool = True
    task: str = ""
    """Stored only in the arguments of the batch's `call`."""
    entry: str = ""
    """The id of its task in the plan."""
    needs: tuple[str, ...] = ()
    """The delegations that did the tasks for which that one waited."""
    notes: tuple[str, ...] = ()


class Batch(Data, frozen=True, tag=True):
    """Delegations that end together. Each planned task starts as a batch of its own."""

    number: int
    call: str
    """The supervisor's step."""
    delegations: tuple[Delegation, ...]
    position: int
    """The board's."""
    edits: int
    """The supervisor's own so far."""
    origin: Origin = "delegate"
    answer: str | None = None
    """What the supervisor means to return, for reviewers to judge."""

    @property
    def id(self) -> str:
        return f"b{self.number}"


class Waiver(Data, frozen=True, tag=True):
    delegation: str
    """Or the id of a task that had not started."""
    reason: str
    dropped: tuple[str, ...] = ()
    """The tasks that leave the plan with it."""


class Ended(Data, frozen=True, tag=True):
    batch: int


class Handover(Data, frozen=True, tag=True):
    """At its step `call`, the supervisor is given these results and told what is left."""

    call: str
    delegations: tuple[str, ...]
    left: dict[str, list[str]]


Move: TypeAlias = Batch | Ended | Waiver | Handover
