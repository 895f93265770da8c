"""An MCP server as a set of tools. Nothing here needs the extra until a server is opened."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from langchain_core.tools import BaseTool

from victor.tools.mcp.settings import ServerSettings


@dataclass(frozen=True, kw_only=True)
class MCPServer(ServerSettings):
    """Stands among a member's tools for all those of a server. They ask unless policy allows them.

    Give the `command` that starts the server, or its `url`. In either, and in the values of `env`
    and `headers`, `${NAME}` is that environment variable, and `${NAME:-text}` has a default.
    """

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[BaseTool]]:
        from victor.tools.mcp.connection import Connection
        from victor.tools.mcp.tool import tools_of

        async with aclosing(Connection(self)) as connection:
            yield await tools_of(connection, self.prefix)
