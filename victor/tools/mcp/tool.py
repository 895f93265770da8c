"""A server's tool as a LangChain tool."""

import warnings
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from langchain_core.tools import BaseTool
from mcp.types import CallToolResult

from victor.calls.traits import with_traits
from victor.members.replies import legal_name
from victor.text import digest
from victor.tools.mcp.connection import Connection
from victor.tools.mcp.results import content_of

_LONGEST_NAME = 64
_SUFFIX = 8


class MCPTool(BaseTool):
    """Not a `StructuredTool`, which would keep an argument named `config` for itself."""

    send: Callable[[dict[str, Any]], Awaitable[CallToolResult]]

    def _run(self, /, *_: Any, **args: Any) -> Any:
        raise NotImplementedError(f"The MCP tool {self.name} is async. Call it with ainvoke.")

    async def _arun(self, /, *_: Any, **args: Any) -> Any:
        result = await self.send(args)
        data = result.structured_content
        return content_of(result), None if data is None else {"structured_content": data}


async def tools_of(connection: Connection, prefix: str) -> list[BaseTool]:
    with warnings.catch_warnings(action="ignore"):  # LangChain calls this module a beta.
        from langchain.mcp import as_langchain_tool

    client = await connection.client()
    listed = [await as_langchain_tool(tool, client) for tool in connection.tools]
    tools = [
        MCPTool(
            name=name,
            description=tool.description,
            args_schema=tool.args_schema,
            metadata=tool.metadata,
            response_format="content_and_artifact",
            send=partial(connection.call, tool.name),
        )
        for tool, name in zip(listed, names_for([prefix + t.name for t in listed]), strict=True)
    ]
    return [with_traits(tool, policy="ask") for tool in tools]


def names_for(names: Sequence[str]) -> list[str]:
    """Names that providers take. One that is cut, or would match another, ends in a digest."""
    uses = Counter(map(legal_name, names))

    def offered(name: str) -> str:
        legal = legal_name(name)
        if legal == name or (uses[legal] == 1 and len(name) <= _LONGEST_NAME):
            return legal
        return f"{legal[: _LONGEST_NAME - _SUFFIX - 1]}_{digest(name, length=_SUFFIX)}"

    return [*map(offered, names)]
