"""One prompt to an agent, from its text to its end, with all that the agent sends meanwhile."""

import asyncio
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from victor.acp.lending import Lending
from victor.acp.permissions import Permissions
from victor.acp.presets import Preset
from victor.acp.process import PERMISSION, UPDATE, AgentProcess, Incoming
from victor.acp.reports import ENDED, CallReport
from victor.acp.server import TOOL_CALL
from victor.acp.turns import AgentCall, TurnWriter
from victor.acp.usage import Meter
from victor.calls.execution import ToolExecution
from victor.calls.results import redacted
from victor.calls.traits import Args
from victor.journal.records import ReplyEnding
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.limits import Price
from victor.runtime.signals import Dismissed, Parked, Stop
from victor.runtime.team import rank

CALL_SECONDS = 120
"""How long the calls under way have to end, once the run wants the agent to stop."""
CANCEL_SECONDS = 5
LENT_SECONDS = 45
"""Agents give up on an MCP call after as little as a minute, and might then make it again."""

_LATER = "This is still under way. Do not repeat it. End your turn, and you will get its result."
_INTERRUPTED = "Your turn is being interrupted. You will be told what came of this call."
_CANCELLED = {"outcome": {"outcome": "cancelled"}}
_NEW = "tool_call"
_TEXTS = {"agent_message_chunk": "token", "agent_thought_chunk": "thinking"}
_ENDINGS: dict[str, ReplyEnding] = {
    "end_turn": "done",
    "max_tokens": "cut_off",
    "refusal": "refused",
}


@dataclass(frozen=True)
class Setting:
    """What all the prompts of an assignment have in common."""

    ctx: AssignmentContext
    preset: Preset
    folder: Path
    secrets: Sequence[str]
    price: Price | None
    permissions: Permissions
    lending: Lending


