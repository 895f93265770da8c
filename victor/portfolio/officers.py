"""Those who verify findings and decide on changes: members, functions and people."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel, StrictBool

from victor.errors import ConfigurationError
from victor.journal.records import Question, as_text
from victor.portfolio import prompts
from victor.portfolio.book import Book
from victor.portfolio.records import Conflict, Decision, Finding
from victor.runtime.assignment import Assignment
from victor.runtime.bridge import call_user
from victor.runtime.context import RunContext
from victor.runtime.seat import Seat
from victor.runtime.signals import Failure
from victor.text import describe


class Judgement(BaseModel):
    """Whether the claim holds, or the request is approved."""

    accepted: StrictBool
    reason: str = ""


class Ruling(NamedTuple):
    accepted: bool
    reason: str
    by: str


@dataclass(frozen=True)
class Officers:
    book: Book
    verifier: str | None
    check: Callable[[str], Any] | None
    decider: str | Callable[[dict[str, Any]], Any] | None
    blind: bool

    async def verify(self, team: RunContext, key: str, finding: Finding) -> Ruling | None:
        """None where nobody can judge it. The check knows only the acceptance criterion."""
        ruling = None
        if self.check and finding.answers:
            ruling = await _by_function(team, key, "check", self.check, finding.claim)
        if ruling is None and self.verifier:
            items = filter(None, map(self.book.dossier.get, finding.evidence))
            evidence = {f"Evidence {item.id}: {item.text}": item.content for item in items}
            given = prompts.case(self.book.state, finding, evidence, self.blind)
            ruling = await _by_member(team, key, self.verifier, prompts.VERIFY, given)
        return ruling

    async def decide(self, team: RunContext, key: str, matter: Decision | Conflict) -> Ruling:
        request = team.note(key, prompts.request(self.book.state, matter))
        if isinstance(self.decider, str):
            given = {"Request": request["description"], "Details": as_text(request["args"])}
            return await _by_member(team, key, self.decider, prompts.DECIDE, given)
        ruling = self.decider and await _by_function(team, key, "policy", self.decider, request)
        return ruling or await _by_person(team, key, request)


async def _by_member(
    team: RunContext, key: str, id: str, role: str, given: dict[str, str]
) -> Ruling:
    options: dict[str, Any] = {"role": role, "given": given, "output": Judgement}
    judgement = (await team.ask(team.member(id), team.task, key=f"{key}/{id}", **options)).value
    return Ruling(judgement.accepted, judgement.reason, id)


async def _by_function(
    team: RunContext, key: str, name: str, function: Callable[[Any], Any], subject: object
) -> Ruling | None:
    async def call() -> bool | str | None:
        try:
            answer = await call_user(function, subject)
        except Exception as error:
            raise Failure(f"the {name} failed: {describe(error)}") from error
        if answer is None or isinstance(answer, bool | str):
            return answer
        raise ConfigurationError(f"The {name} returned {answer!r}, not a bool, a reason or None.")

    answer = await team.step(f"{key}/{name}", call)
    reason = answer if isinstance(answer, str) else ""
    return None if answer is None else Ruling(answer is True, reason, name)


async def _by_person(team: RunContext, key: str, request: dict[str, Any]) -> Ruling:
    team.surround = lambda *_: nullcontext()
    asker = _Asker(Question(**request, allowed=("approve", "reject")))
    answer = await team.ask(asker, request["description"], key=f"{key}/person")
    return Ruling(answer.value == "approved", answer.text.partition(": ")[2], "person")


@dataclass(frozen=True)
class _Asker:
    """The portfolio itself, as the member that waits for a person. It needs no workspace."""

    question: Question
    id: str = "portfolio"
    description: str = ""
    timeout: float | None = None

    async def work(self, seat: Seat, assignment: Assignment) -> str:
        decided = await seat.ask("", self.question)
        is_approved = decided.type == "approve"
        return "approved" if is_approved else f"rejected: {as_text(decided.message or '')}"
