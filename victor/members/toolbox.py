"""The tools of a model member, and how each call in a reply gets its one result."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

from pydantic import BaseModel, Field

from victor.errors import ConfigurationError
from victor.journal.records import CallEnded, CallStarted, ToolCall
from victor.members.policy import Policy
from victor.members.structured import name_of, parse, plain_schema_of, schema_of
from victor.members.tool import Tool
from victor.members.traits import Toolset, as_tool
from victor.runtime.assignment import Refusal, TeamTool
from victor.runtime.effects import perform
from victor.runtime.seat import Seat
from victor.text import nearest, shorten

_SHOWN = 500


class Toolbox:
    """A member's own tools. It serves every run of the member, and never changes."""

    def __init__(self, member: str, tools: Iterable[Any], policy: Policy) -> None:
        self.member = member
        self.policy = policy
        self.toolsets: list[Toolset] = []
        self.hosted: list[Mapping[str, Any]] = []
        """Tools that the provider itself runs, in its own format."""
        self.tools: dict[str, Tool] = {}
        for tool in tools:
            if isinstance(tool, Toolset):
                self.toolsets.append(tool)
            elif isinstance(tool, Mapping):
                self.hosted.append(tool)
            else:
                self.add_to(self.tools, tool)
        if not self.toolsets:
            policy.require_tools(self.tools)

    def add_to(self, tools: dict[str, Tool], source: object) -> None:
        tool = Tool(as_tool(source), self.policy)
        if tool.name in tools:
            raise ConfigurationError(f"{self.member!r} has two tools named {tool.name!r}.")
        tools[tool.name] = tool


class Kit(AsyncExitStack):
    """All that a member can call during one assignment."""

    def __init__(self, seat: Seat, box: Toolbox, secrets: Sequence[str]) -> None:
        super().__init__()
        self._seat = seat
        self._box = box
        self._secrets = secrets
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

    def lend(self, tool: TeamTool) -> None:
        if tool.name not in self._lent:
            self._offer(tool.name, tool.description, plain_schema_of(tool.schema))
            self._lent[tool.name] = tool

    def expect(self, output: type[BaseModel]) -> None:
        self._offer(name_of(output), "Give your final answer.", schema_of(output))

    async def open(self) -> None:
        """Connect to the toolsets. Replay needs none, so this waits until there is new work."""
        if self._unopened:
            await self._seat.begin()
            tools = dict(self._tools)
            for toolset in self._unopened:
                for tool in await self.enter_async_context(toolset.open()):
                    self._box.add_to(tools, tool)
            self._box.policy.require_tools(tools)
            self._tools, self._unopened = tools, []

    def is_lent(self, call: ToolCall) -> bool:
        return call.name in self._lent

    def ends_work(self, call: ToolCall) -> bool:
        return call.name in self._tools and self._tools[call.name].ends_work

    async def results(
        self, turn: int, calls: Sequence[ToolCall], *, in_order: bool
    ) -> list[CallEnded]:
        steps = {f"{turn}/{index}": call for index, call in enumerate(calls)}
        if self._unopened and not all(self._seat.get(CallEnded, step) for step in steps):
            await self.open()
        if in_order or len(steps) == 1:
            return [await self._result(step, call) for step, call in steps.items()]
        return await self._seat.team.gather(self._result(*item) for item in steps.items())

    async def _result(self, step: str, call: ToolCall) -> CallEnded:
        seat = self._seat
        if call.name in self._lent and not call.problem:
            return await use_lent(seat, step, self._lent[call.name], call.args)
        if ended := seat.get(CallEnded, step):
            return ended
        if call.name in self._tools and not call.problem:
            effect = self._tools[call.name].effect(seat, call, self._secrets)
            return await perform(seat, step, effect)
        ended = CallEnded(key=seat.key, step=step, result=self._problem(call), status="error")
        seat.journal.append(ended)
        return ended

    def _problem(self, call: ToolCall) -> str:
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
    seat: Seat, step: str, tool: TeamTool, args: Mapping[str, Any], *, in_reply: bool = True
) -> CallEnded:
    """Call a team's tool. Replay calls it again, so only the start of its result is recorded."""
    if not (started := seat.get(CallStarted, step)):
        seat.check()
        named: dict[str, Any] = {} if in_reply else {"name": tool.name, "args": dict(args)}
        seat.journal.append(CallStarted(key=seat.key, step=step, free=True, **named))
    elif started.args is not None:
        args = started.args
    status: Any = "ok"
    try:
        text = await tool.run(seat, step, _arguments(tool, args))
    except Refusal as refusal:
        text, status = str(refusal), "error"
    if not seat.get(CallEnded, step):
        shown = shorten(text, _SHOWN)
        seat.journal.append(CallEnded(key=seat.key, step=step, result=shown, status=status))
    return CallEnded(result=text, status=status)


def _arguments(tool: TeamTool, args: Mapping[str, Any]) -> BaseModel:
    try:
        return parse(tool.schema, args)
    except ValueError as error:
        raise Refusal(str(error)) from None


class Place(BaseModel):
    ref: str
    start: int = Field(ge=0)


def read_more(limit: int) -> TeamTool:
    async def read(seat: Seat, step: str, place: Place) -> str:
        try:
            return seat.run.excerpts.read(place.ref, place.start, limit)
        except KeyError:
            raise Refusal(f"No text has the ref {place.ref!r}.") from None

    return TeamTool("read_more", "Read on in a text that was cut.", Place, read, optional=True)
