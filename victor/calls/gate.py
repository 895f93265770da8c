"""Sends every LangChain tool that a member's code calls through the pipeline, at any depth."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp, GraphDrained, GraphInterrupt

from victor.calls.caller import Caller
from victor.calls.execution import ToolExecution
from victor.calls.history import CallLog, changed, release
from victor.calls.inner import InnerCall
from victor.calls.replies import ModelCalls
from victor.calls.results import ToolOutput
from victor.calls.screening import ResultScreen
from victor.calls.tool import outer_policies
from victor.calls.traits import Args
from victor.compat import interception
from victor.compat.interception import ToolRequest, interceptor
from victor.errors import Rejected, TeamChangedError
from victor.journal.records import CallEnded, CallStarted
from victor.runtime.bridge import in_thread, is_held_up, on_loop, serving
from victor.runtime.busy import BusySpan
from victor.runtime.signals import Suspended
from victor.text import digest

Invoke: TypeAlias = Callable[[Callable[[bool], Any]], Awaitable[Any]]
"""Makes a call where its caller would have: in that thread, or on that loop."""


class Gate:
    """Stands around one attempt of some code: a tool, a function member, a step or a node."""

    def __init__(
        self,
        caller: Caller,
        step: str,
        attempt: int,
        span: BusySpan | None = None,
        *,
        enclosing: Sequence[str] = (),
    ) -> None:
        """`enclosing` is `Effect.enclosing` for the calls that the code makes."""
        self.caller = caller
        self.ctx = caller.ctx
        self.running: dict[str, asyncio.Task[CallEnded]] = {}
        self.unsettled: list[str] = []
        """The calls to make afresh if the code fails: those that raised, and idempotent ones."""
        self.owed: dict[str, TeamChangedError] = {}
        """What the code has yet to take up, with the error for returning without it."""
        self._step = step
        self._attempt = attempt
        self._enclosing = enclosing
        self._span = span or BusySpan(caller.ctx.lease)
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._process = os.getpid()
        self._signal: BaseException | None = None
        self._has_returned = False
        self._error: BaseException | None = None

    @staticmethod
    def around(caller: Caller, call: ToolExecution, span: BusySpan | None = None) -> "Gate":
        """The gate for the present attempt of `call`."""
        return Gate(caller, call.step, call.attempt, span, enclosing=call.enclosing)

    @cached_property
    def models(self) -> ModelCalls:
        return ModelCalls(self.caller, self._step, self._loop)

    @property
    def is_open(self) -> bool:
        return not (self._has_returned or self._error) and self._process == os.getpid()

    def covers(self, tool: BaseTool, *, in_thread: bool) -> bool:
        """A thread that outlives the code, or a forked process, is only kept from gated tools."""
        is_apart = self._process != os.getpid() or (in_thread and not self.is_open)
        return not (is_apart and self.caller.tool(tool).is_always_allowed)

    async def enclose(
        self, code: Callable[[RunnableConfig], Awaitable[Any]], config: RunnableConfig
    ) -> Any:
        """Await `code(config)`, and raise any signal of a call that it has swallowed."""
        interception.install()
        try:
            with self._in_force(config):
                result = await code(config)
            for unmet in self.owed.values():
                self.abort(unmet)
            self._has_returned = True
            return result
        except BaseException as error:
            self._error = error
            raise
        finally:
            is_cancelled = isinstance(self._error, asyncio.CancelledError)
            await self.close(is_cancelled)
            if self._signal and not is_cancelled:
                raise self._signal
            self._release_if_failed()

    def abort(self, error: TeamChangedError) -> TeamChangedError:
        """Run no further call, and raise `error` past all the code around, without a result."""
        self._signal = self._signal or error
        self.caller.changed = error
        return error

    async def close(self, is_cancelled: bool) -> None:
        """Leave no call of the code running."""
        if calls := [*self.running.values()]:
            for call in calls if is_cancelled else ():
                call.cancel()
            await asyncio.gather(*calls, return_exceptions=True)

    def call_tool(self, request: ToolRequest) -> Any:
        if not self.is_open or is_held_up(self._loop, self._thread):
            return self.unrecorded(request, blocking=True)
        return serving(
            lambda here: self._call(request, lambda proceed: here(partial(proceed, True))),
            self._loop,
        )

    async def acall_tool(self, request: ToolRequest) -> Any:
        loop = asyncio.get_running_loop()

        async def invoke(proceed: Callable[[bool], Any]) -> Any:
            if self.caller.tool(request.tool).is_blocking:
                return await in_thread(proceed, True)
            return await on_loop(proceed(False), loop)

        is_stuck = loop is not self._loop and is_held_up(self._loop, self._thread)
        if not self.is_open or is_stuck:
            return await self.unrecorded(request, blocking=False)
        return await on_loop(self._call(request, invoke), self._loop)

    def unrecorded(self, request: ToolRequest, *, blocking: bool) -> Any:
        """A call that cannot wait for the journal or a person counts as part of its caller.

        It runs only if its rule is a plain "allow".
        """
        tool = self.caller.tool(request.tool)
        if self._error or not tool.is_always_allowed:
            raise self.refusal(tool.name)
        cleared = tool.cleared(None, for_message=request.id is not None)
        return request.proceed(cleared, request.input, request.config, blocking)

    def refusal(self, name: str) -> Rejected:
        reason = "async code called it with invoke(), which cannot wait. Await ainvoke()."
        if self._process != os.getpid():
            reason = "it was called in a forked process. Call it in the member's own."
        elif not self.is_open:
            reason = (
                f"the code of {self.ctx.path!r} that started its thread or task has ended. Wait "
                "for the call there, or start a worker that others share outside any member."
            )
        return Rejected(f"{name} did not run, since it could not be gated: {reason}")

    def screen_for(self, call: InnerCall) -> ResultScreen | None:
        """`PIIMiddleware` tags a tool whose result it is going to redact."""
        if call.request.id is None or TAG_NOSTREAM not in (call.request.tool.tags or ()):
            return None
        return ResultScreen(self.ctx, self.caller.serde, self.caller.filters)

    def claim(self, call: InnerCall) -> tuple[str, bool]:
        """The step of `call`, and whether it may repeat an effect."""
        tool, config = call.tool, call.request.config
        site = digest(self.caller.site(config), tool.name)
        step, repeats = self._log.claim(site, call.args, call.request.id, tool.traits.idempotent)
        if tool.traits.idempotent:
            self.unsettled.append(step)
            return step, False
        # Format 1 has such a call at this step, without a result that could be given back.
        old = digest(config.get("metadata", {}).get("langgraph_checkpoint_ns"), tool.name)
        return step, repeats or bool(self.ctx.get(CallStarted, f"direct/{old}/1"))

    @cached_property
    def _log(self) -> CallLog:
        return CallLog(self.ctx, self._step, self._attempt)

    @contextmanager
    def _in_force(self, config: RunnableConfig) -> Iterator[None]:
        policies = (*outer_policies.get(), (self.ctx.run, self.caller.policy))
        tokens: list[Any] = [
            interceptor.set(self),
            outer_policies.set(policies),
            var_child_runnable_config.set(config),
        ]
        try:
            yield
        finally:
            for token in tokens:
                token.var.reset(token)

    async def _call(self, request: ToolRequest, invoke: Invoke) -> Any:
        if self._signal:
            # The code is being left, to go on later. Its `finally` must not act yet.
            raise self._signal
        call = InnerCall(self.caller, request)
        if call.is_overruled:
            raise self.abort(changed(self.ctx, f"no longer asks before it calls {call.tool.name}"))
        if problem := call.problem:
            return call.returned(CallEnded(result=problem, status="error"))
        self.models.store()
        step, repeats = self.claim(call)
        if step not in self.running:
            effect = call.effect(in_doubt=repeats, enclosing=self._enclosing)
            execution = ToolExecution(self.ctx, step, effect)
            if screen := self.screen_for(call):
                execution.record = screen.take
                if held := screen.held.get(step):
                    return call.returned(held)
            self.running[step] = asyncio.Task(self._execute(execution, call, invoke))
        # The call goes on if the code gives up on it, so that its result is recorded.
        return call.returned(await asyncio.shield(self.running[step]))

    async def _execute(
        self, execution: ToolExecution, call: InnerCall, invoke: Invoke
    ) -> CallEnded:
        interceptor.set(None)
        in_graph = self.caller.checkpointed is not None
        run = partial(self._run, execution, call, invoke, in_graph)
        try:
            async with self._span.away():
                ended = await execution.run(run, call.config, in_graph=in_graph)
        except Suspended as suspended:
            if isinstance(suspended.args[0], TeamChangedError):
                self.abort(suspended.args[0])
            raise suspended.args[0] from None
        except BaseException as error:
            if not isinstance(error, Exception | asyncio.CancelledError):
                self._signal = self._signal or error
            raise
        finally:
            del self.running[execution.step]
        if call.raises(ended):
            self.unsettled.append(execution.step)
            self._release_if_failed()
        return ended

    async def _run(
        self,
        execution: ToolExecution,
        call: InnerCall,
        invoke: Invoke,
        in_graph: bool,
        args: Args,
        config: RunnableConfig,
    ) -> ToolOutput:
        gate = Gate.around(self.caller, execution)
        try:
            value = await gate.enclose(
                lambda own: invoke(call.bound(args, own, self._loop)), config
            )
        except GraphBubbleUp as bubble:
            if isinstance(bubble, GraphInterrupt) and not in_graph:
                raise
            if isinstance(bubble, GraphDrained):
                self.ctx.check()
            # Only the graph can hand an answer on to a subgraph that this tool runs.
            raise Suspended(bubble) from None
        except Exception as error:
            if error is gate._signal:
                raise Suspended(error) from None
            call.error = error
            raise
        return call.output(value)

    def _release_if_failed(self) -> None:
        if isinstance(self._error, Exception) and not isinstance(self._error, GraphBubbleUp):
            self.models.forget()
            for step in self.unsettled:
                if self.ctx.get(CallEnded, step):
                    release(self.ctx, step)
