"""Gets one reply from a model: within the limits, on record, and tried again where that helps."""

from collections.abc import Sequence
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import Runnable

from victor.errors import StoreError
from victor.journal.records import ModelFailed, Replied
from victor.journal.view import Usage
from victor.members.chat import Chat, with_tools
from victor.members.replies import FINISH_KEYS, mark_turn, record_of
from victor.members.tokens import CallCheck, TokenRelay, heard_by
from victor.members.toolbox import ToolSession
from victor.members.transcript import Transcript, retold, unsigned
from victor.runtime.assignment import Hints
from victor.runtime.limits import Price
from victor.runtime.retries import back_off, is_overflow, reason_for, refuses_thinking
from victor.runtime.seat import Seat
from victor.runtime.signals import Failure

CHARACTERS_PER_TOKEN = 2.5
"""Fewer than in most text, which leaves room for the reply."""

_ONE_CALL = Usage(model_calls=1)


class Speaker:
    def __init__(
        self, seat: Seat, chat: Chat, price: Price | None, system: str, hints: Hints | None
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

    async def reply(self, turn: int, transcript: Transcript, kit: ToolSession) -> Replied:
        seat, retries = self._seat, 0
        await kit.open()
        self._bind(kit)
        while True:
            try:
                return await self._attempt(turn, transcript)
            except StoreError:
                raise
            except Exception as error:
                reason = reason_for(error, self._chat.secrets)
                seat.journal.append(ModelFailed(key=seat.key, step=turn, error=reason))
                if is_overflow(error) and self._make_room(transcript):
                    continue
                if refuses_thinking(error) and self._sends_thinking:
                    self._sends_thinking = False
                    continue
                await back_off(seat, error, retries, self._chat.secrets)
                retries += 1

    async def _attempt(self, turn: int, transcript: Transcript) -> Replied:
        seat, chat = self._seat, self._chat
        async with seat.spending(_ONE_CALL):
            mark_turn(seat, turn)
            messages = self._request(turn, transcript)
            await seat.journal.flush()
            async with seat.shift.deadline():
                message = await self._model.ainvoke(messages, self._config)
        if not isinstance(message, BaseMessage):
            raise TypeError(
                f"The model returned a {type(message).__name__}, not a message. Give a chat "
                "model, and the member's `output` for a typed answer."
            )
        if chat.always_finishes and message.response_metadata.keys().isdisjoint(FINISH_KEYS):
            raise IncompleteStreamError("The reply ended early.")
        if self._relay:
            self._relay.finish(message)
        reply = record_of(message, seat.key, turn, chat.author, self._price)
        seat.journal.append(reply)
        return reply

    def _request(self, turn: int, transcript: Transcript) -> list[BaseMessage]:
        room = self._room - self._offer_size
        messages = transcript.window(room)
        if self._hints and messages[-1].type == "tool" and (hint := self._hints(self._seat, turn)):
            *earlier, last = transcript.window(room - len(hint))
            messages = [*earlier, last.model_copy(update={"content": _joined(last.content, hint)})]
        messages = messages if self._sends_thinking else unsigned(messages)
        return self._system + (retold(messages) if self._chat.thinks_first else messages)

    def _make_room(self, transcript: Transcript) -> bool:
        half = transcript.size // 2
        self._room = half + self._offer_size
        return transcript.shrink(half)

    def _bind(self, kit: ToolSession) -> None:
        chat, specs = self._chat, kit.specs
        if len(specs) != self._offered:
            self._offered, self._offer_size = len(specs), len(str(specs))
            try:
                self._model = with_tools(chat.model, specs)
            except NotImplementedError:
                if kit.has_tools:
                    raise Failure(f"its model, {chat.author}, cannot call tools.") from None


def _joined(content: str | Sequence[Any], text: str) -> str | list[Any]:
    if isinstance(content, str):
        return f"{content}\n\n{text}"
    return [*content, {"type": "text", "text": text}]
