"""What a formation asks of a member, and what comes back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from victor.journal.records import as_text

if TYPE_CHECKING:
    from langchain_core.messages import BaseMessage

    from victor.runtime.seat import Seat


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

    def prompt(self, cut: Callable[[str], str] = str) -> str:
        parts = [f"## {label}\n{cut(text)}" for label, text in self.given.items()]
        return "\n\n".join([render(self.task), *parts])


@dataclass(frozen=True, slots=True)
class Result:
    member: str
    value: Any
    """Text, or an instance of the declared output type."""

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
    return value if isinstance(value, str) else as_text(to_jsonable_python(value, fallback=str))


def labelled(results: Sequence[Result]) -> str:
    return "\n\n".join(f"## {result.member}\n{result.text}" for result in results)
