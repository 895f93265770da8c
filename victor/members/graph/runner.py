"""Runs a graph for one assignment, from wherever its own checkpoints left it."""

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt, StateSnapshot

from victor.calls.caller import Caller
from victor.calls.history import changed
from victor.calls.policy import Policy
from victor.calls.results import messages_of
from victor.compat.graphs import graph_config, task_namespace, with_previous
from victor.errors import StoreError
from victor.journal.pages import store_errors
from victor.journal.records import Noted
from victor.journal.view import Usage
from victor.members.graph import steering
from victor.members.graph.copies import Graph, Node, guarded, middleware_in, supervised, tools_in
from victor.members.graph.elision import Elision
from victor.members.graph.hooks import BlockingCall
from victor.members.graph.memory import namespace
from victor.members.graph.models import ModelMeter
from victor.members.graph.nodes import Nodes
from victor.members.graph.pauses import Pauses
from victor.members.graph.resumes import ResumeCheck
from victor.members.graph.turns import Turns
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.retries import failure_of
from victor.runtime.signals import (
    Dismissed,
    Failure,
    Interrupted,
    MemberApprovalPause,
    Parked,
    Stop,
    Stopped,
    TimedOut,
)
from victor.text import digest


class _Carried(GraphBubbleUp):
    """One of Victor's signals, in the form for which LangGraph lets a node's siblings finish."""


