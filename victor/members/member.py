"""A member of a team, of whichever kind."""

import inspect
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, cast, runtime_checkable

from langchain_core.runnables import Runnable
from pydantic import BaseModel

from victor.calls.caching import PromptCache
from victor.calls.tool import Tool
from victor.errors import ConfigurationError
from victor.journal.records import Shape
from victor.members.function import FunctionAdapter
from victor.members.model import ModelAdapter
from victor.members.settings import MemberSettings
from victor.members.structured import schema_of
from victor.runtime.assignment import Assignment
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.limits import Limits, Price, require_number
from victor.runtime.reads import Reads
from victor.text import digest

_ID = re.compile(r"\w[\w .-]{0,63}")
_SETTINGS = {"function": {"timeout", "policy"}}
_SETTINGS["coding agent"] = _SETTINGS["function"] | {"price", "instructions"}
_SETTINGS["graph"] = _SETTINGS["function"] | {"price", "cache", "max_repeats"}
_SETTINGS["model"] = _SETTINGS["graph"] | {
    "instructions",
    "tools",
    "middleware",
    "context_tokens",
    "working_tokens",
    "model_options",
}


class Adapter(Protocol):
    """What does a member's work."""

    @property
    def kind(self) -> str: ...

    @property
    def tool_names(self) -> Collection[str] | None:
        """None where they are not known beforehand."""

    @property
    def reads(self) -> Reads:
        """What it is handed of the graph's state and runtime context."""

    @property
    def input_filters(self) -> Sequence[Any]:
        """Its middleware that redacts input, which must then stay out of the journal too."""

    async def prepare(self) -> None:
        """Raise `ConfigurationError` now, before anything is spent, if no work could be done."""

    async def work(self, ctx: AssignmentContext, assignment: Assignment) -> Any: ...


@runtime_checkable
class OutsideAgent(Protocol):
    """An agent that runs as a program of its own, such as a `CodingAgent`."""

    def adapter_for(self, member: MemberSettings) -> Adapter: ...

    def require_limits_hold(self, member: MemberSettings, limits: Limits) -> None:
        """Raise `ConfigurationError` for a limit that cannot be enforced on it."""


@runtime_checkable
class Team(Adapter, Protocol):
    name: str
    description: str
    members: Sequence["Member"]
    shape: Shape


