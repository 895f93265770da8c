"""A member's tool calls inside `wrap_tool_call` hooks. The gate is innermost."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command
from msgspec import structs

from victor.calls.execution import ToolExecution
from victor.calls.history import tries
from victor.calls.results import error_of, is_media, output_of, redacted, shown, unpack
from victor.calls.screening import WITHHELD, ResultScreen
from victor.calls.tool import Tool
from victor.calls.traits import as_tool
from victor.calls.updates import with_updates
from victor.errors import TeamChangedError
from victor.journal.plain import as_text, plain
from victor.journal.records import CallEnded, CallStarted, Noted, ToolCall
from victor.members.middleware.scope import HookScope
from victor.members.middleware.stack import MiddlewareStack, chained
from victor.members.steps import HOOKS
from victor.members.toolbox import Toolbox, ToolSession
from victor.runtime.assignment_context import AssignmentContext


class WrappedTools(ToolSession):
    scope: HookScope

    def __init__(
        self, ctx: AssignmentContext, box: Toolbox, secrets: Sequence[str], stack: MiddlewareStack
    ) -> None:
        super().__init__(ctx, box, secrets)
        self.stack = stack

    @property
    def offered(self) -> list[Any]:
        """As hooks expect them: the member's own as tools, and the rest as dicts.

        The tools come last, since caching middleware marks the last one only if it is no dict.
        """
        own = [tool.source for tool in self._tools.values()]
        return [*self.specs[len(own) :], *own]

    def spec_of(self, tool: Any) -> Any:
        own = self._tools.get(getattr(tool, "name", ""))
        return own.spec if own and own.source is tool else tool

    def tool_for(self, source: Any) -> Tool:
        own = self._tools.get(source.name)
        return own if own and own.source is source else Tool(as_tool(source), self._box.policy)

    def state_for(self, tool: Tool) -> Any:
        """The member's own tools go on seeing the graph's state, as they do without middleware."""
        return super().state_for(tool) if self._is_own(tool) else self.scope.tool_state()

    def config_for(self, tool: Tool) -> RunnableConfig:
        """The model calls in a middleware's tool, such as a sub-agent's, count as its hooks' do."""
        return super().config_for(tool) if self._is_own(tool) else self.scope.config

    def _is_own(self, tool: Tool) -> bool:
        return tool.name in self._tools and tool.name not in self._box.from_middleware

    async def _result(self, step: str, call: ToolCall) -> CallEnded:
        ctx = self._ctx
        ended = ctx.get(CallEnded, step)
        if ended and ctx.get(Noted, f"{HOOKS}{step}"):
            return ended
        if call.problem or call.name in self._specs or not self.stack.wrap_tool_call:
            return await super()._result(step, call)
        await self.open()
        own = self._tools.get(call.name)
        return await _WrappedCall(self, step, call).result(own.source if own else None)


def answer_for(ctx: AssignmentContext, step: str, ended: CallEnded) -> None:
    """Record the result that hooks gave a call, so that neither they nor the tool run for it."""
    ctx.journal.append(ended)
    ctx.note(f"{HOOKS}{step}")


class _ToolChanged(BaseException):
    """Not an `Exception`, which a hook would turn into a result for the model."""


