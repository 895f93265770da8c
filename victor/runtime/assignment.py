"""What a formation asks of a member, and what comes back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import msgspec
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from victor.errors import DataError
from victor.journal.encoding import to_json
from victor.journal.plain import DEEPEST, as_text, depth_of, plain

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

    from victor.runtime.seat import Seat

Hint: TypeAlias = Callable[["Seat", int], str]
"""Given a turn, text to attach to the last tool result as it is sent. It is never stored."""
Veto: TypeAlias = Callable[["Seat", int], Awaitable[str | None]]
"""Given a model's turn or a function's try, why it may not finish yet. Replay asks again."""


class Refusal(Exception):
    """A call was not carried out, for a reason that the model can act on."""


@dataclass(frozen=True)
class TeamTool:
    """A tool that a formation lends a member. It has no effect outside the run, and is free.

    Replay calls `run` again, with the same step, so it must give the same text from the journal.
    """

    name: str
    description: str
    schema: type[BaseModel]
    run: Callable[[Seat, str, Any], Awaitable[str]]
    optional: bool = False
    """A model that cannot call tools works without it."""


@dataclass(frozen=True, kw_only=True)
class Assignment:
    task: Any
    """Text, or the typed output of another member."""
    given: Mapping[str, str] = field(default_factory=dict)
    """Others' work, by label. A model reads long entries in parts."""
    output: type[BaseModel] | None = None
    """The type of the answer, in place of the member's own."""
    role: str = ""
    """Added to the member's instructions."""
    history: Sequence[BaseMessage] = ()
    tools: Sequence[TeamTool] = ()
    one_at_a_time: bool = False
    """Run the tool calls of a turn in order."""
    remember: bool = False
    """Carry on the transcript of this member's earlier assignments that were remembered."""
    priority: int = 0
    """Among queued members, the lowest starts first."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Carried by each of the assignment's events."""
    after: Sequence[Result] = ()
    """The work that this builds on, whose files an isolated member sees."""
    afresh: bool = False
    """An isolated member starts from `after` alone, without its own earlier work."""
    hints: Sequence[Hint] = ()
    """Their texts are attached in this order."""
    vetoes: Sequence[Veto] = ()
    """The member may finish only when none of them objects."""

    async def objection(self, seat: Seat, turn: int) -> str:
        """All the reasons for which the member may not finish yet."""
        return " ".join(filter(None, [await veto(seat, turn) for veto in self.vetoes]))

    def prompt(self, cut: Callable[[str], str] = str) -> str:
        given = labelled({label: cut(text) for label, text in self.given.items()})
        return f"{render(self.task)}\n\n{given}" if given else render(self.task)


@dataclass(frozen=True, slots=True)
class Result:
    member: str
    value: Any
    """Text, or an instance of the declared output type."""
    key: str = ""

    @property
    def text(self) -> str:
        return render(self.value)


class Participant(Protocol):
    """All that the runtime knows of a member."""

    @property
    def id(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def timeout(self) -> float | None: ...

    async def work(self, seat: Seat, assignment: Assignment) -> Any:
        """Carry the assignment out. Called again on each replay, when it must cost nothing."""


def render(value: object) -> str:
    """`value` as text for a model or a person."""
    with suppress(DataError):
        value = plain(value)
    return as_text(value if isinstance(value, str) else as_json(value))


def as_data(value: object) -> Any:
    """`value` as plain data that a graph's state can also hold. Raises `DataError` otherwise."""
    data = plain(value)
    if depth_of(data) > DEEPEST:
        raise DataError(f"Data that nests more than {DEEPEST} levels deep cannot be stored.")
    return data


def as_json(value: object) -> Any:
    """A lossy JSON view of any value, to show it or to name it. It is never the value itself.

    Stored runs are found by digests of this view, so it must not change.
    """
    try:
        return msgspec.json.decode(to_json(to_jsonable_python(value, fallback=str)))
    except ValueError:  # Raw bytes or a cycle.
        return str(value)


def labelled(texts: Mapping[str, str]) -> str:
    return "\n\n".join(f"## {label}\n{text}" for label, text in texts.items())
