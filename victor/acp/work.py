"""One assignment of a coding agent. It walks the turns on record, and prompts where they end."""

import asyncio
from typing import Any

from victor.acp import prompts
from victor.acp.exchange import Exchange, Setting
from victor.acp.lending import Lending
from victor.acp.permissions import Permissions
from victor.acp.process import AgentError, AgentLost, AgentProcess
from victor.acp.program import Program
from victor.acp.server import serve
from victor.acp.turns import COST, UNASKED, AgentCall, TurnWriter
from victor.acp.usage import Meter
from victor.calls.policy import Policy
from victor.environment import environment_secrets, is_secret
from victor.journal.content import answer_of
from victor.journal.records import CallEnded, CallStarted, ModelStarted, Noted, Question, Replied
from victor.journal.view import Usage
from victor.members.recall import note_text
from victor.members.repeats import PATIENCE
from victor.members.settings import MemberSettings
from victor.members.steps import PROMPT
from victor.members.structured import answer_in
from victor.runtime.assignment import Assignment
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.bridge import in_thread
from victor.runtime.briefing import UNBLOCKED
from victor.runtime.mail import worded
from victor.runtime.signals import Failure, TimedOut
from victor.text import without
from victor.tools.folder import Folder

SESSION = "agent session"
"""The step of the note with a session's `id`, its `run`, and the `turn` after which it began."""

_TOOLS_SECONDS = 20
_RETOLD = 5
"""A killed agent may not have stored its last calls, so it is told of so many again."""


