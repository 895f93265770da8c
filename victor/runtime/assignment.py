"""What a formation asks of a member, and what comes back."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import msgspec
from langchain_core.messages import BaseMessage
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from victor.errors import DataError
from victor.journal.encoding import to_json
from victor.journal.plain import as_text, plain
from victor.runtime.assignment_context import Assignee, AssignmentContext
from victor.runtime.briefing import Briefing, blocking_reason

Hint: TypeAlias = Callable[[AssignmentContext, int], str]
"""Given the next turn, text to add to the last tool result before it. Replay does not ask."""
Veto: TypeAlias = Callable[[AssignmentContext, int, Any], Awaitable[str | None]]
"""Given a turn or a function's try, and its answer, why it may not finish. Replay asks again."""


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
    run: Callable[[AssignmentContext, str, Any], Awaitable[str]]
    optional: bool = False
    """A model that cannot call tools works without it."""
    ends_work: bool = False
    """A call that succeeds ends a model's assignment, with the tool's text as the answer."""
    is_listed: bool = True
    """Whether models are told of it. One that is not listed still answers a call."""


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
    briefing: Briefing | None = None
    follow_on: str = ""
    """The whole prompt for a member that remembers the task from its earlier assignment."""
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
    peers: Sequence[Participant] = ()
    """The members that may be given the same task, and so share a provider's cache of it."""
    hints: Sequence[Hint] = ()
    """Their texts are attached in this order."""
    vetoes: Sequence[Veto] = ()
    """The member may finish only when none of them objects."""
    hooks: Sequence[AssignmentHook] = ()
    """The first is outermost."""

    async def objection(self, ctx: AssignmentContext, turn: int, answer: Any) -> str:
        """All the reasons for which the member may not finish yet."""
        return " ".join(filter(None, [await veto(ctx, turn, answer) for veto in self.vetoes]))

    def prompt(self, cut: Callable[[str], str] = str) -> str:
        given = labelled({label: cut(text) for label, text in self.given.items()})
        return f"{render(self.task)}\n\n{given}" if given else render(self.task)

    def briefed_prompt(self, cut: Callable[[str], str] = str) -> str:
        """The prompt, after the team's task if the member has been given another."""
        if not (self.briefing and self.briefing.task):
            return self.prompt(cut)
        task, heading = cut(self.briefing.task), self.briefing.heading
        return labelled({"The team's task": task, heading: self.prompt(cut)})

    def blocked_by(self, answer: object) -> str | None:
        """The reason, if `answer` is the member's way of saying that it is blocked."""
        return blocking_reason(answer) if self.briefing and self.briefing.can_block else None


@dataclass(frozen=True, slots=True)
class Result:
    """A member's answer to one assignment.

    Attributes:
        member: The member's id.
        value: Text, a function's plain data, or an instance of the declared output type.
        key: The assignment's place in the formation.
    """

    member: str
    value: Any
    key: str = ""

    @property
    def text(self) -> str:
        """The value as text."""
        return render(self.value)


class Participant(Assignee, Protocol):
    """All that the runtime knows of a member."""

    @property
    def description(self) -> str: ...

    async def work(self, ctx: AssignmentContext, assignment: Assignment) -> Any:
        """Carry the assignment out. Called again on each replay, when it must cost nothing."""


def fingerprint_of(member: Assignee, assignment: Assignment) -> tuple[str, ...]:
    """Digests of its prompt, instructions and tools. A formation's own participant has none."""
    return member.fingerprint(assignment) if hasattr(member, "fingerprint") else ()


class AssignmentHook:
    """Takes part in assignments, as isolation does. Each overrides the steps that it needs."""

    def around(
        self, ctx: AssignmentContext, assignment: Assignment
    ) -> AbstractAsyncContextManager[None]:
        """Entered around all work of a member, replayed or not."""
        return nullcontext()

    async def after_call(self, ctx: AssignmentContext, read_only: bool) -> None:
        """Follows each call that ran, before its result is recorded."""

    def folder_of(self, result: Result) -> AbstractAsyncContextManager[str] | None:
        """Lend a folder with the files of `result`, or return None to leave that to others."""
        return None


def render(value: object) -> str:
    """`value` as text for a model or a person."""
    with suppress(DataError):
        value = plain(value)
    return as_text(value if isinstance(value, str) else as_json(value))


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
