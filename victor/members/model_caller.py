"""Builds each request of a model member, and sends it through the pipeline for model calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import Runnable

from victor.calls.models import ModelExecution
from victor.journal.records import Replied
from victor.members.chat import Chat, with_tools
from victor.members.replies import FINISH_KEYS, record_of
from victor.members.tokens import CallCheck, TokenRelay, heard_by
from victor.members.toolbox import Toolbox, ToolSession
from victor.members.transcript import Transcript, retold, unsigned
from victor.runtime.assignment import Hint
from victor.runtime.limits import Price
from victor.runtime.retries import is_overflow, refuses_thinking
from victor.runtime.seat import Seat
from victor.runtime.signals import Failure

CHARACTERS_PER_TOKEN = 2.5
"""Fewer than in most text, which leaves room for the reply."""


@dataclass(frozen=True)
class ModelConfig:
    """All that stays the same from one assignment of a model member to the next."""

    chat: Chat
    instructions: str
    toolbox: Toolbox
    price: Price | None


class ModelCaller:
    """Calls one model for the length of one assignment."""

    def __init__(
        self, seat: Seat, chat: Chat, price: Price | None, system: str, hints: Sequence[Hint]
    ) -> None:
        self._seat = seat
        self._chat = chat
        self._price = price
        self._system: list[BaseMessage] = [SystemMessage(system)] if system else []
        self._hints = hints
        self._room = int(chat.context_tokens * CHARACTERS_PER_TOKEN) - len(system)
        self._relay = TokenRelay(seat) if seat.run.host.is_watched else None
        self._config = heard_by(seat.config, self._relay or CallCheck())
        self._sends_thinking = True
        self._model: Runnable[Any, Any] = chat.model
        self._offered = self._offer_size = 0

    async def reply(self, turn: int, transcript: Transcript, tools: ToolSession) -> Replied:
        """The model's next reply to `transcript`, on record."""
        await tools.open()
        self._bind(tools)
        execution = ModelExecution(self._seat, turn, self._chat.secrets)
        message = await execution.run(
            lambda: self._send(self._request(turn, transcript)),
            lambda error: self._mend(error, transcript),
        )
        reply = record_of(message, self._seat.key, turn, self._chat.author, self._price)
        execution.finish(reply)
        return reply

    async def _send(self, messages: list[BaseMessage]) -> BaseMessage:
        message = await self._model.ainvoke(messages, self._config)
        if not isinstance(message, BaseMessage):
            raise TypeError(
                f"The model returned a {type(message).__name__}, not a message. Give a chat "
                "model, and the member's `output` for a typed answer."
            )
        if self._chat.always_finishes and message.response_metadata.keys().isdisjoint(FINISH_KEYS):
            raise IncompleteStreamError("The reply ended early.")
        if self._relay:
            self._relay.finish(message)
        return message

    def _request(self, turn: int, transcript: Transcript) -> list[BaseMessage]:
        room = self._room - self._offer_size
        messages = transcript.window(room)
        if messages[-1].type == "tool" and (hint := self._hint(turn)):
            *earlier, last = transcript.window(room - len(hint))
            messages = [*earlier, last.model_copy(update={"content": _joined(last.content, hint)})]
        messages = messages if self._sends_thinking else unsigned(messages)
        return self._system + (retold(messages) if self._chat.thinks_first else messages)

    def _hint(self, turn: int) -> str:
        return "\n\n".join(filter(None, (hint(self._seat, turn) for hint in self._hints)))

    def _mend(self, error: Exception, transcript: Transcript) -> bool:
        """Change the next request so that it does not meet `error`, if that can be done."""
        if is_overflow(error):
            half = transcript.size // 2
            self._room = half + self._offer_size
            return transcript.shrink(half)
        if refuses_thinking(error) and self._sends_thinking:
            self._sends_thinking = False
            return True
        return False

    def _bind(self, tools: ToolSession) -> None:
        chat, specs = self._chat, tools.specs
        if len(specs) != self._offered:
            self._offered, self._offer_size = len(specs), len(str(specs))
            try:
                self._model = with_tools(chat.model, specs)
            except NotImplementedError:
                if tools.has_tools:
                    raise Failure(f"its model, {chat.author}, cannot call tools.") from None


def _joined(content: str | Sequence[Any], text: str) -> str | list[Any]:
    if isinstance(content, str):
        return f"{content}\n\n{text}"
    return [*content, {"type": "text", "text": text}]
