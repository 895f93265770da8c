"""What Victor can be told about a tool, beyond what LangChain knows."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, cast, get_args, runtime_checkable

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from victor.compat.tools import function_tool, mended
from victor.errors import ConfigurationError
from victor.journal.records import DecisionType
from victor.journal.rules import Ask
from victor.journal.waits import Condition
from victor.runtime.bridge import call_user

Args: TypeAlias = dict[str, Any]
Verdict: TypeAlias = Literal["allow", "sandbox", "ask", "deny"]
"""From the most lenient to the strictest."""
Ruling: TypeAlias = Verdict | Ask
F = TypeVar("F", bound=BaseTool | Callable[..., Any])
Describer: TypeAlias = Callable[[Args, RunnableConfig], str | Awaitable[str]]

_KEY = "victor_traits"


@dataclass(frozen=True)
class Traits:
    idempotent: bool = False
    policy: Ruling = "allow"
    """Holds where the member's policy is silent."""
    describe: Describer | None = None
    """Writes the description of a request for approval."""
    read_only: bool = False
    """It changes no file, so an isolated workspace need not look for changes."""
    decisions: tuple[DecisionType, ...] = get_args(DecisionType)
    """The answers that a request for approval takes."""
    sandbox: Callable[[Args, RunnableConfig], str | None] | None = None
    """For a tool that confines itself when its call `is_sandboxed`: why it cannot, if so."""
    waits: Callable[[Args], Condition] | None = None
    """For a tool that never runs, and whose call waits at its gate instead: what it waits for."""

    async def obstacle(self, args: Args, config: RunnableConfig) -> str | None:
        """Why this call cannot run in the sandbox, if so."""
        if self.sandbox is None:
            return "Victor cannot confine this tool"
        return cast(str | None, await call_user(self.sandbox, args, config))

    async def description(self, args: Args, config: RunnableConfig) -> str:
        return str(await call_user(self.describe, args, config)) if self.describe else ""


def strictest(*rulings: Ruling) -> Ruling:
    """The conditions of every `Ask` hold together. A call is denied if nobody could meet them."""
    verdict = max(map(verdict_of, rulings), key=get_args(Verdict).index)
    asks = [*dict.fromkeys(ruling for ruling in rulings if isinstance(ruling, Ask))]
    if verdict == "deny" or not asks:
        return verdict
    joined: Ask | None = asks[0]
    for ask in asks[1:]:
        joined = joined and joined.joined(ask)
    return joined or "deny"


def verdict_of(ruling: Ruling) -> Verdict:
    return "ask" if isinstance(ruling, Ask) else ruling


@runtime_checkable
class Toolset(Protocol):
    """Tools that exist only while a connection is open, such as those of an MCP server."""

    def open(self) -> AbstractAsyncContextManager[Sequence[BaseTool]]: ...


def idempotent(tool: F) -> F:
    """Declare that a call may run again unasked when a crash leaves its outcome unknown.

    Args:
        tool: A LangChain tool or a function, which is left as it is.

    Returns:
        A marked copy, so this works as a decorator.
    """
    return declared(tool, replace(traits_of(tool), idempotent=True))


def read_only(tool: F) -> F:
    """Declare that a tool changes nothing. It is idempotent, and a review outlasts its calls.

    Args:
        tool: A LangChain tool or a function, which is left as it is.

    Returns:
        A marked copy, so this works as a decorator.
    """
    return declared(tool, replace(traits_of(tool), idempotent=True, read_only=True))


def declared(tool: F, traits: Traits) -> F:
    """A copy of a tool or function with these traits."""
    if isinstance(tool, BaseTool):
        return cast(F, _marked(tool, traits))

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await tool(*args, **kwargs)

    def called(*args: Any, **kwargs: Any) -> Any:
        return tool(*args, **kwargs)

    marked = functools.wraps(tool)(awaited if inspect.iscoroutinefunction(tool) else called)
    setattr(marked, _KEY, traits)
    return cast(F, marked)


def with_traits(
    tool: BaseTool | Callable[..., Any],
    *,
    idempotent: bool = False,
    policy: Ruling = "allow",
    describe: Describer | None = None,
    read_only: bool = False,
    decisions: tuple[DecisionType, ...] = Traits.decisions,
) -> BaseTool:
    """A copy of `tool` with these traits."""
    return _marked(as_tool(tool), Traits(idempotent, policy, describe, read_only, decisions))


def traits_of(tool: object) -> Traits:
    # LangChain drops a function's attributes when it makes a tool or node, and keeps the function.
    functions = [tool, *(getattr(tool, name, None) for name in ("func", "coroutine", "afunc"))]
    marks = [tool.metadata.get(_KEY)] if isinstance(tool, BaseTool) and tool.metadata else []
    marks += [getattr(function, _KEY, None) for function in functions]
    return next((mark for mark in marks if isinstance(mark, Traits)), Traits())


def as_tool(tool: object) -> BaseTool:
    if isinstance(tool, BaseTool):
        return mended(tool)
    name = getattr(tool, "__name__", "")
    if not callable(tool) or not name.isidentifier():
        raise ConfigurationError(
            f"{tool!r} is not a tool. Give a LangChain tool or a function with a name."
        )
    return function_tool(tool, inspect.getdoc(tool) or name.replace("_", " "))


def _marked(tool: BaseTool, traits: Traits) -> BaseTool:
    return tool.model_copy(update={"metadata": {**(tool.metadata or {}), _KEY: traits}})
