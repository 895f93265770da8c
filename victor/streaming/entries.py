"""What a lane holds: one entry for each thing that its member did."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from msgspec import convert, to_builtins
from msgspec.structs import asdict

from victor.journal.records import CallStatus, DecisionType, Question, Requested, RequestKind
from victor.journal.rules import Ask


class Growing:
    """Text that arrives in pieces, at a cost that is linear in their number."""

    __slots__ = ("_pieces",)

    def __init__(self, text: str = "") -> None:
        self._pieces = [text]

    def add(self, piece: str) -> None:
        self._pieces.append(piece)

    def __str__(self) -> str:
        self._pieces = ["".join(self._pieces)]
        return self._pieces[0]


@dataclass(slots=True, eq=False)
class Turn:
    """One reply of a model. A new attempt replaces the text of the last."""

    number: int
    attempt: int = 1
    text: Growing = field(default_factory=Growing)
    thinking: Growing = field(default_factory=Growing)
    error: str = ""
    waiting: str = ""
    """Says what the next attempt waits for."""
    done: bool = False


@dataclass(slots=True, eq=False)
class ToolUse:
    """`free` marks a formation's own tool, such as `delegate`.

    A call has `failed` if its tool returned, but reported a failure such as an exit code.
    """

    name: str
    args: Mapping[str, Any]
    started: float
    free: bool = False
    status: CallStatus | Literal["running", "interrupted", "failed"] = "running"
    label: str = ""
    """How it failed, such as `exit 1`."""
    result: str = ""
    seconds: float = 0.0
    is_sandboxed: bool = False


@dataclass(slots=True, eq=False)
class Request:
    """A question for a person. `answer` is the decision's type or "withdrawn", once closed."""

    id: str
    member: str
    kind: RequestKind
    name: str
    args: dict[str, Any]
    description: str
    allowed: Sequence[DecisionType]
    schema: dict[str, Any] | None = None
    grants: Sequence[str] | None = None
    rule: dict[str, Any] | None = None
    deadline: float | None = None
    reason: str = ""
    """What the member said as it made the call."""
    answer: str = ""

    @classmethod
    def of(cls, asked: Requested) -> "Request":
        fields = asdict(asked.question) | {"rule": to_builtins(asked.question.rule)}
        return cls(asked.id, asked.member, deadline=asked.deadline, **fields)

    @property
    def is_question(self) -> bool:
        """Whether it asks for words, and not for leave to make a call."""
        return self.kind == "approval" and "approve" not in self.allowed

    @property
    def record(self) -> Requested:
        """In the form that `check_decision` takes."""
        allowed, grants = tuple(self.allowed), None if self.grants is None else tuple(self.grants)
        question = Question(
            self.name, self.args, self.description, self.kind, allowed, self.schema, grants
        )
        question = question.under(convert(self.rule or {}, Ask))
        return Requested(
            step=self.id, member=self.member, question=question, deadline=self.deadline
        )


@dataclass(slots=True, eq=False)
class Note:
    """`kind` is `brief`, `result` (where no turn said it), `error`, or another event's kind.

    A member's judgement is `accepted` or `not_accepted`, with its words in `data["label"]`.
    """

    kind: str
    text: str
    data: Mapping[str, Any] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Message:
    """What a person said to the run. It stands in the lane of each member that has read it."""

    id: str
    text: str
    to: str = ""
    state: Literal["sent", "delivered", "undelivered"] = "sent"
    seq: int = 0
    """That of the first event that told of it."""


@dataclass(frozen=True, slots=True)
class Task:
    """One task of a team's plan. `after` holds the ids of those that must be done first."""

    id: str
    text: str = ""
    status: str = "open"
    owner: str = ""
    after: Sequence[str] = ()


Entry: TypeAlias = Turn | ToolUse | Request | Note | Message
