"""The model calls inside a graph: admitted, counted, priced and shown as a member's turns."""

import itertools
from collections.abc import Callable, Coroutine
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig

from victor.calls.inner import note_problems
from victor.journal.records import ModelFailed, Replied
from victor.journal.view import Usage
from victor.members.graph.hooks import Hooks
from victor.members.replies import mark_turn, record_of
from victor.members.tokens import CallCheck, TokenRelay, heard_by
from victor.runtime.limits import Price
from victor.runtime.retries import back_off, reason_for
from victor.runtime.seat import Seat
from victor.runtime.signals import Failure

_ONE_CALL = Usage(model_calls=1)


class ModelMeter(Hooks, CallCheck):
    """It checks calls itself, since no other handler is sure to see a reply before it does."""

    def __init__(self, seat: Seat, price: Price | None) -> None:
        super().__init__()
        self._seat = seat
        self._price = price
        self._relay = TokenRelay(seat) if seat.run.host.is_watched else None
        self._free = (turn for turn in itertools.count(1) if not seat.get(Replied, turn))
        self._failed: list[int] = []
        self._turns: dict[UUID, int] = {}
        self._replies: list[Replied] = []
        self.error: BaseException | None = None
        """What the last failed call raised."""

    def attached(self, config: RunnableConfig) -> RunnableConfig:
        return heard_by(config, _Admission(self._start), self, self._relay)

    async def retry(self, error: Exception, retries: int) -> bool:
        """Wait until a failed call may be made again. Otherwise its code gets the error."""
        try:
            await back_off(self._seat, error, retries)
        except Failure:
            return False
        return True

    def record_replies(self) -> None:
        """A reply waits until the graph has stored it, since none on record may be repeated."""
        while self._replies:
            reply = self._replies.pop(0)
            self._seat.said = reply.text
            self._seat.journal.append(reply)

    def forget_replies(self) -> None:
        """The graph may not have stored them."""
        self._replies.clear()

    @property
    def on_llm_start(self) -> Any:
        return self.gate(self._start)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        super().on_llm_end(response, run_id=run_id)
        generation = response.generations[0][0]
        self.tell(self._end, run_id, getattr(generation, "message", AIMessage(generation.text)))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self.tell(self._fail, run_id, error)

    async def _start(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        seat = self._seat
        self.record_replies()
        async with seat.spending(_ONE_CALL):
            turn = self._turns[run_id] = self._failed.pop() if self._failed else next(self._free)
            mark_turn(seat, turn)
            await seat.journal.flush()

    def _end(self, call: UUID, message: AIMessage) -> None:
        if self._relay:
            self._relay.finish(message)
        turn = self._turns.pop(call)
        self._replies.append(record_of(message, self._seat.key, turn, "", self._price))
        note_problems(self._seat, self._replies[-1].calls)

    def _fail(self, call: UUID, error: BaseException) -> None:
        if turn := self._turns.pop(call, None):
            self.error = error
            self._failed.append(turn)
            reason = reason_for(error)
            self._seat.journal.append(ModelFailed(key=self._seat.key, step=turn, error=reason))


class _Admission(Hooks):
    """Not inline: LangChain would leave the other handlers' calls unawaited when it refuses."""

    run_inline = False
    ignore_llm = ignore_chain = ignore_agent = ignore_retriever = ignore_custom_event = True

    def __init__(self, start: Callable[..., Coroutine[Any, Any, None]]) -> None:
        super().__init__()
        self._start = start

    @property
    def on_chat_model_start(self) -> Any:
        return self.gate(self._start)
