"""A real MCP server: over stdio, or over HTTP on the listening socket that it is handed."""

import json
import os
import socket
import sys
from typing import Annotated

import anyio
import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse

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


@server.tool()
def count(text: str) -> int:
    """How often a note was kept."""
    return notes.count(text)


@server.tool(name="notes.echo")
def echo(config: dict | None = None, run_manager: str = "") -> str:
    """Say what arrived."""
    return json.dumps([config, run_manager])


@server.tool()
def result(blocks: list[dict], structured: dict | None = None) -> types.CallToolResult:
    """Return whatever it is told to."""
    return types.CallToolResult.model_validate({"content": blocks, "structuredContent": structured})


@server.tool()
def reject(code: int, data: dict | None = None) -> str:
    """Answer with a JSON-RPC error."""
    raise MCPError(code, "Not today.", data)


class Seats(BaseModel):
    seats: int


def ask_seats(trip: str) -> Elicit[Seats]:
    notes.append(f"quoted {trip}")
    return Elicit(f"How many seats at {100 + notes.count(f'dearer {trip}')} each?", Seats)


@server.tool()
def book(trip: str, wanted: Annotated[Seats, Resolve(ask_seats)]) -> str:
    """Ask a person, and then book."""
    notes.append(trip)
    return f"{wanted.seats} booked"


def behind_gateway(app):
    """With the header `x-old`, the server has only the protocol with sessions.

    A note `before 401`, `after 502` or `expire` makes the gateway fail in that way.
    """
    expired = set()

    async def gateway(scope, receive, send):
        if scope.get("method") != "POST":
            return await app(scope, receive, send)
        request = Request(scope, receive)
        body, headers = await request.body(), request.headers
        message, unread = json.loads(body), [{"type": "http.request", "body": body}]
        arguments = message.get("params", {}).get("arguments", {})
        is_note = message.get("params", {}).get("name") == "add_note"
        when, _, status = (arguments["text"] if is_note else "").partition(" ")

        async def again():
            return unread.pop() if unread else await receive()

        async def lose(event):
            pass

        if "x-old" in headers and message.get("method") == "server/discover":
            error = {"code": types.METHOD_NOT_FOUND, "message": "Unknown."}
            reply = JSONResponse({"jsonrpc": "2.0", "id": message["id"], "error": error})
            return await reply(scope, receive, send)
        if when == "expire" and not expired:
            expired.add(headers["mcp-session-id"])
        if headers.get("mcp-session-id") in expired:
            when, status = "before", 404
        if "x-stranger" in headers:
            when, status = "before", 401
        if when not in ("before", "after"):
            return await app(scope, again, send)
        if when == "after":
            await app(scope, again, lose)
        return await HTMLResponse("<h1>Gateway</h1>", int(status))(scope, receive, send)

    return gateway


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    else:
        app = behind_gateway(server.streamable_http_app())
        listener = socket.socket(fileno=int(sys.argv[1]))
        uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
