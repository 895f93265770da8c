"""Runs one node of a graph member, with its tool calls gated and its own effects marked."""

import asyncio
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.prebuilt import ToolNode

from victor.calls.caller import Caller
from victor.calls.execution import Effect, ToolExecution
from victor.calls.gate import Gate
from victor.calls.history import tries
from victor.calls.inner import InnerCall
from victor.calls.traits import traits_of
from victor.compat import graphs
from victor.compat.interception import ToolRequest
from victor.errors import StoreError
from victor.journal.records import CallEnded, Noted
from victor.members.graph.copies import Node
from victor.members.graph.pauses import Pauses, changed
from victor.runtime.bridge import call_user, in_thread
from victor.runtime.presence import Presence
from victor.runtime.signals import Overdue, Parked
from victor.text import digest


class Nodes:
    def __init__(self, caller: Caller, pauses: Pauses) -> None:
        self.caller = caller
        self.pauses = pauses
        self.presence = Presence(caller.seat.shift)
        self.running: dict[str, asyncio.Task[CallEnded]] = {}
        """Tool calls by step. They outlive their nodes, which LangGraph cancels if one fails."""

    async def run(self, node: Node, input: Any, config: RunnableConfig) -> Any:
        seat, name = self.caller.seat, config["metadata"]["langgraph_node"]
        step = f"node/{digest(config['configurable']['checkpoint_ns'])}"
        is_stock, traits = isinstance(node, ToolNode) or graphs.is_stock(node), traits_of(node)
        # A team keeps its own journal, in which it finds what it has done.
        if is_stock or traits.idempotent or hasattr(node, "formation"):
            output = await self._invoke(node, input, config, step, 0)
            if is_stock and graphs.has_unused_answer(config):
                raise changed(seat, f"no longer asks in its node {name!r}")
            return output
        execution = ToolExecution(
            seat, step, Effect(name=name, args={}, traits=traits, origin="node")
        )
        async with self.presence.away():
            if await execution.begin():
                return None
        # Its end is not recorded: only the checkpoint keeps a node from running again.
        try:
            return await self._invoke(node, input, config, step, execution.attempt)
        except (asyncio.CancelledError, Overdue, Parked, StoreError):
            raise
        except BaseException:
            execution.suspend()
            raise

    async def _invoke(
        self, node: Node, input: Any, config: RunnableConfig, step: str, attempt: int
    ) -> Any:
        is_tools = isinstance(node, ToolNode)
        node = graphs.with_async_middleware(node, in_thread) if isinstance(node, ToolNode) else node
        invoke = node.invoke if graphs.only_blocks(node) else node.ainvoke
        gate = _NodeGate(self, step, attempt, is_tools)
        async with self.caller.seat.shift.deadline(outer=True):
            return await gate.enclose(lambda own: call_user(invoke, input, own), config)


class _NodeGate(Gate):
    def __init__(self, nodes: Nodes, step: str, attempt: int, is_tools: bool) -> None:
        super().__init__(nodes.caller, step, attempt, nodes.presence)
        self.running = nodes.running
        self._pauses = nodes.pauses
        self._is_tools = is_tools

    async def close(self, is_cancelled: bool) -> None:
        """The graph's driver waits for the calls."""

    def unrecorded(self, request: ToolRequest, *, blocking: bool) -> Any:
        raise self.refusal(request.tool.name)

    def claim(self, call: InnerCall) -> tuple[str, bool]:
        """The calls of a `ToolNode` are in the graph's checkpoint, so their ids are stable."""
        id, name = call.request.id, call.tool.name
        if not self._is_tools or id is None:
            return super().claim(call)
        if self._pauses.overruled.get(id) == call.written:
            raise changed(self.seat, f"no longer asks before it calls {name}")
        task = call.request.config["configurable"]["checkpoint_ns"]
        # A graph that makes a call again after its error has a retry policy of its own.
        steps = tries(f"tool/{digest(task, id, call.written)}/{name}")
        fresh = (step for step in steps if not self.seat.get(Noted, f"released/{step}"))
        return next(step for step in fresh if step not in self.unsettled), False
