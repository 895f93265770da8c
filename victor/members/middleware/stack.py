"""A member's list of middleware: checked once, with every hook in one async form."""

import asyncio
import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware
from langgraph.types import interrupt

from victor.calls.screening import may_redact, pii_filters
from victor.errors import ConfigurationError
from victor.members.middleware.schema import Schema
from victor.runtime.bridge import call_user, in_thread

Handler: TypeAlias = Callable[[Any], Awaitable[Any]]
Hook: TypeAlias = Callable[..., Any]

_HOOKS = (
    "before_agent",
    "before_model",
    "wrap_model_call",
    "after_model",
    "after_agent",
    "wrap_tool_call",
)


class MiddlewareStack:
    """Hooks are listed in the order in which they run, which is that of `create_agent`."""

    def __init__(self, member: str, middleware: Sequence[Any]) -> None:
        _require_usable(member, middleware)
        self.reviews = [m for m in middleware if isinstance(m, HumanInTheLoopMiddleware)]
        """These become part of the member's policy, and their hooks do not run."""
        active = [m for m in middleware if not isinstance(m, HumanInTheLoopMiddleware)]
        self.before_agent = _hooks(active, "before_agent")
        self.before_model = _hooks(active, "before_model")
        self.wrap_model_call = _hooks(active, "wrap_model_call")
        self.after_model = _hooks(active[::-1], "after_model")
        self.after_agent = _hooks(active[::-1], "after_agent")
        self.wrap_tool_call = _hooks(active, "wrap_tool_call")
        self.tools = [tool for m in active for tool in getattr(m, "tools", ())]
        self.schema = Schema([m.state_schema for m in active])
        self.holds_replies = may_redact(active, "wrap_model_call", "after_model", "after_agent")
        self.holds_results = may_redact(active, "wrap_tool_call")
        self.filters = pii_filters(active)


async def call_hook(hook: Hook, state: dict[str, Any], runtime: Any, **offered: Any) -> Any:
    """Call a hook that takes the state. As a graph's node does, it gets what it has names for."""
    names = [*inspect.signature(hook).parameters][1:]
    first = [runtime] if names and names[0] not in offered else []
    return await call_user(hook, state, *first, **{n: offered[n] for n in names if n in offered})


def chained(hooks: Sequence[Hook], handler: Handler, each: Hook = lambda result: result) -> Handler:
    """`handler` inside `hooks`, the first outermost. What a hook returns goes through `each`."""

    async def layer(hook: Hook, inner: Handler, request: Any) -> Any:
        is_async = inspect.iscoroutinefunction(hook)
        return each(await (hook(request, inner) if is_async else _blocking(hook, request, inner)))

    for hook in reversed(hooks):
        handler = partial(layer, hook, handler)
    return handler


async def _blocking(hook: Hook, request: Any, inner: Any) -> Any:
    """A cancelled hook's thread goes on, but its calls of the handler do not."""
    loop, calls, is_over = asyncio.get_running_loop(), list[Future[Any]](), False

    def handler(changed: Any) -> Any:
        if is_over:
            raise asyncio.CancelledError
        calls.append(call := asyncio.run_coroutine_threadsafe(inner(changed), loop))
        if is_over:
            call.cancel()
        return call.result()

    try:
        return await in_thread(hook, request, handler)
    finally:
        is_over = True
        for call in calls:
            call.cancel()


def _hooks(middleware: Sequence[Any], name: str) -> list[Hook]:
    """Each one's async form of the hook, or else its blocking one."""

    def forms(each: Any) -> Iterator[Hook]:
        for form in (f"a{name}", name):
            if getattr(type(each), form) is not getattr(AgentMiddleware, form):
                yield getattr(each, form)

    return [hook for each in middleware if (hook := next(forms(each), None))]


def _require_usable(member: str, middleware: Sequence[Any]) -> None:
    for each in middleware:
        if not isinstance(each, AgentMiddleware):
            fix = "Give an instance" if isinstance(each, type) else "Give an AgentMiddleware"
            raise ConfigurationError(
                f"{each!r} cannot be middleware of {member!r}. {fix}, as create_agent takes."
            )
        if problem := _needs_graph(each):
            raise ConfigurationError(
                f"The middleware {each.name} of {member!r} {problem}, or give the member "
                "agent=create_agent(..., middleware=...) in place of a model."
            )
    for name, count in Counter(each.name for each in middleware).items():
        if count > 1:
            raise ConfigurationError(
                f"{member!r} has the middleware {name} {count} times. Give each its own `name`."
            )


def _needs_graph(middleware: Any) -> str:
    if isinstance(middleware, HumanInTheLoopMiddleware):
        return ""
    if any(
        _interrupts(getattr(hook, "__func__", hook))
        for name in _HOOKS
        for hook in _hooks([middleware], name)
    ):
        return "calls interrupt(), which needs a graph. Ask through the member's `policy`"
    backends = [getattr(middleware, name, None) for name in ("backend", "_backend")]
    backends += [getattr(backend, "default", None) for backend in backends]
    if any(type(backend).__name__ == "StateBackend" for backend in backends):
        return "keeps files in a graph's state. Give it a FilesystemBackend or a StoreBackend"
    return ""


def _interrupts(function: Any) -> bool:
    """Looks at a hook's own code, and at the function that a decorator has made it from."""
    with suppress(TypeError, ValueError):
        named = inspect.getclosurevars(function)
        if any(value is interrupt for value in {**named.globals, **named.nonlocals}.values()):
            return True
        if function.__module__ == AgentMiddleware.__module__:
            return _interrupts(named.nonlocals.get("func"))
    return False
