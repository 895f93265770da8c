"""The model calls inside a graph: admitted, counted, priced and shown as a member's turns."""

import itertools
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig
from msgspec.structs import replace

from victor.calls.inner import note_problems
from victor.calls.models import ModelExecution, may_retry
from victor.journal.content import text_of
from victor.journal.records import Replied, Step
from victor.journal.view import Uncounted
from victor.members.graph.hooks import Hooks
from victor.members.replies import record_of
from victor.members.tokens import CallCheck, TokenRelay, heard_by, is_unstreamed
from victor.providers.endings import UNREPORTED, reports_ending
from victor.providers.models import ModelFacts
from victor.providers.prices import Pricing
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.limits import Price


class ModelMeter(Hooks, CallCheck):
    """It checks calls itself, since no other handler is sure to see a reply before it does."""

    def __init__(
        self,
        ctx: AssignmentContext,
        price: Price | None,
        priced: ModelFacts | None = None,
        *,
        is_private: bool = False,
    ) -> None:
        """`price` is that of the model `priced`, or else of all.

        A private call is counted, but is no turn of the member's, and its words are not kept.
        """
        super().__init__()
        self._ctx = ctx
        self._price = price
        self._priced = priced
        self._relay = TokenRelay(ctx) if ctx.run.node.is_watched else None
        steps: Iterator[Step] = itertools.count(1)
        steps = (f"private/{number}" for number in steps) if is_private else steps
        self._free = (step for step in steps if not ctx.get(Replied, step))
        self._is_private = is_private
        self._hidden: dict[Step, str] = {}
        """The ids of the replies that were kept from watchers."""
        self._failed: list[ModelExecution] = []
        self._running: dict[UUID, ModelExecution] = {}
        self._places: dict[UUID, str] = {}
        """Of the running calls, the namespace of the node that makes each."""
        self._facts: dict[UUID, ModelFacts] = {}
        self._replies: list[tuple[ModelExecution, Replied]] = []
        self.error: BaseException | None = None
        """What the last failed call raised."""
        self.last_reply: AIMessage | None = None

    def attached(self, config: RunnableConfig) -> RunnableConfig:
        return heard_by(config, _Admission(self._start), self, self._relay)

    async def retry(self, error: Exception, retries: int) -> bool:
        """Wait until a failed call may be made again. Otherwise its code gets the error."""
        return await may_retry(self._ctx, error, retries)

    def record_replies(self) -> None:
        """A reply waits until the graph has stored it, since none on record may be repeated."""
        while self._replies:
            execution, reply = self._replies.pop(0)
            if not self._is_private:
                self._ctx.said = reply.text
            execution.finish(reply)

    def reveal(self, messages: Iterable[object]) -> None:
        """Give hidden replies that are yet to be recorded the words that `messages` have left."""
        said = {m.id: m for m in messages if isinstance(m, AIMessage) and m.id}
        for index, (execution, reply) in enumerate(self._replies):
            if message := said.get(self._hidden.get(execution.step, "")):
                self._replies[index] = execution, replace(reply, content=text_of(message.content))
                if self._relay:
                    self._relay.say(message)

    def charge(self, message: BaseMessage, pricing: Pricing) -> None:
        """Record the tokens of a reply whose call has been counted, and that nobody kept."""
        execution = ModelExecution(self._ctx, next(self._free))
        reply = record_of(message, self._ctx.key, pricing=pricing)
        execution.finish(_wordless(reply, execution.step))

    def cut_short(self, place: str) -> None:
        """End the calls of a node that was cancelled, of which LangChain tells no handler."""
        for call in [call for call, own in self._places.items() if own == place]:
            self._failed.append(execution := self._leave(call))
            execution.cut_short()

    def forget_replies(self) -> None:
        """The graph may not have stored them."""
        self._replies.clear()

    @property
    def on_llm_start(self) -> Any:
        return self.gate(self._start)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        super().on_llm_end(response, run_id=run_id)
        generation = response.generations[0][0]
        message = getattr(generation, "message", AIMessage(generation.text))
        facts = self._facts.pop(run_id)
        if facts.always_finishes and not reports_ending(message):
            # The graph keeps this very message, so its answer is judged by the same ending.
            message.response_metadata["finish_reason"] = UNREPORTED
        is_hidden = self._is_private or is_unstreamed(kwargs)
        self.tell(self._end, run_id, message, is_hidden, facts)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._facts.pop(run_id, None)
        self.tell(self._fail, run_id, error)

    async def _start(self, serialized: Any, *args: Any, run_id: UUID, **kwargs: Any) -> None:
        facts = self._facts[run_id] = ModelFacts.of_call(serialized, **kwargs)
        pricing = facts.pricing(self._price, self._priced)
        await pricing.load()
        self.record_replies()
        for _, limits in self._ctx.team.bounds:
            if limits.max_cost is not None and not pricing.is_known:
                limits.require_count(Uncounted(self._ctx.path, has_tokens=True))
        failed = self._failed
        execution = failed.pop() if failed else ModelExecution(self._ctx, next(self._free))
        await execution.begin()
        self._running[run_id] = execution
        self._places[run_id] = (kwargs.get("metadata") or {}).get("langgraph_checkpoint_ns", "")

    def _leave(self, call: UUID) -> ModelExecution:
        del self._places[call]
        return self._running.pop(call)

    def _end(self, call: UUID, message: AIMessage, is_hidden: bool, facts: ModelFacts) -> None:
        if call not in self._running:
            return  # It was cut short, and went on in a thread.
        execution, self.last_reply = self._leave(call), message
        turn = execution.step if isinstance(execution.step, int) else 0
        pricing = facts.pricing(self._price, self._priced)
        reply = record_of(message, self._ctx.key, turn, facts.author, pricing)
        note_problems(self._ctx, reply.calls)
        if is_hidden:
            self._hidden[execution.step] = message.id or ""
        elif self._relay:
            self._relay.finish(message)
        self._replies.append((execution, _wordless(reply, execution.step) if is_hidden else reply))
        if self._is_private:
            self.record_replies()

    def _fail(self, call: UUID, error: BaseException) -> None:
        if call in self._running:
            self.error = error
            self._failed.append(execution := self._leave(call))
            execution.fail(error)


def _wordless(reply: Replied, step: Step) -> Replied:
    return replace(reply, step=step, content="", calls=(), extras={})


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
