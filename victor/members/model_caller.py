"""Builds each request of a model member, and sends it through the pipeline for model calls."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import Runnable
from msgspec import structs

from victor.calls.models import ModelExecution
from victor.journal.records import Replied
from victor.members.chat import Chat, with_tools
from victor.members.compaction import CompactionPlan, Compactor
from victor.members.entries import retold, unsigned
from victor.members.reading import NAME as READ_MORE
from victor.members.replies import record_of
from victor.members.steps import compactions_before
from victor.members.tokens import CallCheck, TokenRelay, heard_by, unstreamed
from victor.members.toolbox import Toolbox, ToolSession
from victor.members.transcript import Transcript, with_opening
from victor.providers.attachments import Attachments
from victor.providers.prices import Pricing
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.limits import Price
from victor.runtime.retries import is_overflow, refuses_thinking
from victor.runtime.signals import Failure

Instructions: TypeAlias = str | Callable[[Any], str | Awaitable[str]]
"""Text, or a function of the runtime context that gives it."""


@dataclass(frozen=True)
class ModelConfig:
    """All that stays the same from one assignment of a model member to the next."""

    chat: Chat
    instructions: Instructions
    toolbox: Toolbox
    price: Price | None
    working_tokens: int | None
    max_repeats: int
    input_filters: Sequence[Any] = ()


class _Overflow(Exception):
    """Ends the attempts at a request, so that `plan` can make it smaller."""

    def __init__(self, plan: CompactionPlan) -> None:
        self.plan = plan


class ModelCaller:
    """Calls one model for the length of one assignment."""

    def __init__(
        self, ctx: AssignmentContext, chat: Chat, config: ModelConfig, system: str
    ) -> None:
        self.chat = chat
        self._ctx = ctx
        self._price = config.price, config.chat.facts
        self._attachments = Attachments(chat.facts.provider)
        self._compactor = Compactor(ctx, chat.context_tokens, config.working_tokens)
        self._relay = TokenRelay(ctx) if ctx.run.node.is_watched else None
        self._config = heard_by(ctx.config, self._relay or CallCheck())
        self._sends_thinking = True
        self._model: Runnable[Any, Any] = chat.model
        self._offer: tuple[Sequence[Any], Mapping[str, Any]] = [], {}
        self._offer_size = 0
        self.instruct([SystemMessage(system)] if system else [])

    def instruct(self, system: Sequence[BaseMessage]) -> None:
        """Begin each request from now on with `system`."""
        self._system = [*system]
        self._system_size = sum(len(message.text) for message in system)

    def offer(self, specs: Sequence[Any], settings: Mapping[str, Any], *, is_needed: bool) -> None:
        """Send these tools and settings from now on. Tools that are not needed may be left out."""
        if (specs, settings) == self._offer:
            return
        self._offer, self._offer_size = (specs, settings), len(str(specs)) if specs else 0
        model = self.chat.model
        try:
            if specs:
                self._model = with_tools(model, specs, **settings)
            else:
                self._model = model.bind(**settings) if settings else model
        except NotImplementedError:
            if is_needed:
                raise Failure(f"its model, {self.chat.author}, cannot call tools.") from None

    def pricing_of(self, reply: BaseMessage) -> Pricing:
        return self.chat.facts_of(reply).pricing(*self._price)

    async def reply(self, turn: int, transcript: Transcript, tools: ToolSession) -> Replied:
        """The model's next reply to `transcript`, on record."""
        await tools.open()
        self.offer(tools.specs, {}, is_needed=tools.has_tools)
        execution = ModelExecution(self._ctx, turn, self.chat.secrets)
        message = await self.call(execution, transcript)
        reply = record_of(message, self._ctx.key, turn, self.chat.author, self.pricing_of(message))
        execution.finish(reply)
        return reply

    async def call(
        self, execution: ModelExecution, transcript: Transcript, *, streams: bool = True
    ) -> BaseMessage:
        """The model's next message, not yet on record. Watchers hear it only if it `streams`."""
        turn = int(execution.step)
        transcript.extend(compactions_before(self._ctx.journal, self._ctx.key, turn))
        if plan := self._plan(transcript, overflowed=False):
            await self._compact(turn, transcript, plan, transcript.messages)
        while True:
            try:
                return await execution.run(
                    self._model,
                    lambda: self._send(self._request(transcript.messages), streams),
                    lambda error: self._mend(error, transcript),
                )
            except _Overflow as overflow:
                plan = overflow.plan
            old = [message for entry in plan.old for message in entry.messages]
            await self._compact(turn, transcript, plan, with_opening(old))

    def _plan(self, transcript: Transcript, *, overflowed: bool) -> CompactionPlan | None:
        overhead = self._system_size + self._offer_size
        return self._compactor.plan(transcript, overhead, overflowed=overflowed)

    async def _compact(
        self, turn: int, transcript: Transcript, plan: CompactionPlan, shown: Sequence[BaseMessage]
    ) -> None:
        """A summary is asked for at the end of `shown`, of which the provider has a cache."""
        if plan.needs_summary:
            written = await self._summary(turn, [*shown, HumanMessage(plan.request)])
            can_read = READ_MORE in map(_name_of, self._offer[0])
            compaction = self._compactor.summarise(
                turn, plan, written, transcript.assignments, can_read=can_read
            )
        else:
            compaction = self._compactor.clear(turn, plan)
        transcript.extend([compaction])

    async def _summary(self, turn: int, messages: Sequence[BaseMessage]) -> str:
        """Empty if the request is too large, or if the model does anything else."""
        ctx, chat = self._ctx, self.chat
        execution = ModelExecution(ctx, self._compactor.next_step(turn), chat.secrets)
        try:
            message = await execution.run(
                self._model,
                lambda: self._send(self._request(messages), streams=False),
                lambda error: not is_overflow(error) and self._mend_content(error),
            )
        except Failure:
            if isinstance(execution.error, Exception) and is_overflow(execution.error):
                return ""
            raise
        reply = record_of(message, ctx.key, turn, chat.author, self.pricing_of(message))
        execution.finish(
            structs.replace(reply, step=execution.step, content="", calls=(), extras={})
        )
        return reply.text if reply.ending == "done" and not reply.calls else ""

    async def _send(self, messages: list[BaseMessage], streams: bool) -> BaseMessage:
        config = self._config if streams else unstreamed(self._config)
        for facts in self.chat.all_facts:
            await facts.pricing(*self._price).load()
        message = await self.chat.received(
            self._model.ainvoke(self._attachments.fit(messages), config)
        )
        self._attachments.note_accepted()
        if self._relay and streams:
            self._relay.finish(message)
        return message

    def _request(self, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
        messages = messages if self._sends_thinking else unsigned(messages)
        return [*self._system, *(retold(messages) if self.chat.thinks_first else messages)]

    def _mend(self, error: Exception, transcript: Transcript) -> bool:
        """Change the next request so that it does not meet `error`, if that can be done."""
        if is_overflow(error):
            if plan := self._plan(transcript, overflowed=True):
                raise _Overflow(plan)
            # The transcript's length is not the cause, so it need not stay this short.
            self._compactor.ceiling = math.inf
        return self._mend_content(error)

    def _mend_content(self, error: Exception) -> bool:
        if refuses_thinking(error) and self._sends_thinking:
            self._sends_thinking = False
            return True
        return self._attachments.leave_out_after(error)


def _name_of(spec: Any) -> str | None:
    return spec.get("function", {}).get("name") if isinstance(spec, Mapping) else None