class AgentWork:
    def __init__(
        self, member: MemberSettings, policy: Policy, ctx: AssignmentContext, assignment: Assignment
    ) -> None:
        self._member, self._policy, self._ctx, self._assignment = member, policy, ctx, assignment
        self._agent: Program = member.agent
        memory = ctx.team.memory.setdefault(member.id, []) if assignment.remember else []
        self._earlier: list[str] = list(memory)
        memory.append(ctx.key)
        self._lending = Lending(ctx, assignment)
        self._setting: Setting | None = None
        self._process: AgentProcess | None = None
        self._listed: asyncio.Event | None = None
        self._environment: dict[str, str] = {}
        self._turn = self._unusable = 0
        self._heard = 0
        """The last turn which shows that the agent had taken in its prompt."""
        self._remark = ""
        """Why its last answer was not taken, until it has heard that."""
        self._calls: dict[str, AgentCall] = {}
        """By step, the calls since its last answer that may have changed something."""
        self._offered: set[str] = set()
        self._passed_over: set[str] = set()
        """The calls from before its last prompt, and those since which it has made others."""
        self._untold: set[str] | None = None
        """None until the first prompt of this process has been made."""

    async def run(self) -> Any:
        ctx = self._ctx
        note_text(ctx, PROMPT, self._assignment.briefed_prompt())
        try:
            while self._lending.final_text is None or ctx.get(Replied, self._turn + 1):
                if reply := ctx.get(Replied, self._turn + 1):
                    if answer := await self._follow(reply):
                        return answer[0]
                elif (unasked := ctx.get(Noted, UNASKED)) and unasked.value:
                    self._record_cut_short(unasked.value)
                else:
                    await self._prompt()
            return self._lending.final_text
        except Failure as error:
            # An agent's errors may quote its key.
            error.args = (without(str(error), self._setting.secrets if self._setting else ()),)
            raise
        finally:
            if self._process:
                await self._process.aclose()

    async def _follow(self, reply: Replied) -> tuple[Any] | None:
        self._turn += 1
        self._ctx.said = reply.text
        if reply.content or reply.calls or reply.ending != "paused":
            self._heard, self._remark = self._turn, ""
        if call := AgentCall.of(reply):
            self._passed_over |= self._offered
            self._offered.clear()
            if call.way != "reported":
                self._calls[call.step] = call
            if call.way == "lent":
                await self._lending.use(call)
        elif reply.ending == "paused":
            self._offered = {*self._calls}
        else:
            self._calls.clear()
            return await self._conclude(reply)
        return None

    def _record_cut_short(self, calls: list[list[Any]]) -> None:
        turns = TurnWriter(self._ctx, self._turn, (), Meter(None, 0))
        for name, args in calls:
            turns.call(name, args, "cut_short")
        turns.note_unasked([])

    async def _conclude(self, reply: Replied) -> tuple[Any] | None:
        """Take the reply as the answer, or keep the reason why it is none for the next prompt."""
        ctx, assignment, step = self._ctx, self._assignment, str(self._turn)
        if not reply.calls and (reason := assignment.blocked_by(answer_of(reply.content))):
            ctx.give_up(step, reason, "blocked")
            self._remark = UNBLOCKED
            return None
        try:
            value = answer_in(reply, assignment.output, ())
        except ValueError as error:
            self._remark = str(error)
        else:
            self._remark = await assignment.objection(ctx, self._turn, value)
            if not self._remark:
                return (value,)
        self._unusable += 1
        if self._unusable % PATIENCE == 0:
            ctx.give_up(step, f"it gave no usable answer in {PATIENCE} tries. {self._remark}")
        return None

    async def _prompt(self) -> None:
        ctx, setting = self._ctx, self._setting or await self._prepare()
        news = await self._news(setting)
        await ctx.begin()
        ctx.team.admit(Usage(model_calls=1))
        if not (self._process and self._process.session):
            await self._connect(setting)
            await self._require_tools()
        assert self._process
        exchange = Exchange(setting, self._process, self._turn)
        self._untold = exchange.untold
        try:
            await exchange.run(await self._content(self._process, news))
        except (AgentError, AgentLost, TimedOut):
            if not exchange.running:
                raise
            # A person settles the calls that were cut short, and the work then goes on.
            ctx.lease.renew()

    async def _prepare(self) -> Setting:
        ctx = self._ctx
        await ctx.begin()
        folder = await in_thread(Folder.of, ctx.config, None)
        self._environment = await in_thread(self._agent.environment)
        if folder.copy:
            self._environment |= await in_thread(folder.copy.environment)
        own = [value for name, value in self._environment.items() if is_secret(name)]
        secrets = [*own, *environment_secrets()]
        permissions = Permissions(ctx, self._policy, folder, secrets)
        preset, price, lending = self._agent.preset, self._member.price, self._lending
        self._setting = Setting(ctx, preset, folder.root, secrets, price, permissions, lending)
        return self._setting

    async def _news(self, setting: Setting) -> list[str]:
        """Settle the calls that were left open. No process is needed while a person decides."""
        ctx, calls, permissions = self._ctx, self._calls, setting.permissions
        untold = {*calls}.intersection(
            [*calls][-_RETOLD:] if self._untold is None else self._untold
        )
        told = [c for step, c in calls.items() if step in untold or not ctx.get(CallEnded, step)]
        permissions.cleared.clear()
        outcomes = await ctx.team.gather(
            self._lending.use(call) if call.way == "lent" else permissions.settle(call)
            for call in told
        )
        permissions.recall_doubts()
        # An agent that has gone another way must not be urged to make the approved call as well.
        return [
            prompts.outcome(ctx, call, ended)
            for call, ended in zip(told, outcomes, strict=True)
            if ended or call.step not in self._passed_over or ctx.get(CallStarted, call.step)
        ]

    async def _content(self, process: AgentProcess, news: list[str]) -> list[dict[str, Any]]:
        ctx, assignment = self._ctx, self._assignment
        task, media = prompts.task_text(assignment, self._lending.names), []
        session = self._session(ctx.key)
        if self._heard > session["turn"]:
            parts = [*news, self._remark or prompts.GO_ON]
        elif session["is_new"]:
            instructions = str(self._member.instructions)
            background = await prompts.background(ctx, assignment, instructions, self._earlier)
            parts = [background, task, prompts.work_so_far(ctx), *news, self._remark]
            media = prompts.attachments(ctx, assignment, process.capabilities)
        else:
            parts = [assignment.follow_on or task]
        was_sent = self._heard < self._turn or ctx.get(ModelStarted, self._turn + 1)
        if was_sent and prompts.GO_ON not in parts:
            parts.append(prompts.AGAIN)
        await ctx.mail.take(prompts.mail_step(self._turn))
        for turn in range(self._heard, self._turn + 1):
            parts += map(worded, ctx.mail.delivered(prompts.mail_step(turn)))
        text = "\n\n".join(filter(None, parts))
        return [{"type": "text", "text": text}, *media]

    async def _connect(self, setting: Setting) -> None:
        """Start the agent on the session of this assignment, or of the last that it remembers."""
        ctx = self._ctx
        self._process = process = AgentProcess(self._agent, setting.folder)
        own = self._session(ctx.key)
        last = own or next(filter(None, map(self._session, reversed(self._earlier))), {})
        async with ctx.lease.deadline():
            self._listed = await serve(process, specs) if (specs := self._lending.specs) else None
            argv = await in_thread(self._agent.argv, self._environment)
            await process.start(argv, self._environment)
            # The session of the run that this one was copied from has gone on without it.
            is_ours = last.get("run") == ctx.journal.run
            is_loaded = is_ours and await process.open_session(last["id"])
        if is_loaded and not self._agent.preset.restarts_cost:
            costs = (ctx.journal.get(Noted, key, COST) for key in [ctx.key, *self._earlier[::-1]])
            process.cost = next((noted.value for noted in costs if noted), 0.0)
        if own and is_loaded:
            return
        if own and self._heard > own["turn"]:
            await self._ask_to_start_afresh(own["id"])
        if not is_loaded:
            async with ctx.lease.deadline():
                await process.open_session()
            if last:
                ctx.journal.append(Noted(key=ctx.key, step=COST, value=0.0))
        session = {"id": process.session, "run": ctx.journal.run, "turn": self._turn}
        value = session | {"is_new": not is_loaded}
        ctx.journal.append(Noted(key=ctx.key, step=SESSION, value=value))

    async def _require_tools(self) -> None:
        """The known agents fetch their tools as a session opens. Another may do so only later."""
        agent, needed = self._agent, [t.name for t in self._assignment.tools if not t.optional]
        if agent.name and needed and self._listed:
            try:
                await asyncio.wait_for(self._listed.wait(), _TOOLS_SECONDS)
            except TimeoutError:
                reason = f"{agent.name} did not fetch {', '.join(needed)}, so it got no work."
                raise Failure(f"{reason} {agent.preset.without_tools}") from None

    async def _ask_to_start_afresh(self, session: str) -> None:
        ctx = self._ctx
        text = (
            f"{self._agent.title} cannot load its session, so it no longer knows what it has done. "
            "Approve to start the assignment afresh in the same files, with an account of the "
            "calls on record. Reject to let it fail."
        )
        question = Question(
            "session", {"id": session}, text, "outcome_unknown", ("approve", "reject")
        )
        decision = await ctx.ask_person(f"{SESSION}/{ctx.journal.view.generation}", question)
        if decision.type == "reject":
            raise Failure("its session is gone, and a person chose not to start afresh.")
        await ctx.begin()

    def _session(self, key: str) -> dict[str, Any]:
        noted = self._ctx.journal.get(Noted, key, SESSION)
        return noted.value if noted else {}
