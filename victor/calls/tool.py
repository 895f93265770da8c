"""A LangChain tool under a member's policy, as the pipeline takes it."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolRuntime

from victor.calls.arguments import ToolSignature
from victor.calls.effect import Effect
from victor.calls.policy import Policy
from victor.calls.results import consumed, for_model, settled
from victor.calls.traits import Args, Ruling, strictest, traits_of
from victor.compat.tools import Cleared, injections_of, is_blocking
from victor.runtime.assignment import Refusal
from victor.runtime.bridge import block_on
from victor.runtime.node import NodeContext

outer_policies: ContextVar[Sequence[tuple[object, Policy]]] = ContextVar(
    "victor_policies", default=()
)
"""The run and the policy of each member inside whose code the present code runs."""


async def judge_under(
    policy: Policy, run: object, tool: str, args: Callable[[], Args], default: Ruling
) -> Ruling:
    """A team that runs inside another team's member is under that member's policy too.

    Each rule gets `args()` afresh, so that none can change what another judges.
    """
    verdict = await policy.judge(tool, args(), default)
    for outer in {outer for other, outer in outer_policies.get() if other is not run}:
        verdict = strictest(verdict, await outer.judge(tool, args()))
    return verdict


class Tool:
    def __init__(self, tool: BaseTool, policy: Policy) -> None:
        self.name = tool.name
        self.source = tool
        self.traits = policy.traits_for(tool.name, traits_of(tool))
        self.is_blocking = is_blocking(tool)
        self.signature = ToolSignature(tool)
        self.injections = injections_of(tool, self.signature.properties)
        self._policy = policy
        self._cleared = Cleared(tool)

    def effect(self, args: Args, judge: Callable[[Args], Awaitable[Ruling]], **more: Any) -> Effect:
        schema = self.signature.schema
        return Effect(
            name=self.name, args=args, traits=self.traits, judge=judge, schema=schema, **more
        )

    async def judge(self, run: object, args: Args) -> Ruling:
        validated = partial(self.signature.validated, args)
        return await judge_under(self._policy, run, self.name, validated, self.traits.policy)

    @property
    def is_always_allowed(self) -> bool:
        rules = [policy.rule_for(self.name, "allow") for _, policy in outer_policies.get()]
        rules.append(self._policy.rule_for(self.name, self.traits.policy))
        return all(isinstance(rule, str) and rule.lower() == "allow" for rule in rules)

    def cleared(self, loop: asyncio.AbstractEventLoop | None, *, for_message: bool) -> BaseTool:
        """The tool as it runs once the gate has let a call through, with no result left lazy."""

        def shaped(value: Any) -> Any:
            if not for_message:
                return value
            if self.source.response_format == "content":
                return for_model(value)
            return (for_model(value[0]), *value[1:]) if isinstance(value, tuple) else value

        def after(value: Any) -> Any:
            is_async = inspect.isawaitable(value) or isinstance(value, AsyncIterator)
            return shaped(block_on(settled(value), loop) if is_async else consumed(value))

        async def aafter(value: Any) -> Any:
            return shaped(await settled(value))

        return self._cleared.copy(after, aafter)

    def injected(self, node: NodeContext, config: RunnableConfig, call: str, state: Any) -> Args:
        """What LangGraph gives a tool and hides from the model: state, store and runtime."""
        wanted, runtime = self.injections, node.runtime
        values: Args = {}
        for name, key in wanted.state.items():
            fields = state if isinstance(state, Mapping) else vars(state)
            if key is None or key in fields:
                values[name] = state if key is None else fields[key]
        if wanted.store:
            if runtime.store is None:
                raise Refusal("The tool needs a store. Compile the graph with `store=`.")
            values[wanted.store] = runtime.store
        if wanted.runtime:
            values[wanted.runtime] = ToolRuntime(
                state=state,
                context=runtime.context,
                config=config,
                stream_writer=node.write,
                tool_call_id=call,
                store=runtime.store,
                execution_info=runtime.execution_info,
                server_info=runtime.server_info,
            )
        return values
