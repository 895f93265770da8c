"""A member that is a chat model with tools."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING, Any

from langgraph.pregel import Pregel

from victor.calls.policy import Policy
from victor.calls.screening import input_filters
from victor.calls.tool import Tool
from victor.errors import ConfigurationError
from victor.journal.records import Noted
from victor.members.chat import Chat, may_be_listed
from victor.members.loop import Loop
from victor.members.model_caller import ModelConfig
from victor.members.repeats import MOST_REPEATS
from victor.members.settings import MemberSettings
from victor.members.steps import BASIS
from victor.members.surroundings import informed, surroundings_of
from victor.members.toolbox import Toolbox, ToolSession
from victor.members.transcript import Transcript
from victor.runtime.assignment import Assignment
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.bridge import in_thread
from victor.runtime.reads import Reads

if TYPE_CHECKING:
    from victor.members.middleware.stack import MiddlewareStack


class ModelAdapter:
    kind = "model"

    def __init__(self, member: MemberSettings) -> None:
        if not isinstance(member.model, str):
            if isinstance(member.model, Pregel):
                raise ConfigurationError(f"The model of {member.id!r} is a graph. Use agent=.")
            if not hasattr(member.model, "ainvoke"):
                raise ConfigurationError(
                    f"The model of {member.id!r} is {member.model!r}. "
                    "Give a LangChain chat model or a string such as 'openai:MODEL'."
                )
            if member.model_options:
                raise ConfigurationError(
                    f"{member.id!r} has model_options, which apply only to a model named by a "
                    "string. Set them on the model object."
                )
        self._member = member
        self.input_filters = input_filters(member.middleware) if member.middleware else []
        self._stack: MiddlewareStack | None = None
        policy, more = Policy(member.id, member.policy), []
        if member.middleware:
            from victor.members.middleware import review, stack

            self._stack = stack.MiddlewareStack(member.id, member.middleware)
            policy = review.ReviewedPolicy(member.id, member.policy, self._stack.reviews)
            more = self._stack.tools
        self._toolbox = Toolbox(member.id, member.tools, policy, more)
        self._surroundings = surroundings_of(t.source for t in self._toolbox.tools.values())
        self._config: ModelConfig | None = None

    @property
    def known_tools(self) -> Mapping[str, Tool]:
        return self._toolbox.tools

    @property
    def tool_names(self) -> Collection[str] | None:
        """Hooks around both kinds of call may bring tools of their own."""
        stack = self._stack
        may_grow = self._toolbox.toolsets or (
            stack and stack.wrap_model_call and stack.wrap_tool_call
        )
        return None if may_grow else self._toolbox.tools

    @property
    def reads(self) -> Reads:
        box, stack = self._toolbox, self._stack
        own = Reads(
            keys=frozenset(stack.schema.inputs if stack else ()),
            context=bool(stack) or callable(self._member.instructions),
        )
        tools = (tool for name, tool in box.tools.items() if name not in box.from_middleware)
        return reduce(or_, (tool.reads for tool in tools), own)

    @property
    def lacks_price(self) -> bool:
        """Whether its price is unknown. Before `prepare`, True only where that is certain."""
        member = self._member
        if self._config:
            return not self._config.chat.facts.pricing(member.price).is_known
        return not member.price and not may_be_listed(member.model)

    async def prepare(self) -> None:
        member = self._member
        if self._config is None:
            settings = member.model, member.model_options, member.context_tokens
            named = isinstance(member.model, str)
            chat = await in_thread(Chat, *settings) if named else Chat(*settings)
            if (member.tools or self._toolbox.tools) and not chat.calls_tools:
                raise ConfigurationError(
                    f"{member.id!r} has tools, which its model cannot call: it lacks bind_tools()."
                )
            self._config = ModelConfig(
                chat,
                member.instructions,
                self._toolbox,
                member.price,
                member.working_tokens,
                member.max_repeats or MOST_REPEATS,
                self.input_filters,
            )

    async def work(self, ctx: AssignmentContext, assignment: Assignment) -> Any:
        await self.prepare()
        config = self._config
        assert config
        assignment = await informed(ctx, assignment, self._surroundings, config.chat.secrets)
        if self._stack or _has_had_middleware(ctx, assignment):
            from victor.members.middleware import loop, stack

            hooks = self._stack or stack.MiddlewareStack(ctx.member.id, ())
            return await loop.MiddlewareLoop(config, hooks, ctx, assignment).run()
        tools = ToolSession(ctx, config.toolbox, config.chat.secrets)
        return await Loop(config, ctx, assignment, tools).run()


def _has_had_middleware(ctx: AssignmentContext, assignment: Assignment) -> bool:
    """What it decided holds for the rest of the run, even if it has been taken off the member."""
    remembered = ctx.team.memory.get(ctx.member.id) if assignment.remember else None
    return bool(ctx.get(Noted, BASIS)) or not isinstance(remembered, Transcript | None)
