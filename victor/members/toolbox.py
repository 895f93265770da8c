"""The tools of a model member, and how each call in a reply gets its one result."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from victor.calls.caller import Caller
from victor.calls.execution import ToolExecution, mark_free
from victor.calls.gate import Gate
from victor.calls.policy import Policy
from victor.calls.results import ToolOutput, output_of
from victor.calls.tool import Tool
from victor.calls.traits import Args, Toolset, as_tool
from victor.calls.updates import with_updates
from victor.errors import ConfigurationError
from victor.journal.records import CallEnded, CallStarted, ToolCall
from victor.members.structured import arguments_of, name_of, parse, plain_schema_of
from victor.members.tool_usage import ToolUsage
from victor.providers.models import ModelFacts
from victor.runtime.assignment import Refusal, TeamTool
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.bridge import call_user
from victor.runtime.limits import Price
from victor.runtime.reads import Reads
from victor.text import nearest, shorten

_SHOWN = 500


class OfferedTool(Tool):
    def __init__(self, tool: BaseTool, policy: Policy) -> None:
        super().__init__(tool, policy)
        spec = convert_to_openai_tool(tool)
        self.spec: Any = tool if tool.extras else spec
        """What a model is bound to. Only the tool itself carries a provider's own options."""
        state, has_runtime = self.injections.state.values(), bool(self.injections.runtime)
        self.reads = Reads(
            keys=frozenset(filter(None, state)),
            whole_state=has_runtime or None in state,
            context=has_runtime,
        )


class Toolbox:
    """A member's own tools. It serves every run of the member, and never changes."""

    def __init__(
        self,
        member: str,
        tools: Iterable[Any],
        policy: Policy,
        from_middleware: Sequence[BaseTool] = (),
    ) -> None:
        self.member = member
        self.policy = policy
        self.toolsets: list[Toolset] = []
        self.hosted: list[Mapping[str, Any]] = []
        """Tools that the provider itself runs, in its own format."""
        self.tools: dict[str, OfferedTool] = {}
        self.from_middleware = {tool.name for tool in from_middleware}
        for tool in (*from_middleware, *tools):
            if isinstance(tool, Toolset):
                self.toolsets.append(tool)
            elif isinstance(tool, Mapping):
                self.hosted.append(tool)
            else:
                self.add_to(self.tools, tool)
        if not self.toolsets:
            self.require_rules_fit(self.tools)

    def require_rules_fit(self, tools: Mapping[str, Tool]) -> None:
        self.policy.require_tools(tools, *(tool.source for tool in tools.values()))

    def add_to(self, tools: dict[str, OfferedTool], source: object) -> None:
        tool = OfferedTool(as_tool(source), self.policy)
        if tool.name in tools:
            raise ConfigurationError(f"{self.member!r} has two tools named {tool.name!r}.")
        tools[tool.name] = tool


