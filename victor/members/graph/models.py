"""The model calls inside a graph: admitted, counted, priced and shown as a member's turns."""

import itertools
from collections.abc import Callable, Coroutine
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig

from victor.calls.inner import note_problems
from victor.calls.models import ModelExecution, may_retry
from victor.journal.records import Replied
from victor.members.graph.hooks import Hooks
from victor.members.replies import record_of
from victor.members.tokens import CallCheck, TokenRelay, heard_by
from victor.runtime.limits import Price
from victor.runtime.seat import Seat


class ModelMeter(Hooks, CallCheck):
    """It checks calls itself, since no other handler is sure to see a reply before it does."""

    def __init__(self, seat: Seat, price: Price | None) -> None:
        super().__init__()
        self._seat = seat
        self._price = price
        self._relay = TokenRelay(seat) if seat.run.host.is_watched else None
        self._free = (turn for turn in itertools.count(1) if not seat.get(Replied, turn))
        self._failed: list[ModelExecution] = []
        self._running: dict[UUID, ModelExecution] = {}
        self._replies: list[tuple[ModelExecution, Replied]] = []
        self.error: BaseException | None = None
        """What the last failed call raised."""

    def attached(self, config: RunnableConfig) -> RunnableConfig:
        return heard_by(config, _Admission(self._start), self, self._relay)

    async def retry(self, error: Exception, retries: int) -> bool:
        """Wait until a failed call may be made again. Otherwise its code gets the error."""
        return await may_retry(self._seat, error, retries)

    def record_replies(self) -> None:
        """A reply waits until the graph has stored it, since none on record may be repeated."""
        while self._replies:
            execution, reply = self._replies.pop(0)
            self._seat.said = reply.text
            execution.finish(reply)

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
        self.record_replies()
        failed = self._failed
        execution = failed.pop() if failed else ModelExecution(self._seat, next(self._free))
        await execution.begin()
        self._running[run_id] = execution

    def _end(self, call: UUID, message: AIMessage) -> None:
        if self._relay:
            self._relay.finish(message)
        execution = self._running.pop(call)
        reply = record_of(message, self._seat.key, int(execution.step), "", self._price)
        self._replies.append((execution, reply))
        note_problems(self._seat, reply.calls)

    def _fail(self, call: UUID, error: BaseException) -> None:
        if execution := self._running.pop(call, None):
            self.error = error
            self._failed.append(execution)
            execution.fail(error)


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
