"""The model calls inside a graph: admitted, counted, priced and shown as a member's turns."""

import itertools
import re
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs

from victor.journal.records import ModelFailed, ModelStarted, Replied
from victor.journal.view import Usage
from victor.members.graph.hooks import Hooks
from victor.members.replies import record_of
from victor.members.tokens import TokenRelay
from victor.runtime.limits import Price
from victor.runtime.seat import Seat
from victor.text import describe

_KEY_LIKE = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{12,}")
_ONE_CALL = Usage(model_calls=1)


class ModelMeter(Hooks):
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
        self.retries = 0
        """How often Victor has tried again since the last reply."""

    def attached(self, config: RunnableConfig, *others: Hooks) -> RunnableConfig:
        """Only the callbacks are merged, since merging brings in the enclosing node's config."""
        handlers: list[Any] = [self, *others, *filter(None, [self._relay])]
        return {**config, "callbacks": merge_configs(config, {"callbacks": handlers})["callbacks"]}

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
    def on_chat_model_start(self) -> Any:
        return self.gate(self._start)

    on_llm_start = on_chat_model_start

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        generation = response.generations[0][0]
        self.tell(self._end, run_id, getattr(generation, "message", AIMessage(generation.text)))

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self.tell(self._fail, run_id, error)

    async def _start(self, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        seat = self._seat
        self.record_replies()
        async with seat.spending(_ONE_CALL):
            turn = self._turns[run_id] = self._failed.pop() if self._failed else next(self._free)
            earlier = seat.get(ModelStarted, turn)
            attempt = earlier.attempt + 1 if earlier else 1
            seat.journal.append(ModelStarted(key=seat.key, step=turn, attempt=attempt))
            await seat.journal.flush()

    def _end(self, call: UUID, message: AIMessage) -> None:
        if self._relay:
            self._relay.finish(message)
        self.retries = 0
        turn = self._turns.pop(call)
        self._replies.append(record_of(message, self._seat.key, turn, "", self._price))

    def _fail(self, call: UUID, error: BaseException) -> None:
        if turn := self._turns.pop(call, None):
            self.error = error
            self._failed.append(turn)
            reason = describe(error, secrets_in(error))
            self._seat.journal.append(ModelFailed(key=self._seat.key, step=turn, error=reason))


def secrets_in(error: BaseException) -> list[str]:
    """Whatever a refusal quotes that may be the key, since a graph's models are out of reach."""
    is_refusal = getattr(error, "status_code", None) in (401, 403)
    return _KEY_LIKE.findall(str(error)) if is_refusal else []
