"""What supervisors and reviewers fill in, and what the journal keeps of a supervisor's moves."""

from typing import Literal, Self

from pydantic import BaseModel, Field, StrictBool, model_validator

from victor.journal.records import Data

_NOT_BLANK = r"\S"


class Order(BaseModel):
    member_id: str
    task: str = Field(pattern=_NOT_BLANK, description="All that the member needs to know.")
    reason: str = Field("", description="Why this member, and why now.")
    replaces: str | None = Field(None, description="The id of a failed delegation to make up for.")


class Orders(BaseModel):
    assignments: list[Order]


class Waiving(BaseModel):
    delegation_id: str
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


class Batch(Data, frozen=True, tag=True):
    number: int
    call: str
    """The supervisor's step."""
    delegations: tuple[Delegation, ...]
    position: int
    """The board's."""
    edits: int
    """The supervisor's own so far."""

    @property
    def id(self) -> str:
        return f"b{self.number}"


class Waiver(Data, frozen=True, tag=True):
    delegation: str
    reason: str