class Exchange:
    """Takes the agent's messages in order. Whatever may wait for a person is a task apart.

    The protocol has no way to tell an agent anything in mid-prompt, such as why a call was
    rejected. So the prompt is cancelled once no call is under way, and ends as `paused`.
    """

    def __init__(self, setting: Setting, process: AgentProcess, last_turn: int) -> None:
        self._ctx, self._setting, self._process = setting.ctx, setting, process
        meter = Meter(setting.price, process.cost)
        self._turns = TurnWriter(setting.ctx, last_turn, setting.secrets, meter)
        self.running: dict[str, list[ToolExecution]] = {}
        """By the agent's id, the permitted calls whose end has not been seen."""
        self.untold: set[str] = set()
        """The steps of the calls whose outcome the agent has yet to hear."""
        self._reports: dict[str, CallReport] = {}
        self._unasked: dict[str, CallReport] = {}
        """Those of the reports that have neither asked nor ended, other than of lent tools."""
        self._gates: set[asyncio.Task[None]] = set()
        self._lent: set[asyncio.Task[None]] = set()
        self._unanswered: dict[asyncio.Future[Any], Any] = {}
        """The agent's open requests, each with its answer in case the prompt is cancelled."""
        self._signals: list[BaseException] = []
        self._answer: tuple[str, Args] | None = None
        self._has_news = self._is_cancelled = self._has_result = False
        self._patience = asyncio.timeout(None)
        self._unwinding = ExitStack()

    async def run(self, content: list[dict[str, Any]]) -> None:
        await self._turns.open()
        prompt = self._start(self._process.prompt(content))
        self._mail = [self._start(self._await_mail(urgent)) for urgent in (False, True)]
        try:
            with self._unwinding:
                async with self._ctx.lease.deadline(outer=True):
                    response = await self._listen(prompt)
            self._record_end(response)
            if response is None or self._signals:
                await self._process.aclose()
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError):
                for task in self._lent:
                    task.cancel()
            await self._process.aclose()
            raise
        finally:
            await self._join(prompt)
        if self._signals:
            raise max(self._signals, key=rank)

    async def _listen(self, prompt: asyncio.Task[Any]) -> Any:
        """The agent's response to the prompt, or None if it would not stop."""
        with suppress(TimeoutError):
            async with self._patience:
                while (event := await self._process.inbox.get()) is not prompt:
                    with self._deferring_signals():
                        await self._take(event)
                    await self._cancel_if_due()
                return prompt.result()
        return None

    async def _take(self, event: Incoming | asyncio.Task[Any]) -> None:
        if isinstance(event, asyncio.Task):
            if event in self._mail or event in self._gates or event in self._lent:
                self._gates.discard(event)
                self._lent.discard(event)
                if not event.cancelled():
                    event.result()
            return
        params = redacted(event.params, self._setting.secrets)
        if event.method == UPDATE and params["sessionId"] == self._process.session:
            await self._update(params["update"])
        elif event.method == PERMISSION:
            await self._ask(params, event.reply)
        elif event.method == TOOL_CALL:
            self._lend(params["name"], params.get("arguments") or {}, event.reply)

    async def _await_mail(self, urgent: bool) -> None:
        """Any other message waits for the end of a call, so that no reply is cut short."""
        await self._ctx.mail.arrival(urgent=urgent)
        self._has_news |= urgent

    async def _update(self, update: Any) -> None:
        kind = update["sessionUpdate"]
        if kind in _TEXTS and (text := update["content"].get("text")):
            await self._count_turn()
            self._turns.add(_TEXTS[kind], text, update.get("messageId"))
        elif kind in (_NEW, "tool_call_update"):
            await self._follow(update)
        elif kind == "plan":
            self._turns.plan(update["entries"])
        elif kind == "current_mode_update":
            await self._process.keep_asking(update["currentModeId"])
        elif kind == "usage_update":
            self._turns.meter.take(update)

    async def _count_turn(self) -> None:
        self._has_result = False
        if not self._signals:
            with self._deferring_signals():
                await self._turns.open()

    async def _report(self, update: Any, *, asks: bool = False) -> CallReport:
        setting = self._setting
        if is_new := (id := update["toolCallId"]) not in self._reports:
            self._reports[id] = CallReport(id, setting.folder, setting.preset)
        (report := self._reports[id]).take(update)
        report.was_asked |= asks
        if is_new and self._has_result:
            await self._count_turn()
        self._unasked[id] = report
        if report.was_asked or report.has_ended or report.is_one_of(setting.lending.names):
            del self._unasked[id]
        risky = (each for each in self._unasked.values() if each.may_be_taking_effect)
        self._turns.note_unasked([[each.name, each.args] for each in risky])
        return report

    async def _follow(self, update: Any) -> None:
        """Any call may yet ask, so one that has not asked becomes a turn only at its end."""
        known, is_first = self._reports.get(update["toolCallId"]), update["sessionUpdate"] == _NEW
        if known and known.has_ended:
            if not is_first or update.get("status") in ENDED:
                return
            # Some models give every call the same id.
            del self._reports[known.id]
        if not (known or is_first) or not (report := await self._report(update)).has_ended:
            return
        self._has_result = True
        for execution in self.running.pop(report.id, ()):
            await execution.finish(report.output)
        if not report.was_asked and not report.is_one_of(self._setting.lending.names):
            call = self._turns.call(report.name, report.args, "reported")
            await self._setting.permissions.record(call, report.output)

    async def _ask(self, params: Any, reply: asyncio.Future[Any]) -> None:
        self._hold(reply, _CANCELLED)
        report = await self._report(params["toolCall"] | {"status": "pending"}, asks=True)
        options = {option["kind"]: option["optionId"] for option in reversed(params["options"])}
        if self._is_cancelled and not self._signals:
            return
        if report.is_one_of(self._setting.lending.names):
            _choose(reply, options.get("allow_once"))
            return
        execution = await self._setting.permissions.request(self._turns, report.name, report.args)
        if not self._signals:
            self._gates.add(gate := self._start(self._gate(execution, report, options, reply)))
            reply.add_done_callback(lambda _: gate.cancel())

    def _hold(self, reply: asyncio.Future[Any], if_cancelled: Any) -> None:
        self._unanswered[reply] = if_cancelled
        reply.add_done_callback(self._unanswered.pop)

    def _turn_away(self) -> None:
        for reply, answer in self._unanswered.items():
            _settle(reply, answer)

    async def _gate(
        self,
        execution: ToolExecution,
        report: CallReport,
        options: dict[str, str],
        reply: asyncio.Future[Any],
    ) -> None:
        """Only one call is ever allowed, so that the agent asks for the next."""
        if await execution.begin():
            await self._ctx.resume()
            self.untold.add(execution.step)
            self._has_news = True
            _choose(reply, options.get("reject_once"))
        else:
            self.running.setdefault(report.id, []).append(execution)
            _choose(reply, options.get("allow_once"))
            # A command that the agent leaves in the background must not keep the run from pausing.
            await execution.abandon()

    def _lend(self, name: str, args: Args, reply: asyncio.Future[Any]) -> None:
        lending = self._setting.lending
        self._hold(reply, (_INTERRUPTED, True))
        if name not in lending.tools:
            problem = lending.problem_with_answer(name, args)
            self._answer = self._answer if problem else (name, args)
            _settle(reply, (problem or "Your answer is taken. End your turn.", bool(problem)))
        elif not (self._signals or self._is_cancelled):
            call = self._turns.call(name, args, "lent")
            self.untold.add(call.step)
            self._lent.add(self._start(self._use(call, reply)))

    async def _use(self, call: AgentCall, reply: asyncio.Future[Any]) -> None:
        lending, loop = self._setting.lending, asyncio.get_running_loop()
        timer = loop.call_later(LENT_SECONDS, _settle, reply, (_LATER, False))
        try:
            ended = await lending.use(call)
        finally:
            timer.cancel()
        await self._ctx.resume()
        self._has_news |= lending.final_text is not None
        if not reply.done():
            self.untold.discard(call.step)
            text = "\n\n".join(filter(None, [ended.result, lending.hint(self._turns.turn)]))
            reply.set_result((text, ended.status != "ok"))

    @contextmanager
    def _deferring_signals(self) -> Iterator[None]:
        """A pause or a stop is raised only once the calls under way have ended."""
        try:
            yield
        except (Parked, Stop, Dismissed) as signal:
            if not self._signals and not self._is_cancelled:
                self._wait_at_most(CALL_SECONDS)
            self._signals.append(signal)
            self._unwinding.enter_context(self._ctx.run.activity.working())

    async def _cancel_if_due(self) -> None:
        self._has_news |= self._has_result and self._ctx.mail.is_due
        is_due = self._signals or (self._has_news and not self._gates)
        # Behind an open request, a call that seems to run may only be waiting to ask.
        is_busy = not self._unanswered and any(r.is_in_progress for r in self._unasked.values())
        if is_due and not (self.running or is_busy or self._is_cancelled):
            self._is_cancelled = True
            self._wait_at_most(CANCEL_SECONDS)
            for gate in self._gates:
                gate.cancel()
            await self._process.cancel()
        if self._is_cancelled:
            self._turn_away()

    def _wait_at_most(self, seconds: float) -> None:
        self._patience.reschedule(asyncio.get_running_loop().time() + seconds)

    def _record_end(self, response: Any) -> None:
        if response is not None:
            self._turns.note_unasked([])
        response = response or {}
        is_open = self.running or self.untold or not all(gate.done() for gate in self._gates)
        ending = _ENDINGS.get(response.get("stopReason", ""), "unfinished")
        if is_open or self._has_news or self._signals or self._ctx.mail.is_due:
            ending = "paused"
        self._turns.end(ending, self._answer, response.get("usage") or {})
        self._process.cost = self._turns.meter.session_cost

    def _start(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.Task(work)
        task.add_done_callback(self._process.inbox.put_nowait)
        return task

    async def _join(self, prompt: asyncio.Task[Any]) -> None:
        """A request stays open for the next prompt, and other members' work runs its course."""
        for task in (prompt, *self._mail, *self._gates):
            task.cancel()
        self._turn_away()
        tasks = *self._mail, *self._gates, *self._lent
        await asyncio.gather(prompt, *tasks, return_exceptions=True)
        ended = [task for task in tasks if not task.cancelled()]
        self._signals += filter(None, (task.exception() for task in ended))


def _choose(reply: asyncio.Future[Any], option: str | None) -> None:
    chosen = {"outcome": {"outcome": "selected", "optionId": option}}
    _settle(reply, _CANCELLED if option is None else chosen)


def _settle(reply: asyncio.Future[Any], value: Any) -> None:
    if not reply.done():
        reply.set_result(value)
