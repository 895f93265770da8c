"""Runs one node of a graph member, with its tool calls gated and its own effects marked."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode

from victor.calls.caller import Caller
from victor.calls.execution import Effect, ToolExecution
from victor.calls.gate import Gate
from victor.calls.history import tries
from victor.calls.inner import InnerCall
from victor.calls.reach import reached
from victor.calls.results import part_for
from victor.calls.screening import ResultScreen, may_redact, pii_filters
from victor.calls.traits import traits_of
from victor.compat import graphs
from victor.compat.interception import ToolRequest
from victor.errors import StoreError
from victor.journal.records import CallEnded, CallStatus, Noted
from victor.journal.view import Usage
from victor.members.graph.copies import Node
from victor.members.graph.turns import Turns
from victor.members.repeats import POLLING_SECONDS
from victor.members.tokens import unstreamed
from victor.runtime.bridge import call_user, in_thread
from victor.runtime.busy import BusySpan
from victor.runtime.signals import Dismissed, Parked, Stop, TimedOut
from victor.text import digest


class Nodes:
    def __init__(self, caller: Caller, middleware: Sequence[Any], turns: Turns) -> None:
        """`middleware` is that of all the agents in the graph."""
        self.edits_later = may_redact(middleware, "after_model", "after_agent")
        """Whether a reply may yet be redacted after an agent's model node has returned it."""
        self._holds_replies = self.edits_later or may_redact(middleware, "wrap_model_call")
        self._turns = turns
        self.caller = caller
        self.span = BusySpan(caller.ctx.lease)
        self.running: dict[str, asyncio.Task[CallEnded]] = {}
        """Tool calls by step. They outlive their nodes, which LangGraph cancels if one fails."""

    async def run(self, node: Node, input: Any, config: RunnableConfig) -> Any:
        ctx, name = self.caller.ctx, config["metadata"]["langgraph_node"]
        step = f"node/{digest(config['configurable']['checkpoint_ns'])}"
        is_stock, traits = isinstance(node, ToolNode) or graphs.is_stock(node), traits_of(node)
        # A team keeps its own journal, in which it finds what it has done.
        if is_stock or traits.idempotent or hasattr(node, "formation"):
            return await self._invoke(node, input, config, step)
        self._require_budget(node)
        execution = ToolExecution(
            ctx, step, Effect(name=name, args={}, traits=traits, origin="node")
        )
        async with self.span.away():
            if await execution.begin():
                return None
        # Its end is not recorded: only the checkpoint keeps a node from running again.
        try:
            return await self._invoke(node, input, config, step, execution)
        except (asyncio.CancelledError, TimedOut, Stop, Dismissed, Parked, StoreError):
            # Its own code did not choose to end here, so it may be past an effect.
            raise
        except BaseException:
            execution.suspend()
            raise

    def _require_budget(self, node: Node) -> None:
        """A node that refers to a model is stopped before it begins, so that nobody is asked."""
        try:
            self.caller.ctx.team.admit(Usage(model_calls=1))
        except Stop:
            if any(True for _ in reached([node], BaseChatModel)):
                raise

    async def _invoke(
        self,
        node: Node,
        input: Any,
        config: RunnableConfig,
        step: str,
        own: ToolExecution | None = None,
    ) -> Any:
        """`own` is the node as a call, if it may have effects."""
        is_tools, middleware = isinstance(node, ToolNode), graphs.middleware_of(node)
        holds_results = is_tools and may_redact(middleware, "wrap_tool_call")
        is_model = config["metadata"]["langgraph_node"] == "model"
        # The model calls in a hook's node are its own, and a hook may yet redact the other ones.
        if holds_results or (self._holds_replies if is_model else middleware and not is_tools):
            config = unstreamed(config)
        node = graphs.with_async_middleware(node, in_thread) if isinstance(node, ToolNode) else node
        invoke = node.invoke if graphs.only_blocks(node) else node.ainvoke
        gate = _NodeGate(self, step, own, is_tools)
        if is_tools and middleware:
            ctx, serde = self.caller.ctx, self.caller.serde
            gate.screen = ResultScreen(ctx, serde, pii_filters(middleware), holds=holds_results)
        began = time.monotonic()
        async with self.caller.ctx.lease.deadline(outer=True):
            output = await gate.enclose(
                lambda inner: gate.screened(call_user(invoke, input, inner)), config
            )
        if not isinstance(node, ToolNode):
            return output
        has_waited = time.monotonic() - began >= POLLING_SECONDS
        messages = graphs.messages_before(node, input, config)
        return self._turns.judged(messages, output, gate.statuses, has_waited=has_waited)


class _NodeGate(Gate):
    def __init__(self, nodes: Nodes, step: str, own: ToolExecution | None, is_tools: bool) -> None:
        attempt, enclosing = (own.attempt, own.enclosing) if own else (0, ())
        super().__init__(nodes.caller, step, attempt, nodes.span, enclosing=enclosing)
        self.running = nodes.running
        self._is_tools = is_tools
        self.screen: ResultScreen | None = None
        self._calls: dict[str, InnerCall] = {}

    @property
    def statuses(self) -> dict[str | None, CallStatus]:
        """By id, how the last try of each of a model's calls has ended."""
        ends = ((call, self.ctx.get(CallEnded, step)) for step, call in self._calls.items())
        return {call.request.id: ended.status for call, ended in ends if ended}

    async def screened(self, work: Awaitable[Any]) -> Any:
        """Record each result that is held as the node's middleware has left it."""
        if not (screen := self.screen):
            return await work
        try:
            output = await work
            for step, ended in [*screen.held.items()]:
                call = self._calls[step]
                if part := part_for(output, call.request.id):
                    final = call.output(part).redacted(self.caller.secrets).bounded()
                    screen.settle(final.record(ended.key, step, ended.edited))
            return output
        except GraphInterrupt:
            # A hook asks about a result, and will need it again when it has the answer.
            for ended in [*screen.held.values()]:
                screen.settle(ended)
            raise
        finally:
            screen.close()

    def screen_for(self, call: InnerCall) -> ResultScreen | None:
        is_wrapped = self.screen and call.request.id is not None
        return self.screen if is_wrapped else super().screen_for(call)

    async def close(self, is_cancelled: bool) -> None:
        """The graph's driver waits for the calls."""

    def unrecorded(self, request: ToolRequest, *, blocking: bool) -> Any:
        raise self.refusal(request.tool.name)

    def claim(self, call: InnerCall) -> tuple[str, bool]:
        """The calls of a `ToolNode` are in the graph's checkpoint, so their ids are stable."""
        id, name = call.request.id, call.tool.name
        if not self._is_tools or id is None:
            return super().claim(call)
        task = call.request.config["configurable"]["checkpoint_ns"]
        # A graph that makes a call again after its error has a retry policy of its own.
        steps = tries(f"tool/{digest(task, id, call.written)}/{name}")
        fresh = (step for step in steps if not self.ctx.get(Noted, f"released/{step}"))
        step = next(step for step in fresh if step not in self.unsettled)
        self._calls[step] = call
        if self.screen:
            self.screen.withhold(self.unsettled)
        return step, False