class _WrappedCall:
    """One call in a reply. Each time that the hooks call their handler is a gated try of it."""

    def __init__(self, tools: WrappedTools, step: str, call: ToolCall) -> None:
        self._tools = tools
        self._scope = scope = tools.scope
        self._ctx = scope.ctx
        self._step = step
        self._call = call
        self._steps = tries(step)
        self._screen = ResultScreen(
            scope.ctx, scope.caller.serde, tools.stack.filters, holds=tools.stack.holds_results
        )
        self._last: CallEnded | None = None
        self._raised: Exception | None = None
        self._in_doubt = False

    async def result(self, tool: Any) -> CallEnded:
        scope, call = self._scope, self._call
        request = scope.tool_request(call.name, plain(call.args), call.id, tool)
        wrapped = chained(self._tools.stack.wrap_tool_call, self._handle)

        async def run(config: Any) -> CallEnded:
            try:
                return self._settle(self._ending(await wrapped(request)))
            except Exception as error:
                if error is not self._raised or not self._last:
                    raise
                # As without middleware, the model reads the error of its tool.
                return self._settle(self._last)

        try:
            return await scope.run(f"{HOOKS}{self._step}", run)
        except _ToolChanged as lost:
            raise TeamChangedError(
                f"Run {self._ctx.journal.run} cannot go on: {self._ctx.path!r} no longer has the "
                f"tool {lost}, at which it had stopped. Undo the change to resume the run."
            ) from None
        finally:
            self._screen.close()

    async def _handle(self, request: ToolCallRequest) -> Any:
        self._require_same_tool(step := next(self._steps), request.tool)
        if request.tool is None:
            text = self._tools.problem_with(ToolCall("", request.tool_call["name"]))
            return self._message(CallEnded(result=text, status="error"))
        self._screen.withhold(self._screen.held)
        tool = self._tools.tool_for(request.tool)
        call = self._decided(step, tool, request.tool_call["args"])
        is_replayed = bool(self._ctx.get(CallEnded, step))
        in_reply = step == self._step and call == self._call
        execution = self._tools.execution(step, call, tool, in_reply=in_reply)
        execution.record = self._screen.take
        execution.effect.in_doubt = self._in_doubt and not self._ctx.get(CallStarted, step)
        async with self._scope.outside():
            self._last = ended = await self._tools.run(execution, call, tool)
        self._in_doubt |= _may_mislead(execution, ended, is_replayed)
        if ended.raised:
            self._raised = execution.error or error_of(ended)
            raise self._raised
        return self._message(ended)

    def _require_same_tool(self, step: str, tool: Any) -> None:
        noted = self._ctx.get(Noted, f"{HOOKS}{step}/call")
        name = noted.value[0] if noted and noted.value else self._call.name
        if noted and name != getattr(tool, "name", None):
            raise _ToolChanged(name)

    def _decided(self, step: str, tool: Tool, args: Any) -> ToolCall:
        """A try keeps the arguments that the hooks first gave it, for which a person was asked."""
        call, place = self._call, f"{HOOKS}{step}/call"
        made: list[Any] = [tool.name, redacted(shown(args), self._scope.caller.secrets)]
        if noted := self._ctx.get(Noted, place):
            made = noted.value or [call.name, call.args]
        else:
            self._ctx.note(place, None if made == [call.name, call.args] else made)
        return ToolCall(call.id, made[0], made[1])

    def _message(self, ended: CallEnded) -> Any:
        message = ToolMessage(
            plain(ended.result) if is_media(ended.result) else as_text(ended.result),
            tool_call_id=self._call.id,
            name=self._call.name,
            status="success" if ended.status == "ok" else "error",
            artifact=plain(ended.artifact),
        )
        if not ended.updates:
            return message
        updates = dict(unpack(self._scope.caller.serde, ended.updates))
        return Command(update={**updates, "messages": [message]})

    def _ending(self, returned: Any) -> CallEnded:
        caller, last = self._scope.caller, self._last
        output = with_updates(output_of(returned, self._call.id), returned, caller)
        if last and last.status == "rejected" and output.status == "error":
            output = replace(output, status="rejected")
        step, edited = (str(last.step), last.edited) if last else (self._step, None)
        return output.redacted(caller.secrets).bounded().record(self._ctx.key, step, edited)

    def _settle(self, ended: CallEnded) -> CallEnded:
        """The outcome stands at the step of the last try, and at the call's own."""
        for step in dict.fromkeys([str(ended.step), self._step]):
            ended = structs.replace(ended, step=step)
            if self._ctx.get(CallEnded, step) != ended:
                ended = self._screen.settle(ended)
        self._ctx.note(f"{HOOKS}{self._step}")
        return ended


def _may_mislead(execution: ToolExecution, ended: CallEnded, is_replayed: bool) -> bool:
    """Whether a hook may try again only because a result was lost, though the call took effect."""
    is_lost = is_replayed and ended.status == "ok" and ended.result == WITHHELD
    was_interrupted = execution.ctx.get(CallStarted, execution.step) and execution.was_skipped
    return bool(is_lost or was_interrupted)
