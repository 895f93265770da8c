"""Hands the tool calls and model calls that a member's code makes to that member's gate.

A callback can stop a call, but it cannot change the arguments or supply the result. So the methods
that start a call are wrapped, once for the process. Outside a member's code they are unchanged.
"""

import functools
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from threading import Thread
from typing import Any, Protocol

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import LLMResult
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool

from victor.compat.check import private
from victor.compat.streams import ModelStream
from victor.compat.tools import CLEARED

_METHODS = {"invoke": "input", "ainvoke": "input", "run": "tool_input", "arun": "tool_input"}


@dataclass(frozen=True)
class ToolRequest:
    tool: BaseTool
    input: Any
    id: str | None
    """The id of a model's call, for which the caller expects a message."""
    config: RunnableConfig
    method: str
    options: dict[str, Any]

    def proceed(self, tool: BaseTool, input: Any, config: RunnableConfig, blocking: bool) -> Any:
        """Make the call in the way it was asked for. Unless `blocking`, await the result."""
        method = getattr(tool, self.method.removeprefix("a") if blocking else self.method)
        if self.id is not None and self.method.endswith("invoke"):
            input = {"type": "tool_call", "name": tool.name, "args": input, "id": self.id}
        return method(input, **{**self.options, "config": config})


@dataclass(frozen=True)
class ModelRequest:
    model: BaseChatModel
    messages: Any
    proceed: Callable[[Any], Any]
    """Makes the call with the messages that it is given."""


class ModelInterceptor(Protocol):
    def adapted(self, model: BaseChatModel) -> BaseChatModel:
        """The model to call in this one's place."""

    def call(self, request: ModelRequest) -> LLMResult: ...

    async def acall(self, request: ModelRequest) -> LLMResult: ...


class Interceptor(Protocol):
    @property
    def is_open(self) -> bool:
        """Whether the code that it stands around is still running, and in this process."""

    def covers(self, tool: BaseTool, *, in_thread: bool) -> bool:
        """Whether it has a say in this call. `in_thread` is for a thread that its code started."""

    def call_tool(self, request: ToolRequest) -> Any: ...

    async def acall_tool(self, request: ToolRequest) -> Any: ...

    @property
    def models(self) -> ModelInterceptor: ...


class PromptEditor(Protocol):
    """Sees each call as it reaches a model, beneath any middleware, binding or fallback."""

    def edit(self, model: BaseChatModel, messages: Any, options: Any) -> Any:
        """Something with the `messages` and `options` to send, or None to leave the call alone."""

    def sending(self, model: BaseChatModel, prompt: Any) -> AbstractAsyncContextManager[None]:
        """Encloses an edited call, unless that blocks."""


editor: ContextVar[PromptEditor | None] = ContextVar("victor_prompt_editor", default=None)
interceptor: ContextVar[Interceptor | None] = ContextVar("victor_interceptor", default=None)
_of_thread: ContextVar[Interceptor | None] = ContextVar("victor_thread_interceptor", default=None)
"""That of the code which started this thread. The thread may go on to serve others."""


@functools.cache
def install() -> None:
    """Wrap every class of tool, those yet to be defined included, and every chat model."""
    for name, input in _METHODS.items():
        private("langchain-core", f"langchain_core.tools:BaseTool.{name}", input, "config")
    for name in ("generate", "agenerate"):
        setattr(BaseChatModel, name, _model_method(_of_models(name, "messages")))
    for name in ("stream", "astream"):
        setattr(BaseChatModel, name, _stream_method(_of_models(name, "input")))
    base: Any = BaseTool
    base.__pydantic_init_subclass__ = classmethod(lambda kind, **_: _wrap_tools(kind))
    _wrap_tools(base)
    _follow_threads()


def _of_models(name: str, parameter: str) -> Any:
    return private(
        "langchain-core", f"langchain_core.language_models:BaseChatModel.{name}", parameter
    )


