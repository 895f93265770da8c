"""Decides whether a call may make another attempt: by its policy, or by asking a person."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from msgspec.structs import replace

from victor.calls.current import Call
from victor.calls.effect import Effect
from victor.calls.history import awaited_inside, restart_warning, rule_for_repeat, unknown_outcome
from victor.calls.results import ToolOutput
from victor.calls.shell.programs import patterns_for
from victor.calls.traits import Args, Ruling, verdict_of
from victor.errors import ConfigurationError
from victor.journal.plain import plain
from victor.journal.records import (
    SHELL,
    CallEnded,
    CallStarted,
    CallStatus,
    CallSuspended,
    Decided,
    MemberStarted,
    Question,
    ToolCall,
)
from victor.journal.rules import UNATTENDED, Ask
from victor.journal.waits import Condition, until
from victor.runtime.assignment import Refusal
from victor.runtime.assignment_context import AssignmentContext

T = TypeVar("T")

_EXPIRED = "Nobody approved this call before its request expired, so it did not run."
_SKIPPED = "This call was interrupted and may have taken effect. It was not run again."


class Clearance:
    """What the policy and people have said about the call at `step`, over all its attempts."""

    def __init__(self, ctx: AssignmentContext, step: str, effect: Effect) -> None:
        self.ctx = ctx
        self.step = step
        self.effect = effect
        self.args = effect.args
        self.attempt = 0
        self.responses: list[tuple[Question, Any]] = []
        self._approved: dict[str, Args] = {}
        self._shown: Question | None = None
        self._asked = 0
        """How many requests for approval have been decided."""
        self._approval: tuple[Ask, Decided] | None = None
        """The last decision that let the call run, and the rule under which it was asked for."""
        self.is_sandboxed = False

    def call(self, key: str) -> Call:
        """What the attempt that was just cleared may know of itself."""
        answers = self._approved, self._shown, self.responses
        return Call(key, self.ctx.path, self.attempt, *answers, is_sandboxed=self.is_sandboxed)

    async def next_attempt(self) -> CallEnded | None:
        """Settle the attempts on record, and pass the gate with a new one."""
        ended = None
        while ended is None and self.attempt == 0 and self._asked_before():
            ended = await self._get_approval()
        while ended is None:
            if (self.attempt or self.effect.in_doubt) and (ended := await self.settle()):
                break
            self.attempt += 1
            started = self.ctx.get(CallStarted, self.step)
            if started is None or started.attempt < self.attempt:
                ended, waits = await self._gate(), self.effect.traits.waits
                return await self._wait(waits) if waits and not ended else ended
        return ended

    async def _wait(self, waits: Callable[[Args], Condition]) -> CallEnded:
        """The code around the call runs again after a long wait, and nobody would have agreed."""
        if enclosing := self.effect.enclosing:
            reason = f"A wait would make {enclosing[-1]} run again, and it is not idempotent."
            return self._ended(reason, "error")
        try:
            condition = waits(self.args)
            ended = await self.ctx.wait(self.step, condition, call=self.step)
        except ConfigurationError as error:
            return self._ended(str(error), "error")
        if ended.signal:
            return self._ended("The event came." if ended.message is None else ended.message, "ok")
        lasted = until(self.ctx.journal.view.asked[str(ended.step)].deadline or 0)
        text = (
            f"Waited {lasted}, and the event did not come."
            if condition.event
            else f"Slept {lasted}."
        )
        return self._ended(text, "ok")

    async def _gate(self) -> CallEnded | None:
        """Apply today's policy. An approval satisfies "ask" and never overrides "deny"."""
        self.ctx.scope.check()
        try:
            verdict = await self._judge()
        except Refusal as refusal:
            return self._ended(str(refusal), "error")
        if verdict == "deny":
            ended = self._ended(f"Policy forbids this call of {self.effect.name}.", "rejected")
            call = ToolCall("", self.effect.name, self.args)
            return replace(ended, call=call) if self.effect.origin == "step" else ended
        if verdict == "sandbox":
            return await self._sandbox()
        self.is_sandboxed = False
        if verdict_of(verdict) == "ask" and not self._is_approved(rule := _rule_of(verdict)):
            return await self._get_approval(rule=rule) or await self._gate()
        return None

    async def _judge(self) -> Ruling:
        judge = self.effect.judge
        return await self._busy(judge(self.args)) if judge else self.effect.traits.policy

    def _is_approved(self, rule: Ask) -> bool:
        """After an edit or a new policy, a call may need more people than have approved it."""
        if self._approval is None:
            return False
        asked_under, decision = self._approval
        names = [each.by for each in decision.signatures if each.via not in UNATTENDED]
        return rule == asked_under or rule.is_met_by(names)

    async def _sandbox(self) -> CallEnded | None:
        """Leave to repeat a call is no leave to run it unconfined, so that takes its own answer."""
        try:
            obstacle = await self._busy(self.effect.traits.obstacle(self.args, self.ctx.config))
        except Refusal as refusal:
            return self._ended(str(refusal), "error")
        self.is_sandboxed = obstacle is None
        if self.is_sandboxed or self._shown:
            return None
        warning = f"It would run outside the sandbox: {obstacle}."
        return await self._get_approval(warning) or await self._gate()

    async def _get_approval(self, warning: str = "", rule: Ask | None = None) -> CallEnded | None:
        try:
            self._shown = self._asked_before() or await self._busy(
                self._question(warning, rule or Ask())
            )
        except Refusal as refusal:
            return self._ended(str(refusal), "error")
        decision = await self.ctx.ask_person(self._next_request, self._shown, call=self.step)
        self._asked += 1
        self._approval = self._shown.rule, decision
        if decision.args is not None:
            self.args = decision.args
        if decision.expired:
            return self._ended(_EXPIRED, "rejected")
        return self._decided(decision, "A person rejected this call, so it did not run.")

    @property
    def _next_request(self) -> str:
        return f"{self.step}/ask/{self._asked + 1}" if self._asked else self.step

    def _asked_before(self) -> Question | None:
        if asked := self.ctx.journal.view.asked:
            id = self.ctx.request_id(self._next_request, Question(self.effect.name, self.args))
            return asked[id].question if id in asked else None
        return None

    async def _question(self, warning: str, rule: Ask) -> Question:
        effect = self.effect
        if rule.approvals > 1 and "approve" not in effect.traits.decisions:
            raise Refusal(f"{effect.name} takes no approval, so its rule cannot ask for several.")
        text = await effect.traits.description(plain(self.args), self.ctx.config)
        text = text or f"{self.ctx.path} wants to call {effect.name}."
        if warning:
            text += f"\n{warning}"
        if effect.enclosing:
            text += f"\n{restart_warning(effect.enclosing)}"
        allowed, grants = effect.traits.decisions, self._grants()
        question = Question(
            effect.name, self.args, text, "approval", allowed, effect.schema, grants
        )
        return question.under(rule)

    def _grants(self) -> tuple[str, ...] | None:
        if self.effect.name != SHELL or not isinstance(line := self.args.get("command"), str):
            return None
        return tuple(f"{SHELL}({pattern})" for pattern in patterns_for(line))

    async def _busy(self, work: Awaitable[T]) -> T:
        """A slow policy is no lull in the run, and counts against the member's time-out."""
        with self.ctx.run.activity.working():
            async with self.ctx.lease.deadline():
                return await work

    async def settle(self) -> CallEnded | None:
        """Settle an attempt that has no result. None means that there is to be another."""
        ctx, effect = self.ctx, self.effect
        suspended = ctx.get(CallSuspended, self.place)
        if suspended is None and not effect.traits.idempotent:
            if requests := awaited_inside(ctx, self.step, self.attempt):
                # It stopped inside other calls. Once those are settled, it runs again around them.
                await ctx.team.gather(map(ctx.decision, requests))
                ctx.journal.append(CallSuspended(key=ctx.key, step=self.place))
                return None
            case = "repeat" if effect.origin == "step" and not self.attempt else effect.origin
            task = started.brief if (started := ctx.get(MemberStarted, "")) else ""
            return await self._ask_to_repeat(unknown_outcome(effect.name, self.args, case, task))
        if suspended is None or (asked := suspended.question) is None:
            return None
        decision = await ctx.ask_person(self.place, asked, call=self.step)
        if "approve" not in asked.allowed and decision.type == "respond":
            self.responses.append((asked, decision.message))
            return None
        self._approved[asked.name] = asked.args if decision.args is None else decision.args
        return self._decided(decision, f"A person rejected {asked.name}.")

    async def _ask_to_repeat(self, question: Question) -> CallEnded | None:
        ctx, today = self.ctx, Ask()
        if not self.attempt:
            # A call in doubt has not been to the gate yet.
            with suppress(Refusal):
                today = _rule_of(await self._judge())
        question = question.under(rule_for_repeat(ctx, self.step, today))
        decision = await ctx.ask_person(self.place, question, call=self.step)
        # These are the people who approved it before, perhaps after an escalation.
        rule = self._approval[0] if self._approval and question.rule.needs_names else Ask()
        self._approval = rule, decision
        return self._decided(decision, _SKIPPED)

    def _decided(self, decision: Decided, rejection: str) -> CallEnded | None:
        if decision.type == "reject":
            reason = f" Reason: {decision.message}" if decision.message else ""
            return self._ended(rejection + reason, "rejected")
        return self._ended(decision.message, "ok") if decision.type == "respond" else None

    def _ended(self, result: Any, status: CallStatus) -> CallEnded:
        return ToolOutput(result, status).record(self.ctx.key, self.step, self.edited)

    @property
    def place(self) -> str:
        return f"{self.step}@{self.attempt}"

    @property
    def edited(self) -> Args | None:
        return None if self.args is self.effect.args else self.args


def _rule_of(ruling: Ruling) -> Ask:
    return ruling if isinstance(ruling, Ask) else Ask()
