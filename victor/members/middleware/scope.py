"""What hooks run inside of: the member's gate, its slot, and a meter for their own model calls."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from langchain.agents.middleware import ToolCallRequest
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolRuntime

from victor.calls.caller import Caller
from victor.calls.gate import Gate
from victor.calls.traits import Args
from victor.compat.graphs import interruptible
from victor.compat.interception import interceptor
from victor.journal.view import Usage
from victor.members.graph.hooks import BlockingCall
from victor.members.graph.models import ModelMeter
from victor.members.middleware.stack import Hook, call_hook
from victor.members.middleware.state import AgentState, Draft
from victor.members.model_caller import ModelConfig
from victor.members.tokens import unstreamed
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.busy import BusySpan
from victor.runtime.retries import failure_of
from victor.runtime.signals import Failure

T = TypeVar("T")

_span: ContextVar[BusySpan] = ContextVar("victor_hook_presence")
current_scope: ContextVar["HookScope"] = ContextVar("victor_hook_scope")


class HookScope:
    """Serves one assignment."""

    def __init__(self, ctx: AssignmentContext, state: AgentState, member: ModelConfig) -> None:
        self.ctx = ctx
        self.state = state
        self.last_reply: list[Any] = []
        """The message whose calls are running, which joins the state with their results."""
        self.meter = ModelMeter(ctx, member.price, member.chat.facts, is_private=True)
        self.config = unstreamed(self.meter.attached(ctx.config))
        self.caller = Caller(
            ctx, member.toolbox.policy, member.chat.secrets, retry=self.meter.retry
        )
        self.runtime = ctx.run.node.runtime.override(stream_writer=ctx.run.node.write)

    async def run(self, step: str, code: Callable[[RunnableConfig], Awaitable[T]]) -> T:
        """Await `code`, whose tool calls are gated and whose model calls are counted."""
        ctx, meter = self.ctx, self.meter
        gate = Gate(self.caller, step, 1, span := BusySpan(ctx.lease))
        token = _span.set(span)
        try:
            async with ctx.spending(Usage()), ctx.lease.deadline(outer=True):
                result: T = await gate.enclose(code, interruptible(self.config, ()))
                return result
        except GraphInterrupt:
            raise Failure(
                "its middleware called interrupt(). Ask through the member's `policy`."
            ) from None
        except BlockingCall as mistake:
            raise Failure(str(mistake)) from None
        except Exception as error:
            if error is not meter.error:
                raise
            raise failure_of(error, self.caller.secrets)  # noqa: B904
        finally:
            _span.reset(token)

    @asynccontextmanager
    async def outside(self) -> AsyncIterator[None]:
        """Around the call that hooks wrap, which has its own gate, slot and count."""
        gate, config = interceptor.set(None), var_child_runnable_config.set(self.ctx.config)
        try:
            async with _span.get().away():
                yield
        finally:
            interceptor.reset(gate)
            var_child_runnable_config.reset(config)

    async def call_hooks(self, hooks: Sequence[Hook], draft: Draft, config: RunnableConfig) -> str:
        """Apply each hook to `draft` until one jumps, and give the place to which it does."""
        runtime = self.runtime
        offered = {"config": config, "store": runtime.store, "writer": runtime.stream_writer}
        for hook in hooks:
            if jump := draft.update(await call_hook(hook, draft.state, runtime, **offered)):
                return jump
        return ""

    def tool_state(self) -> dict[str, Any]:
        draft = self.state.draft()
        return {**draft.values, "messages": [*draft.messages, *self.last_reply]}

    def tool_request(
        self, name: str, args: Args, id: str = "", tool: BaseTool | None = None
    ) -> ToolCallRequest:
        state, runtime = self.tool_state(), self.runtime
        own: Any = ToolRuntime(
            state=state,
            context=runtime.context,
            config=self.config,
            stream_writer=runtime.stream_writer,
            tool_call_id=id,
            store=runtime.store,
            execution_info=runtime.execution_info,
            server_info=runtime.server_info,
        )
        return ToolCallRequest(
            {"name": name, "args": args, "id": id, "type": "tool_call"}, tool, state, own
        )