class GraphRunner:
    def __init__(
        self,
        ctx: AssignmentContext,
        graph: Graph,
        meter: ModelMeter,
        policy: Policy,
        owner: str,
        elision: Elision,
        max_repeats: int,
    ) -> None:
        """`owner` is the run under whose name the checkpoints are stored."""
        self._owner = owner
        self._ctx = ctx
        middleware = middleware_in(graph)
        self._graph = supervised(graph, self._node)
        self._meter = meter
        self._due: dict[str, set[str]] = {}
        caller = Caller(ctx, policy, retry=meter.retry, checkpointed=self._due)
        caller.serde = elision.within(caller.serde)
        self._pauses = Pauses(caller, {tool.name: tool for tool in tools_in(graph)})
        self._turns = Turns(caller, max_repeats)
        self._nodes = Nodes(caller, middleware, self._turns)
        on_write = self._pauses.unstored.clear
        saver = guarded(ctx.run.node.saver, ctx.journal, on_write, self._due, ResumeCheck(caller))
        self._saver = elision.around(saver)

    async def run(self, round: int, opening: Any, sequel: Any) -> Any:
        """The graph's output for this round's input: `sequel` if it has run before."""
        ctx = self._ctx
        await ctx.begin()
        with store_errors():
            state = await self._graph.aget_state(self._config(resuming=True))
        latest = state.config["configurable"].get("checkpoint_id", "")
        try:
            if ctx.note(f"began/{self._owner}/{round}", latest) == latest:
                return await self._finish(sequel if latest else opening)
            await self._require_nodes(self._graph, state)
            return await self._finish(await self._resume(self._pauses.unanswered(state.interrupts)))
        finally:
            await self._pauses.close()

    async def _require_nodes(self, graph: Graph, state: StateSnapshot) -> None:
        """LangGraph would skip a pending node that the graph has lost, and carry on."""
        outer = state.config["configurable"]["checkpoint_ns"]
        if lost := self._due[outer] - graph.nodes.keys():
            raise changed(self._ctx, f"no longer has the node {min(lost)!r}")
        for task in state.tasks:
            if isinstance(inner := graph.nodes[task.name].bound, Pregel):
                config = self._config(resuming=True)
                config["configurable"]["checkpoint_ns"] = task_namespace(outer, task.name, task.id)
                with store_errors():
                    inner_state = await inner.aget_state(config)
                await self._require_nodes(inner, inner_state)

    async def _finish(self, input: Any) -> Any:
        while True:
            try:
                return await self._invoke(input)
            except GraphInterrupt as pause:
                if not pause.args[0]:
                    raise Failure("a graph in it has a breakpoint. Use interrupt().") from None
                input = await self._resume(pause.args[0])
            except GraphDrained:
                self._ctx.check()
                raise
            except Exception as error:
                if error is not self._meter.error:
                    raise
                raise failure_of(error)  # noqa: B904

    async def _resume(self, interrupts: Sequence[Interrupt]) -> Command[Any] | None:
        return Command(resume=await self._pauses.answers(interrupts)) if interrupts else None

    async def _invoke(self, input: Any) -> Any:
        """Returns only once every call that the graph began has ended."""
        calls = self._nodes.running
        async with self._ctx.spending(Usage()):
            try:
                return await self._stream(input)
            except asyncio.CancelledError:
                for call in calls.values():
                    call.cancel()
                self._meter.forget_replies()
                raise
            except StoreError:
                self._meter.forget_replies()
                raise
            finally:
                ends = await asyncio.gather(*calls.values(), return_exceptions=True)
                self._meter.record_replies()
                if parked := next((end for end in ends if isinstance(end, Parked)), None):
                    raise parked

    async def _stream(self, input: Any) -> Any:
        graph, node, output = self._graph, self._ctx.run.node, None
        config = self._config(resuming=input is None or isinstance(input, Command))
        events: Any = graph.astream(
            input,
            self._meter.attached(config),
            stream_mode=["values", "custom"] if node.is_watched else ["values"],
            output_keys=graph.output_channels,
            durability="sync",
        )
        try:
            async for mode, event in events:
                if mode == "values":
                    output = event
                else:
                    node.write(event)
        except _Carried as carried:
            raise carried.args[0] from None
        except BlockingCall as mistake:
            raise Failure(str(mistake)) from None
        return output

    async def _node(self, graph: Graph, node: Node, input: Any, config: RunnableConfig) -> Any:
        ctx = self._ctx
        try:
            async with ctx.spending(Usage()):
                self._meter.record_replies()
            self._stop_if_stuck(node)
            config = with_previous(graph.channels, config)
            output = await self._steered(graph, node, input, config)
            if config["metadata"]["langgraph_node"] == "model" and not self._nodes.edits_later:
                self._meter.reveal(messages_of(output))
            # The checkpoint waits for this commit, which fails if the run has been taken over.
            ctx.journal.append(Noted(key=ctx.key, step="alive"))
            return output
        except GraphInterrupt as pause:
            self._pauses.open(pause.args[0])
            raise
        except (Stop, Dismissed, TimedOut, Parked, StoreError) as signal:
            raise _Carried(signal) from None
        except MemberApprovalPause:
            raise Failure(
                "a graph's node cannot raise MemberApprovalPause. Use interrupt()."
            ) from None

    async def _steered(self, graph: Graph, node: Node, input: Any, config: RunnableConfig) -> Any:
        """Run a node with the messages that are due. Only a model node is cut short."""
        ctx, name = self._ctx, config["metadata"]["langgraph_node"]
        if not steering.may_hear(graph, name, node, input):
            return await self._nodes.run(node, input, config)
        place = config["metadata"]["langgraph_checkpoint_ns"]
        step, is_model = f"node/{digest(place)}", steering.calls_model(name, node)
        while True:
            told = steering.as_messages(ctx, step, await ctx.mail.take(step))
            heard = steering.input_with(input, told) if told else input
            try:
                async with ctx.mail.interruptible() if is_model else nullcontext():
                    output = await self._nodes.run(node, heard, config)
                return steering.output_with(graph, heard, output, told) if told else output
            except Interrupted:
                self._meter.cut_short(place)
            except Stopped:
                self._meter.cut_short(place)
                raise

    def _stop_if_stuck(self, node: Node) -> None:
        """A turn's calls all end first. No retry policy or error handler may catch the stop."""
        try:
            if not isinstance(node, ToolNode):
                self._turns.stop_if_stuck()
        except Failure as failure:
            raise _Carried(failure) from None

    def _config(self, *, resuming: bool) -> RunnableConfig:
        ctx, graph = self._ctx, self._graph
        config = graph_config(
            ctx.config,
            self._saver,
            resuming=resuming,
            store=graph.store,
            thread_id=ctx.run.node.thread,
            checkpoint_ns=namespace(self._owner, ctx.key),
        )
        if "recursion_limit" in (graph.config or {}):
            config.pop("recursion_limit", None)
        return config