@dataclass(frozen=True, eq=False)
class Member(MemberSettings):
    """A member of a team: a chat `model` with tools, or else an `agent`.

    Args:
        id: Its name in the team: up to 64 letters, digits, spaces, `_`, `.` and `-`.
        model: A LangChain chat model, or `"provider:model"`. With `tools`, it needs `bind_tools`.
        instructions: The system prompt, or a function that makes it from the graph's runtime
            context.
        tools: LangChain tools, plain functions, built-in tools, MCP servers, or a provider's own
            tools as dicts.
        middleware: LangChain `AgentMiddleware`, the first outermost.
        policy: By tool name, or `"*"` for all others: "allow", "ask", an `Ask`, "deny", or a
            function of the call's arguments that returns one of those. The shell also takes
            "sandbox", and a mapping from patterns of commands to rules.
        output: A Pydantic model class for the answer.
        timeout: Seconds of work on one assignment. Queueing and waiting for a person do not count.
        description: What the other members, such as a supervisor, are told about this one.
        price: What its model charges, in place of the listed price.
        context_tokens: The size of the model's context. By default its profile's, or else 128,000.
        working_tokens: The size past which its requests are compacted. By default 80,000, or 60% of
            a smaller context.
        max_repeats: It is stopped once a call has given the same result this often, by default 5
            times.
        cache: How long a provider is asked to cache its prompts: "5m" by default. False is never.
        model_options: For a model that is named by a string, its client's options, such as
            `base_url` and `temperature`. `api_key_env` names the variable that holds the key.
            Without it, a custom address gets no key.
        agent: In place of `model`: a function of `(task)` or `(task, ctx)`, a compiled graph,
            another team, or a `CodingAgent`.

    Raises:
        ConfigurationError: There is not exactly one of `model` and `agent`, a value is invalid, a
            rule names no tool, or an option would have no effect on this kind of member.
    """

    adapter: Adapter = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._check_values()
        object.__setattr__(self, "adapter", self._make_adapter())
        kind = self.adapter.kind
        if kind == "function" and not self.description:
            # A function that is made to order, as by `command_agent`, knows best what it does.
            object.__setattr__(self, "description", str(getattr(self.agent, "description", "")))
        for name in sorted(_SETTINGS["model"] - _SETTINGS.get(kind, set())):
            if getattr(self, name):
                raise ConfigurationError(
                    f"{self.id!r} is a {kind} member, so `{name}` would have no effect."
                )

    @classmethod
    def of(cls, source: object) -> "Member":
        """A member as it is, and a function, graph or team under its own name."""
        if isinstance(source, Member):
            return source
        name = getattr(source, "__name__", None) or getattr(source, "name", None)
        if not isinstance(name, str) or not _ID.fullmatch(name):
            raise ConfigurationError(
                f"{source!r} has no name to go by. Give it one with Member('name', agent=...)."
            )
        return cls(name, agent=source, description=_description(source))

    @property
    def team(self) -> Team | None:
        return cast(Team, self.adapter) if self.adapter is self.agent else None

    @property
    def shape(self) -> Shape:
        if team := self.team:
            return Shape(self.id, team.shape.kind, team.shape.members, team.shape.roles)
        return Shape(self.id, self.adapter.kind)

    def fingerprint(self, assignment: Assignment) -> tuple[str, ...]:
        if self.adapter.kind == "function" or self.team:
            return (_short(assignment.prompt()),)
        instructions = self.instructions if isinstance(self.instructions, str) else ""
        briefing, output = assignment.briefing, assignment.output or self.output
        lent = [(tool.name, tool.description) for tool in assignment.tools]
        return (
            _short(assignment.briefed_prompt()),
            _short(instructions, assignment.role, briefing and briefing.text),
            _short(self._own_tools, lent, output and schema_of(output)),
        )

    @cached_property
    def _own_tools(self) -> str:
        tools = self.known_tools.values()
        return _short([(t.name, t.source.description, t.signature.schema) for t in tools])

    @property
    def known_tools(self) -> Mapping[str, Tool]:
        """Those that can be told without running anything, under the member's policy."""
        return getattr(self.adapter, "known_tools", {})

    async def work(self, ctx: AssignmentContext, assignment: Assignment) -> Any:
        if self.output and not assignment.output:
            assignment = replace(assignment, output=self.output)
        with self._prompt_cache(ctx, assignment).in_force():
            return await self.adapter.work(ctx, assignment)

    def _prompt_cache(self, ctx: AssignmentContext, assignment: Assignment) -> PromptCache:
        goes_on = ctx.run.conversation is not None or assignment.remember
        is_shared = goes_on or any(map(self._begins_like, assignment.peers))
        # The models that a function calls are its own affair.
        is_off = self.cache is False or self.adapter.kind == "function"
        lifetime = "" if is_off else self.cache or "5m"
        answer_tools = int(assignment.output is not None)
        return PromptCache(ctx, lifetime, is_shared=is_shared, answer_tools=answer_tools)

    def _begins_like(self, other: Any) -> bool:
        is_sibling = other is not self and isinstance(other, Member)
        return is_sibling and other.instructions == self.instructions

    def _make_adapter(self) -> Adapter:
        if (self.model is None) == (self.agent is None):
            raise ConfigurationError(
                f"{self.id!r} needs either a `model`, or an `agent`: a function, graph or team."
            )
        if self.agent is None:
            return ModelAdapter(self)
        if isinstance(self.agent, Team):
            return self.agent
        if isinstance(self.agent, OutsideAgent):
            return self.agent.adapter_for(self)
        if isinstance(self.agent, Runnable):
            from victor.members.graph import GraphAdapter

            return GraphAdapter(self)
        if callable(self.agent):
            return FunctionAdapter(self)
        raise ConfigurationError(
            f"The agent of {self.id!r} is not a function, a compiled graph or a team."
        )

    def _check_values(self) -> None:
        if not isinstance(self.id, str) or not _ID.fullmatch(self.id):
            raise ConfigurationError(
                f"{self.id!r} cannot be a member's id. Use up to 64 letters, digits, spaces and "
                "'_', '.' or '-'."
            )
        if self.timeout is not None:
            require_number(f"The timeout of {self.id!r}", self.timeout, 0.001, whole=False)
        for name, least in (("context_tokens", 100), ("working_tokens", 100), ("max_repeats", 2)):
            if (value := getattr(self, name)) is not None:
                require_number(f"The {name} of {self.id!r}", value, least)
        is_model = isinstance(self.output, type) and issubclass(self.output, BaseModel)
        for name, fits, expected in (
            ("output", self.output is None or is_model, "a Pydantic model class"),
            ("cache", self.cache in (None, "5m", "1h", False), "'5m', '1h' or False"),
            ("price", isinstance(self.price, Price | None), "a Price"),
            ("tools", isinstance(self.tools, list | tuple), "a list"),
            ("middleware", isinstance(self.middleware, list | tuple), "a list"),
            (
                "instructions",
                isinstance(self.instructions, str) or _takes_one(self.instructions),
                "text, or a function of the runtime context",
            ),
        ):
            if not fits:
                raise ConfigurationError(f"The {name} of {self.id!r} must be {expected}.")


def _short(*parts: object) -> str:
    return digest(*parts, length=6)


def _takes_one(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return True


def _description(source: object) -> str:
    if isinstance(source, Team):
        return source.description
    return "" if isinstance(source, Runnable) else (source.__doc__ or "").strip()
