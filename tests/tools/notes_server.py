"""A real MCP server: over stdio, or over HTTP on the listening socket that it is handed."""

import os
import socket
import sys

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("notes")
notes = []


@server.tool()
def add_note(text: str) -> str:
    """Keep a note."""
    if not text:
        raise ToolError("A note needs text.")
    notes.append(text)
    return f"{len(notes)} kept"


@server.tool()
def setting(name: str, context: Context) -> str:
    """A header, an environment variable, or the process id."""
    request = context.request_context.request
    return {**(request.headers if request else os.environ), "pid": str(os.getpid())}.get(name, "-")


@server.tool()
async def stall() -> str:
    """Never answer."""
    await anyio.sleep_forever()


@server.tool()
def crash() -> str:
    """Die in the middle of a call."""
    os._exit(1)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    else:
        listener = socket.socket(fileno=int(sys.argv[1]))
        uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run(
            [listener]
        )