def _follow_threads() -> None:
    """Threads inherit no context, so a tool that code calls in one would escape the gate."""
    start = Thread.start
    submit: Any = ThreadPoolExecutor.submit

    def start_gated(thread: Thread) -> None:
        if gate := interceptor.get() or _of_thread.get():
            vars(thread)["run"] = functools.partial(_run_thread, thread, thread.run, gate)
        start(thread)

    def submit_gated(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        own, inherited = interceptor.get(), _of_thread.get()
        if not (own or inherited):
            return submit(pool, function, *args, **kwargs)

        def gated() -> Any:
            interceptor.set(own)
            _of_thread.set(inherited)
            return function(*args, **kwargs)

        # The pool's threads serve others too, so the gate goes with the job and not with them.
        return Context().run(submit, pool, lambda: copy_context().run(gated))

    setattr(Thread, "start", functools.wraps(start)(start_gated))  # noqa: B010
    setattr(ThreadPoolExecutor, "submit", functools.wraps(submit)(submit_gated))  # noqa: B010


def _run_thread(thread: Thread, run: Callable[[], None], gate: Interceptor) -> None:
    del thread.run
    _of_thread.set(gate)
    run()


def _wrap_tools(kind: type[Any]) -> None:
    for name in _METHODS:
        method = getattr(kind, name)
        if getattr(method, "victor_wrapper", None) is not method:
            wrapper: Any = _tool_method(name, method)
            wrapper.victor_wrapper = wrapper
            setattr(kind, name, wrapper)
    for subclass in kind.__subclasses__():
        _wrap_tools(subclass)


def _tool_method(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    positional = [*inspect.signature(method).parameters][1:]

    def find(tool: BaseTool, args: Any, kwargs: Any) -> tuple[Interceptor, ToolRequest] | None:
        own = interceptor.get()
        gate = own or _of_thread.get()
        if not gate or CLEARED in vars(tool) or not gate.covers(tool, in_thread=not own):
            return None
        names = positional if method.__module__.startswith("langchain_core.") else None
        options = dict(zip(names or (_METHODS[name], "config"), args, strict=False)) | kwargs
        input = options.pop(_METHODS[name] if _METHODS[name] in options else positional[0])
        id = options.get("tool_call_id")
        if name.endswith("invoke") and isinstance(input, dict) and input.get("type") == "tool_call":
            input, id = input["args"], input["id"]
        config = ensure_config(options.get("config"))
        return gate, ToolRequest(tool, input, id, config, name, options)

    def blocking(self: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        found = find(self, args, kwargs)
        return found[0].call_tool(found[1]) if found else method(self, *args, **kwargs)

    async def awaited(self: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
        found = find(self, args, kwargs)
        return await (found[0].acall_tool(found[1]) if found else method(self, *args, **kwargs))

    return functools.wraps(method)(awaited if name.startswith("a") else blocking)


def _models() -> ModelInterceptor | None:
    gate = interceptor.get()
    return gate.models if gate and gate.is_open else None


def _model_method(method: Callable[..., Any]) -> Callable[..., Any]:
    def blocking(self: BaseChatModel, messages: Any, *args: Any, **kwargs: Any) -> Any:
        def proceed(messages: Any) -> Any:
            if edited := _edited(self, messages, kwargs):
                return method(self, [edited[1].messages], *args, **edited[1].options)
            return method(self, messages, *args, **kwargs)

        models = _models()
        self = models.adapted(self) if models else self
        return models.call(ModelRequest(self, messages, proceed)) if models else proceed(messages)

    async def awaited(self: BaseChatModel, messages: Any, *args: Any, **kwargs: Any) -> Any:
        async def proceed(messages: Any) -> Any:
            if not (edited := _edited(self, messages, kwargs)):
                return await method(self, messages, *args, **kwargs)
            by, prompt = edited
            async with by.sending(self, prompt):
                return await method(self, [prompt.messages], *args, **prompt.options)

        models = _models()
        self = models.adapted(self) if models else self
        request = ModelRequest(self, messages, proceed)
        return await (models.acall(request) if models else proceed(messages))

    return functools.wraps(method)(awaited if inspect.iscoroutinefunction(method) else blocking)


def _stream_method(method: Callable[..., Any]) -> Callable[..., Any]:
    is_async = inspect.isasyncgenfunction(method)

    def stream(self: BaseChatModel, input: Any, *args: Any, **kwargs: Any) -> Any:
        models, options = _models(), {**kwargs, "stream": True, "async_api": is_async}
        # A model that does not stream falls back on `generate`, which is wrapped already.
        if not (models and _of_models("_should_stream", "async_api")(self, **options)):
            return method(self, input, *args, **kwargs)
        messages = _of_models("_convert_input", "model_input")(self, input).to_messages()
        model = models.adapted(self)
        call = ModelStream(lambda sent: method(model, sent, *args, **kwargs))
        if is_async:
            return call.achunks(lambda: models.acall(ModelRequest(model, [messages], call.abegin)))
        return call.chunks(lambda: models.call(ModelRequest(model, [messages], call.begin)))

    return functools.wraps(method)(stream)


def _edited(model: BaseChatModel, batch: Any, options: Any) -> tuple[PromptEditor, Any] | None:
    """The prompts of a batch share their options, so only a single prompt is edited."""
    by = editor.get()
    prompt = by.edit(model, batch[0], options) if by and len(batch) == 1 and batch[0] else None
    return (by, prompt) if by and prompt else None
