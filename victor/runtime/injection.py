"""The arguments that LangGraph gives a tool and hides from the model: state, store and runtime."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolRuntime

from victor.runtime.assignment import Refusal
from victor.runtime.host.calls import injected_arguments
from victor.runtime.host.node import Host
from victor.runtime.reads import Reads


class Injector:
    def __init__(self, tool: BaseTool) -> None:
        self._state, self._store, self._runtime = injected_arguments(tool)
        self.reads = Reads(
            keys=frozenset(filter(None, self._state.values())),
            whole_state=bool(self._runtime) or None in self._state.values(),
            context=bool(self._runtime),
        )

    def arguments(self, host: Host, config: RunnableConfig, call: str) -> dict[str, Any]:
        runtime, state = host.runtime, host.state
        values: dict[str, Any] = {}
        for name, key in self._state.items():
            fields = state if isinstance(state, Mapping) else vars(state)
            if key is None or key in fields:
                values[name] = state if key is None else fields[key]
        if self._store:
            if runtime.store is None:
                raise Refusal("The tool needs a store. Compile the graph with `store=`.")
            values[self._store] = runtime.store
        if self._runtime:
            values[self._runtime] = ToolRuntime(
                state=state,
                context=runtime.context,
                config=config,
                stream_writer=host.write,
                tool_call_id=call,
                store=runtime.store,
                execution_info=runtime.execution_info,
                server_info=runtime.server_info,
            )
        return values
