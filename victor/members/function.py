"""A member that is a plain function, whose body runs as one call."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig

from victor.calls.caller import Caller
from victor.calls.execution import Effect, ToolExecution
from victor.calls.gate import Gate
from victor.calls.history import tries
from victor.calls.policy import Policy
from victor.calls.results import ToolOutput, class_of, settled
from victor.calls.traits import Args, Traits, traits_of
from victor.errors import Blocked, ConfigurationError
from victor.journal.encoding import Unstorable
from victor.journal.plain import as_data
from victor.members.context import MemberContext
from victor.members.settings import MemberSettings
from victor.members.structured import parse
from victor.members.unstorable import storable
from victor.runtime.assignment import Assignment
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.bridge import call_user
from victor.runtime.busy import BusySpan
from victor.runtime.reads import Reads


class FunctionAdapter:
    """`function(task)` is one effect. `function(task, ctx)` is run again, around its steps."""

    kind = "function"
    tool_names = None
    reads = Reads()
    input_filters = ()

    def __init__(self, member: MemberSettings) -> None:
        self._function: Callable[..., Any] = member.agent
        parameters = inspect.signature(self._function).parameters.values()
        needed = [
            p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
        ]
        if not parameters or len(needed) > 2:
            raise ConfigurationError(
                f"The function of {member.id!r} must take (task) or (task, ctx)."
            )
        self._takes_context = len(needed) == 2
        self._policy = Policy(member.id, member.policy)
        self._policy.require_tools((), self._function)

    async def prepare(self) -> None:
        pass

    async def work(self, ctx: AssignmentContext, assignment: Assignment) -> Any:
        caller, task = Caller(ctx, self._policy), asyncio.current_task()
        assert task

        async def call(config: RunnableConfig) -> Any:
            context = MemberContext(caller, assignment, task)
            given = assignment.prompt() if assignment.given else assignment.task
            try:
                extra = [context] if self._takes_context else []
                async with context:
                    value = await settled(await call_user(self._function, given, *extra))
                return usable(value, assignment, repeatable)
            except Exception as error:
                context.release_failed_steps(error)
                raise

        repeatable = self._takes_context or traits_of(self._function).idempotent
        return await run_body(caller, assignment, call, idempotent=repeatable)


def usable(value: object, assignment: Assignment, is_repeatable: bool) -> Any:
    """`value` as plain data. Raises `ValueError` unless it is of the type that is wanted."""
    # Where running it again is safe, an error is all that a refused result needs.
    data = as_data(value) if is_repeatable else storable(value)
    if assignment.output and not isinstance(data, Unstorable):
        parse(assignment.output, data)
    return data


async def run_body(
    caller: Caller,
    assignment: Assignment,
    code: Callable[[RunnableConfig], Awaitable[Any]],
    *,
    idempotent: bool,
) -> Any:
    """Do an assignment as one call of `code`, which is made afresh after each failure."""
    ctx, output = caller.ctx, assignment.output

    async def run(args: Args, config: RunnableConfig) -> ToolOutput:
        span = BusySpan(ctx.lease, is_spending=False)
        gate = Gate.around(caller, execution, span)
        return ToolOutput(await gate.enclose(code, config), is_whole=True)

    body = Effect(name=ctx.member.id, args={}, traits=Traits(idempotent), origin="body")
    for number, step in enumerate(tries("body"), 1):
        execution = ToolExecution(ctx, step, body)
        ended = await execution.run(run)
        is_lost = isinstance(ended.result, Unstorable)
        if ended.raised == class_of(Blocked()):
            ctx.give_up(step, f"it is blocked: {ended.result}", "blocked")
        elif ended.status != "ok" or is_lost:
            ctx.give_up(step, ended.result, "error")
        elif problem := await assignment.objection(ctx, number, ended.result):
            ctx.give_up(step, problem)
        else:
            break
        body = replace(body, in_doubt=is_lost or execution.was_skipped)
    return parse(output, ended.result) if output else ended.result