class ToolSession(AsyncExitStack):
    """All that a member can call during one assignment."""

    def __init__(self, ctx: AssignmentContext, box: Toolbox, secrets: Sequence[str]) -> None:
        super().__init__()
        self._ctx = ctx
        self._box = box
        self._caller = Caller(ctx, box.policy, secrets)
        self._usage: ToolUsage | None = None
        self._tools = box.tools
        self._unopened = box.toolsets
        self._lent: dict[str, TeamTool] = {}
        self._specs: dict[str, Any] = {}

    @property
    def specs(self) -> list[Any]:
        own = [tool.spec for tool in self._tools.values()]
        return [*own, *self._box.hosted, *self._specs.values()]

    @property
    def has_tools(self) -> bool:
        """Whether there is any that the member cannot do without."""
        needed = any(not tool.optional for tool in self._lent.values())
        return bool(self._tools or self._box.hosted or needed)

    @property
    def has_results(self) -> bool:
        """Whether there is any whose results the member will read."""
        return bool(self._tools or self._box.toolsets or self._lent)

    def charge_models(self, price: Price | None, priced: ModelFacts) -> None:
        """From now on, record the usage of the models that tools call. See `ToolUsage`."""
        self._usage = ToolUsage(self._caller, price, priced)

    def lend(self, tool: TeamTool) -> None:
        if tool.name not in self._lent:
            self._offer(tool.name, tool.description, plain_schema_of(tool.schema))
            self._lent[tool.name] = tool
            if not tool.is_listed:
                del self._specs[tool.name]

    def expect(self, output: type[BaseModel]) -> None:
        self._offer(name_of(output), "Give your final answer.", arguments_of(output))

    async def open(self) -> None:
        """Connect to the toolsets. Replay needs none, so this waits until there is new work."""
        if self._unopened:
            await self._ctx.begin()
            tools = dict(self._tools)
            for toolset in self._unopened:
                for tool in await self.enter_async_context(toolset.open()):
                    self._box.add_to(tools, tool)
            self._box.require_rules_fit(tools)
            self._tools, self._unopened = tools, []

    @property
    def names(self) -> set[str]:
        return {*self._tools, *self._specs}

    def is_lent(self, call: ToolCall) -> bool:
        return call.name in self._lent

    def ends_work(self, call: ToolCall) -> bool:
        if lent := self._lent.get(call.name):
            return lent.ends_work
        return call.name in self._tools and self._tools[call.name].source.return_direct

    async def results(
        self, turn: int, calls: Sequence[ToolCall], *, in_order: bool
    ) -> list[CallEnded]:
        steps = {f"{turn}/{index}": call for index, call in enumerate(calls)}
        if self._unopened and not all(self._ctx.get(CallEnded, step) for step in steps):
            await self.open()
        if in_order or len(steps) == 1:
            return [await self._result(step, call) for step, call in steps.items()]
        return await self._ctx.team.gather(self._result(*item) for item in steps.items())

    async def _result(self, step: str, call: ToolCall) -> CallEnded:
        ctx = self._ctx
        if call.name in self._lent and not call.problem:
            return await use_lent(ctx, step, self._lent[call.name], call.args)
        if ended := ctx.get(CallEnded, step):
            return ended
        if call.name in self._tools and not call.problem:
            tool = self._tools[call.name]
            return await self.run(self.execution(step, call, tool, in_reply=True), call, tool)
        ended = CallEnded(key=ctx.key, step=step, result=self.problem_with(call), status="error")
        ctx.journal.append(ended)
        return ended

    def execution(self, step: str, call: ToolCall, tool: Tool, *, in_reply: bool) -> ToolExecution:
        """Only a call that is `in_reply` unchanged is recorded without its name and arguments."""
        ctx, secrets = self._ctx, self._caller.secrets
        args = tool.signature.decoded(call.args)
        origin = "reply" if in_reply and args == call.args else "step"
        effect = tool.effect(args, partial(tool.judge, ctx.run), origin=origin, secrets=secrets)
        return ToolExecution(ctx, step, effect)

    def state_for(self, tool: Tool) -> Any:
        return self._ctx.run.node.state

    def config_for(self, tool: Tool) -> RunnableConfig:
        return self._ctx.config

    async def run(self, execution: ToolExecution, call: ToolCall, tool: Tool) -> CallEnded:
        """One gated call. Whatever wraps a model's call goes around this."""

        async def invoke(args: Args, config: RunnableConfig) -> Any:
            args |= tool.injected(self._ctx.run.node, config, call.id, self.state_for(tool))
            input: Any = {"type": "tool_call", "name": tool.name, "args": args, "id": call.id}
            cleared = tool.cleared(asyncio.get_running_loop(), for_message=True)
            return await call_user(
                cleared.invoke if tool.is_blocking else cleared.ainvoke, input, config
            )

        async def run(args: Args, config: RunnableConfig) -> ToolOutput:
            gate = Gate.around(self._caller, execution)
            try:
                returned = await gate.enclose(partial(invoke, args), config)
            finally:
                if self._usage:
                    await self._usage.record()
            return with_updates(output_of(returned, call.id), returned, self._caller)

        return await execution.run(run, self.config_for(tool))

    def problem_with(self, call: ToolCall) -> str:
        if call.problem:
            return call.problem
        if call.name in self._specs:
            return f"Call {call.name} alone, once you have the results of your other calls."
        return f"There is no tool {call.name!r}. {nearest(call.name, [*self._tools, *self._specs])}"

    def _offer(self, name: str, description: str, schema: dict[str, Any]) -> None:
        if name in self._tools or name in self._specs:
            raise ConfigurationError(
                f"{self._box.member!r} needs the tool name {name!r} in this team. Rename its own."
            )
        function = {"name": name, "description": description, "parameters": schema}
        self._specs[name] = {"type": "function", "function": function}


async def use_lent(
    ctx: AssignmentContext,
    step: str,
    tool: TeamTool,
    args: Mapping[str, Any],
    *,
    in_reply: bool = True,
) -> CallEnded:
    """Call a team's tool. Replay calls it again, so only the start of its result is recorded."""
    if not (started := ctx.get(CallStarted, step)):
        mark_free(ctx, step, *(() if in_reply else (tool.name, dict(args))))
    elif started.args is not None:
        args = started.args
    status: Any = "ok"
    try:
        text = await tool.run(ctx, step, _arguments(tool, args))
    except Refusal as refusal:
        text, status = str(refusal), "error"
    if not ctx.get(CallEnded, step):
        shown = shorten(text, _SHOWN)
        ctx.journal.append(CallEnded(key=ctx.key, step=step, result=shown, status=status))
    return CallEnded(result=text, status=status)


def _arguments(tool: TeamTool, args: Mapping[str, Any]) -> BaseModel:
    try:
        return parse(tool.schema, args)
    except ValueError as error:
        raise Refusal(str(error)) from None
