"""How LangChain builds and runs a tool."""

import copy
import functools
import inspect
from collections.abc import Awaitable, Callable, Collection
from typing import Any, NamedTuple, get_type_hints

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools import Tool as SimpleTool
from pydantic import BaseModel, ConfigDict, create_model

from victor.compat.check import private

CLEARED = "victor_cleared"
"""An attribute of the copy of a tool whose call has passed the gate."""

_RESERVED = {"args", "kwargs", "self", "cls", "callbacks", "run_manager", *dir(BaseModel)}
_RENAMED = "victor_"


class Injections(NamedTuple):
    """The names of the arguments that do not come from a model."""

    state: dict[str, str | None]
    store: str | None
    runtime: str | None
    all: set[str]


def injections_of(tool: BaseTool, shown: Collection[str]) -> Injections:
    found = private("langgraph-prebuilt", "langgraph.prebuilt.tool_node:_get_all_injected_args")(
        tool
    )
    fields = "state", "store", "runtime", "all_injected_keys"
    private("langgraph-prebuilt", "langgraph.prebuilt.tool_node:_InjectedArgs", *fields)
    # LangGraph goes by the name alone, and would overwrite an ordinary argument called `runtime`.
    runtime = None if found.runtime in shown else found.runtime
    names = {*found.all_injected_keys, *filter(None, [runtime])}
    return Injections(found.state, found.store, runtime, names)


def is_blocking(tool: BaseTool) -> bool:
    """LangChain would run such a tool in the loop's own pool, which has only a few threads."""
    kind = type(tool)
    is_async = getattr(tool, "coroutine", kind._arun is not BaseTool._arun)
    return not is_async and kind.ainvoke.__module__.startswith("langchain_core.")


class Cleared:
    """Makes copies of a tool that pass the gate, and that hand over its function's raw result.

    The function itself still runs on the original, which keeps any state that it has.
    """

    def __init__(self, tool: BaseTool) -> None:
        self._tool = tool
        config_of = private(
            "langchain-core", "langchain_core.tools.base:_get_runnable_config_param"
        )
        private("langchain-core", "langchain_core.tools:BaseTool._injected_args_keys")
        self._wants = {
            name: (config_of(method), inspect.signature(method))
            for name, method in {"_run": tool._run, "_arun": tool._arun}.items()
        }
        if type(tool)._arun is BaseTool._arun:
            self._wants["_arun"] = self._wants["_run"]

    def copy(
        self, after: Callable[[Any], Any], aafter: Callable[[Any], Awaitable[Any]]
    ) -> BaseTool:
        def run(*args: Any, _config: RunnableConfig, **kwargs: Any) -> Any:
            return after(self._call("_run", args, kwargs, _config))

        async def arun(*args: Any, _config: RunnableConfig, **kwargs: Any) -> Any:
            return await aafter(self._call("_arun", args, kwargs, _config))

        # LangChain looks here to see whether to pass a `run_manager`.
        vars(run)["__signature__"] = self._wants["_run"][1]
        vars(arun)["__signature__"] = self._wants["_arun"][1]
        twin, keys = copy.copy(self._tool), self._tool._injected_args_keys
        vars(twin).update({CLEARED: True, "_run": run, "_arun": arun, "_injected_args_keys": keys})
        return twin

    def _call(self, name: str, args: Any, kwargs: dict[str, Any], config: Any) -> Any:
        tool, config_name = self._tool, self._wants[name][0]
        if isinstance(tool, StructuredTool | SimpleTool) and kwargs.keys() & {"config", "self"}:
            # LangChain's `_run` has parameters of these names, which would swallow the arguments.
            own = {key: kwargs.pop(key) for key in kwargs.keys() & {"config", "self"}}
            functions = {"func": tool.func, "coroutine": tool.coroutine}
            bound = {key: f and functools.partial(f, **own) for key, f in functions.items()}
            tool = tool.model_copy(update=bound)
        kwargs |= {config_name: config} if config_name else {}
        return getattr(tool, name)(*args, **kwargs)


def function_tool(function: Callable[..., Any], description: str) -> BaseTool:
    """A tool whose function may have parameters that LangChain or Pydantic keep for themselves."""
    is_async, kind = inspect.iscoroutinefunction(function), StructuredTool
    if any(map(_is_reserved, inspect.signature(function).parameters.values())):
        private("langchain-core", "langchain_core.tools:BaseTool._parse_input", "tool_call_id")
        function, kind = _renamed(function, is_async), _AliasedTool
    return kind.from_function(
        func=None if is_async else function,
        coroutine=function if is_async else None,
        description=description,
    )


def mended(tool: BaseTool) -> BaseTool:
    """`@tool` shows a parameter called `args` or `kwargs` under a name that its function lacks."""
    fields = getattr(tool.args_schema, "model_fields", {})
    if type(tool) is not StructuredTool or not fields.keys() & {"v__args", "v__kwargs"}:
        return tool
    function: Any = tool.coroutine or tool.func
    fresh = vars(function_tool(function, tool.description))
    own = {name: getattr(tool, name) for name in StructuredTool.model_fields}
    return _AliasedTool(
        **own | {name: fresh[name] for name in ("func", "coroutine", "args_schema")}
    )


class _AliasedTool(StructuredTool):
    """Shows and takes its renamed parameters by their own names. LangChain drops aliases."""

    @property
    def tool_call_schema(self) -> Any:
        shown: Any = super().tool_call_schema
        fields: Any = {name: (f.annotation, f) for name, f in shown.model_fields.items()}
        config = ConfigDict(alias_generator=lambda name: name.removeprefix(_RENAMED))
        return create_model(self.name, __doc__=shown.__doc__, __config__=config, **fields)

    def _parse_input(self, tool_input: Any, tool_call_id: str | None) -> Any:
        fields = self.get_input_schema().__annotations__
        if isinstance(tool_input, dict):
            names = {name.removeprefix(_RENAMED): name for name in fields}
            tool_input = {names.get(name, name): value for name, value in tool_input.items()}
        return super()._parse_input(tool_input, tool_call_id)


def _is_reserved(parameter: inspect.Parameter) -> bool:
    is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    # A `callbacks` without a type of the user's own is LangChain's way to hand over its handlers.
    wants_handlers = parameter.name in ("callbacks", "run_manager") and (
        parameter.annotation is parameter.empty or "Callback" in str(parameter.annotation)
    )
    is_taken = parameter.name in _RESERVED or parameter.name.startswith("_")
    return is_named and is_taken and not wants_handlers


def _renamed(function: Callable[..., Any], is_async: bool) -> Callable[..., Any]:
    """`function` with other names for those parameters."""

    def called(**kwargs: Any) -> Any:
        return function(**{names.get(name, name): value for name, value in kwargs.items()})

    async def awaited(**kwargs: Any) -> Any:
        return await called(**kwargs)

    hints, parameters, names = get_type_hints(function, include_extras=True), [], {}
    for parameter in inspect.signature(function).parameters.values():
        name, hint = parameter.name, hints.get(parameter.name, Any)
        if _is_reserved(parameter):
            names[_RENAMED + name] = name
            name = _RENAMED + name
        parameters.append(parameter.replace(name=name, annotation=hint))
    renamed: Callable[..., Any] = functools.wraps(function)(awaited if is_async else called)
    vars(renamed)["__signature__"] = inspect.Signature(parameters)
    renamed.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return renamed
