"""An MCP server as a set of tools. Nothing here needs the extra until a server is opened."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass

from langchain_core.tools import BaseTool

from victor.tools.mcp.settings import ServerSettings


@dataclass(frozen=True, kw_only=True)
class MCPServer(ServerSettings):
    """Stands among a member's tools for all those of a server. They ask unless policy allows them.

    In `command`, `url` and the values of `env` and `headers`, `${NAME}` is that environment
    variable, and `${NAME:-text}` has a default.

    Args:
        command: The program and arguments that start a server over stdio.
        env: Its variables. Of your own it gets only basics, such as `PATH` and `HOME`.
        cwd: The folder in which it starts.
        url: In place of `command`, the address of a server over streamable HTTP.
        headers: Sent to `url` with each request.
        sse: The `url` speaks the older transport, with server-sent events.
        prefix: Put before each tool's name, to tell it from another tool of that name.
        timeout: Seconds to wait for one call.

    Raises:
        ConfigurationError: There is not exactly one of `command` and `url`, the other options do
            not fit it, or the extra `mcp` is not installed.
    """

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[BaseTool]]:
        from victor.tools.mcp.connection import Connection
        from victor.tools.mcp.tool import tools_of

        async with aclosing(Connection(self)) as connection:
            yield await tools_of(connection, self.prefix)
