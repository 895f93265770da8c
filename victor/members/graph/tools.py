"""The calls of a graph's `ToolNode`s, each performed as a model member's would be."""

import asyncio
import base64
from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeAlias

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp, GraphDrained
from langgraph.prebuilt.tool_node import ToolCallRequest

from victor.errors import StepFailed
from victor.journal.plain import as_text, plain
from victor.journal.records import CallEnded, Noted, ToolCall
from victor.members.graph.elision import Elision
from victor.members.graph.presence import Presence
from victor.members.policy import Policy
from victor.members.tool import Tool, stored_result
from victor.members.transcript import edit_notice, is_media
from victor.runtime.effects import Args, perform, tries
from victor.runtime.seat import Seat
from victor.runtime.signals import Adjourned
from victor.text import digest, shorten

Execute: TypeAlias = Callable[[ToolCallRequest, bool], Awaitable[Any]]

performing: ContextVar[Seat | None] = ContextVar("victor_graph_call", default=None)
"""The seat for which the present code runs as a tool."""

_SHOWN = 500


def note_problems(seat: Seat, calls: Iterable[ToolCall]) -> None:
    """Keep the graph from running calls that the model did not finish, after a restart too."""
    for call in calls:
        step = _problem_step(call.id, call.args)
        if call.problem or seat.get(Noted, step):
            seat.journal.append(Noted(key=seat.key, step=step, value=call.problem))


def _problem_step(id: str | None, args: Args) -> str:
    return f"problem/{digest(id, args)}"


class GraphTools:
    """The tools in a graph's `ToolNode`s. It serves every run of the member, and never changes."""

    def __init__(self, tools: Iterable[BaseTool], policy: Policy) -> None:
        self.policy = policy
        self._by_id = {id(tool): Tool(tool, policy) for tool in tools}
        self.by_name = {tool.name: tool for tool in self._by_id.values()}
        policy.require_tools(self.by_name)

    def of(self, tool: BaseTool) -> Tool:
        """Middleware may bring tools of its own."""
        return self._by_id.get(id(tool)) or Tool(tool, self.policy)


class ToolRouter:
    def __init__(self, seat: Seat, presence: Presence, tools: GraphTools, elision: Elision) -> None:
        self._elision = elision
        self._seat = seat
        self._presence = presence
        self._tools = tools
        self._raised: set[str] = set()
        self.running: dict[str, asyncio.Task[Any]] = {}
        """By step. They outlive their nodes, which LangGraph cancels when a sibling fails."""

    async def route(self, request: ToolCallRequest, execute: Execute) -> Any:
        if request.tool is None:
            return await execute(request, False)
        call, task = request.tool_call, request.runtime.config["configurable"]["checkpoint_ns"]
        problem = self._seat.get(Noted, _problem_step(call["id"], plain(call["args"])))
        if problem and problem.value:
            return _message(request, CallEnded(result=problem.value, status="error"))
        place = f"tool/{digest(task, call['id'], call['args'])}/{call['name']}"
        step = next(step for step in tries(place) if not self._is_spent(step))
        if step not in self.running:
            routed = _Call(
                self._seat, step, self._tools.of(request.tool), request, execute, self._elision
            )
            self.running[step] = asyncio.Task(self._make(step, routed))
        return await asyncio.shield(self.running[step])

    def release_failed_calls(self) -> None:
        """The graph has failed over these calls, so its next try makes them afresh."""
        for step in self._raised:
            self._seat.note(f"released/{step}")

    def _is_spent(self, step: str) -> bool:
        """A graph that makes a call again after its error has a retry policy of its own."""
        return step in self._raised or bool(self._seat.get(Noted, f"released/{step}"))

    async def _make(self, step: str, call: "_Call") -> Any:
        try:
            async with self._presence.away():
                ended = await call.perform()
        except Adjourned as adjourned:
            raise adjourned.args[0] from None
        finally:
            del self.running[step]
        if ended.status == "error" and self._seat.get(Noted, f"raised/{step}"):
            self._raised.add(step)
            raise call.error or StepFailed(ended.result)
        return call.output(ended)


class _Call:
    """The graph gets what the tool returned or raised, on replay too."""

    def __init__(
        self,
        seat: Seat,
        step: str,
        tool: Tool,
        request: ToolCallRequest,
        execute: Execute,
        elision: Elision,
    ) -> None:
        self._elision = elision
        self._seat = seat
        self._step = step
        self._tool = tool
        self._request = request
        self._execute = execute
        self._serde = seat.run.host.saver.serde
        self._value: Any = None
        self.error: Exception | None = None

    async def perform(self) -> CallEnded:
        call = self._request.tool_call
        effect = self._tool.effect(self._seat, ToolCall("", call["name"], plain(call["args"])))
        return await perform(self._seat, self._step, replace(effect, run=self._run, origin="step"))

    def output(self, ended: CallEnded) -> Any:
        if noted := self._seat.get(Noted, f"value/{self._step}"):
            kind, data = noted.value
            return self._value or self._elision.restore(
                self._serde.loads_typed((kind, base64.b64decode(data)))
            )
        return _message(self._request, ended)

    async def _run(self, args: Args, config: RunnableConfig) -> Any:
        performing.set(self._seat)
        try:
            value = await self._execute(self._keyed(args, config), self._tool.is_blocking)
        except GraphBubbleUp as bubble:
            if isinstance(bubble, GraphDrained):
                self._seat.check()
            # Only the graph can hand an answer on to a subgraph that this tool runs.
            raise Adjourned(bubble) from None
        except Exception as error:
            self.error = error
            self._seat.note(f"raised/{self._step}")
            raise
        is_message = isinstance(value, ToolMessage)
        if not is_message or value.artifact is not None:
            self._value = value
            kind, data = self._serde.dumps_typed(self._elision.shorten(value))
            self._seat.note(f"value/{self._step}", [kind, base64.b64encode(data).decode()])
        keys = self._seat.run.api_keys
        return stored_result(value, keys) if is_message else shorten(str(value), _SHOWN)

    def _keyed(self, args: Args, config: RunnableConfig) -> ToolCallRequest:
        """The graph's own request, with the approved arguments and the idempotency key."""
        request, key = self._request, config["configurable"]["idempotency_key"]
        own = request.runtime.config
        keyed: Any = {**own, "configurable": {**own["configurable"], "idempotency_key": key}}
        call: Any = {**request.tool_call, "args": args}
        return replace(request, tool_call=call, runtime=replace(request.runtime, config=keyed))


def _message(request: ToolCallRequest, ended: CallEnded) -> ToolMessage:
    return ToolMessage(
        _content(ended),
        name=request.tool_call["name"],
        tool_call_id=request.tool_call["id"],
        status="success" if ended.status == "ok" else "error",
    )


def _content(ended: CallEnded) -> Any:
    result = ended.result
    edit = edit_notice(ended)
    if is_media(result):
        return [{"type": "text", "text": edit}, *result] if edit else result
    return edit + as_text(result)
