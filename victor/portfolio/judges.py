"""Those who verify findings and decide on changes: members, functions and people."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, StrictBool, create_model

from victor.errors import StoreError
from victor.formations.base import consult
from victor.formations.judging import asking_why, is_isolated, with_files
from victor.journal.plain import as_text
from victor.journal.records import Question
from victor.portfolio import prompts
from victor.portfolio.ledger import Ledger
from victor.portfolio.records import Conflict, Decision, Finding
from victor.runtime.assignment import Assignment, Result
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.signals import Failure, MemberFailed
from victor.text import describe

_NOBODY = "Nobody can decide: the run has no `decider`, `approver` or checkpointer."


class Judgement(BaseModel):
    accepted: StrictBool
    reason: str = ""


# The model's tool has the type's name, by which stored replies call it.
_VerifierJudgement = create_model(
    "Judgement",
    __base__=Judgement,
    contradicts=(str, Field("", description="The id of another claim at odds with it.")),
)


class Ruling(NamedTuple):
    accepted: bool
    reason: str
    by: str
    contradicts: str = ""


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
            state = self.ledger.state
            others = team.note(f"{key}/verified", prompts.standing_besides(state, finding))
            given = prompts.case(state, self.ledger.evidence_store, finding, others, self.blind)
            authors = map(team.member, state.charters[finding.charter].members)
            # Without isolation an assignment holds only its own edits, and a team has several.
            edits = replace(work, key=self.ledger.place_of(f"work/{finding.team}"))
            options = await with_files(team, given, [work if is_isolated(team) else edits], authors)
            options |= {"briefing": prompts.VERIFY, "after": [work]}
            ruling = await _by_member(team, key, self.verifier, _VerifierJudgement, **options)
        return ruling

    async def decide(self, team: RunContext, key: str, matter: Decision | Conflict) -> Ruling:
        """Where no decision can ever be had, a change is refused and overlapping work allowed."""
        request = team.note(key, prompts.request(self.ledger.state, self.ledger.facts, matter))
        by_default = isinstance(matter, Conflict)
        if isinstance(self.decider, str):
            details = {name: value for name, value in request["args"].items() if name != "why"}
            given = {"Request": request["description"], "Details": as_text(details)}
            try:
                options = {"briefing": prompts.DECIDE, "given": given}
                return await _by_member(team, key, self.decider, Judgement, **options)
            except MemberFailed as failure:
                go_on_without(team, failure)
                return Ruling(by_default, f"No decision was made, since {failure}", self.decider)
        subject = Result(_Asker.id, request)
        ruling = self.decider and await _by_function(team, key, "policy", self.decider, subject)
        if ruling:
            return ruling
        if runtime_of(team).run.node.durable or runtime_of(team).approver:
            return await _by_person(team, key, request)
        return Ruling(by_default, _NOBODY, "nobody")


def go_on_without(team: RunContext, failure: MemberFailed) -> None:
    """Raise `failure` if its model was only out of reach, so that a resume carries the work on."""
    if failure.cause == "model" and not runtime_of(team).scope.signal:
        raise failure
    team.tolerate([failure])


async def _by_member(
    team: RunContext, key: str, id: str, output: type[Judgement], **options: Any
) -> Ruling:
    options |= {"key": f"{key}/{id}", "output": output, "afresh": True}
    options["vetoes"] = [asking_why("reason")]
    judgement = (await team.ask(team.member(id), team.task, **options)).value
    return Ruling(judgement.accepted, judgement.reason, id, getattr(judgement, "contradicts", ""))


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
