"""Those who verify findings and decide on changes: members, functions and people."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel, StrictBool

from victor.errors import StoreError
from victor.formations.base import consult
from victor.journal.plain import as_text
from victor.journal.records import Question
from victor.portfolio import prompts
from victor.portfolio.ledger import Ledger
from victor.portfolio.records import Conflict, Decision, Finding
from victor.runtime.assignment import Assignment, Result
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.context import RunContext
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
class Judges:
    ledger: Ledger
    verifier: str | None
    check: Callable[..., Any] | None
    decider: str | Callable[[dict[str, Any]], Any] | None
    blind: bool

    async def verify(self, team: RunContext, key: str, finding: Finding) -> Ruling | None:
        """None where nobody can judge it. The check knows only the acceptance criterion."""
        ruling, work = None, Result(finding.team, finding.claim, finding.seat)
        if self.check and finding.answers:
            ruling = await _by_function(team, key, "check", self.check, work)
        if ruling is None and self.verifier:
            given = prompts.case(self.ledger.state, self.ledger.evidence_store, finding, self.blind)
            options = {"role": prompts.VERIFY, "given": given, "after": [work]}
            ruling = await _by_member(team, key, self.verifier, **options)
        return ruling

    async def decide(self, team: RunContext, key: str, matter: Decision | Conflict) -> Ruling:
        request = team.note(key, prompts.request(self.ledger.state, matter))
        if isinstance(self.decider, str):
            given = {"Request": request["description"], "Details": as_text(request["args"])}
            return await _by_member(team, key, self.decider, role=prompts.DECIDE, given=given)
        subject = Result(_Asker.id, request)
        ruling = self.decider and await _by_function(team, key, "policy", self.decider, subject)
        return ruling or await _by_person(team, key, request)


async def _by_member(team: RunContext, key: str, id: str, **options: Any) -> Ruling:
    options |= {"key": f"{key}/{id}", "output": Judgement, "afresh": True}
    judgement = (await team.ask(team.member(id), team.task, **options)).value
    return Ruling(judgement.accepted, judgement.reason, id)


async def _by_function(
    team: RunContext, key: str, name: str, function: Callable[..., Any], subject: Result
) -> Ruling | None:
    async def call() -> bool | str | None:
        try:
            return await consult(function, team, subject, name)
        except StoreError:
            raise
        except Exception as error:
            raise Failure(f"the {name} failed: {describe(error)}") from error

    answer = await team.step(f"{key}/{name}", call)
    reason = answer if isinstance(answer, str) else ""
    return None if answer is None else Ruling(answer is True, reason, name)


async def _by_person(team: RunContext, key: str, request: dict[str, Any]) -> Ruling:
    asker = _Asker(Question(**request, allowed=("approve", "reject")))
    answer = await team.ask(asker, request["description"], key=f"{key}/person", hooks=())
    return Ruling(answer.value == "approved", answer.text.partition(": ")[2], "person")


@dataclass(frozen=True)
class _Asker:
    """The portfolio itself, as the member that waits for a person. It needs no workspace."""

    question: Question
    id: str = "portfolio"
    description: str = ""
    timeout: float | None = None

    async def work(self, ctx: AssignmentContext, assignment: Assignment) -> str:
        decided = await ctx.ask_person("", self.question)
        is_approved = decided.type == "approve"
        return "approved" if is_approved else f"rejected: {as_text(decided.message or '')}"
