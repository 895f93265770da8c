"""Builds each request of a model member, and sends it through the pipeline for model calls."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import Runnable

from victor.calls.models import ModelExecution
from victor.journal.records import Replied
from victor.members.chat import Chat, with_tools
from victor.members.replies import record_of
from victor.members.tokens import CallCheck, TokenRelay, heard_by, unstreamed
from victor.members.toolbox import Toolbox, ToolSession
from victor.members.transcript import Transcript, retold, unsigned
from victor.providers.attachments import Attachments
from victor.runtime.assignment import Hint
from victor.runtime.limits import Price
from victor.runtime.retries import is_overflow, refuses_thinking
from victor.runtime.seat import Seat
from victor.runtime.signals import Failure

CHARACTERS_PER_TOKEN = 2.5
"""Fewer than in most text, which leaves room for the reply."""

Instructions: TypeAlias = str | Callable[[Any], str | Awaitable[str]]
"""Text, or a function of the runtime context that gives it."""


@dataclass(frozen=True)
class ModelConfig:
    """All that stays the same from one assignment of a model member to the next."""

    chat: Chat
    instructions: Instructions
    toolbox: Toolbox
    price: Price | None
    input_filters: Sequence[Any] = ()


class ModelCaller:
    """Calls one model for the length of one assignment."""

    def __init__(
        self, seat: Seat, chat: Chat, price: Price | None, system: str, hints: Sequence[Hint]
    ) -> None:
        self.chat = chat
        self._seat = seat
        self.pricing = chat.facts.pricing(price)
        self._attachments = Attachments(chat.facts.provider)
        self._hints = hints
        self._room = int(chat.context_tokens * CHARACTERS_PER_TOKEN)
        self._relay = TokenRelay(seat) if seat.run.host.is_watched else None
        self._config = heard_by(seat.config, self._relay or CallCheck())
        self._sends_thinking = True
        self._model: Runnable[Any, Any] = chat.model
        self._offer: tuple[Sequence[Any], Mapping[str, Any]] = [], {}
        self._offer_size = 0
        self.instruct([SystemMessage(system)] if system else [])

    @property
    def room(self) -> int:
        """How many characters of the transcript a request may hold."""
        return self._room - self._system_size - self._offer_size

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

    async def reply(self, turn: int, transcript: Transcript, tools: ToolSession) -> Replied:
        """The model's next reply to `transcript`, on record."""
        await tools.open()
        self.offer(tools.specs, {}, is_needed=tools.has_tools)
        execution = ModelExecution(self._seat, turn, self.chat.secrets)
        message = await self.call(execution, transcript)
        reply = record_of(message, self._seat.key, turn, self.chat.author, self.pricing)
        execution.finish(reply)
        return reply

    async def call(
        self, execution: ModelExecution, transcript: Transcript, *, streams: bool = True
    ) -> BaseMessage:
        """The model's next message, not yet on record. Watchers hear it only if it `streams`."""
        return await execution.run(
            self._model,
            lambda: self._send(self._request(int(execution.step), transcript), streams),
            lambda error: self._mend(error, transcript),
        )

    async def _send(self, messages: list[BaseMessage], streams: bool) -> BaseMessage:
        config = self._config if streams else unstreamed(self._config)
        await self.pricing.load()
        message = await self.chat.received(
            self._model.ainvoke(self._attachments.fit(messages), config)
        )
        self._attachments.note_accepted()
        if self._relay and streams:
            self._relay.finish(message)
        return message

    def _request(self, turn: int, transcript: Transcript) -> list[BaseMessage]:
        room = self.room
        messages = transcript.window(room)
        if messages[-1].type == "tool" and (hint := self._hint(turn)):
            *earlier, last = transcript.window(room - len(hint))
            messages = [*earlier, last.model_copy(update={"content": _joined(last.content, hint)})]
        messages = messages if self._sends_thinking else unsigned(messages)
        return self._system + (retold(messages) if self.chat.thinks_first else messages)

    def _hint(self, turn: int) -> str:
        return "\n\n".join(filter(None, (hint(self._seat, turn) for hint in self._hints)))

    def _mend(self, error: Exception, transcript: Transcript) -> bool:
        """Change the next request so that it does not meet `error`, if that can be done."""
        if is_overflow(error):
            half = transcript.size // 2
            self._room = half + self._system_size + self._offer_size
            return transcript.shrink(half) or self._attachments.leave_out_after(error)
        if refuses_thinking(error) and self._sends_thinking:
            self._sends_thinking = False
            return True
        return self._attachments.leave_out_after(error)


def _joined(content: str | Sequence[Any], text: str) -> str | list[Any]:
    if isinstance(content, str):
        return f"{content}\n\n{text}"
    return [*content, {"type": "text", "text": text}]
