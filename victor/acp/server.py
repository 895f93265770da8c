"""The private MCP server through which an agent gets its formation's tools."""

import asyncio
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from acp import RequestError
from acp.connection import Connection

from victor.acp import relay
from victor.acp.process import AgentProcess
from victor.acp.reports import SERVER

TOOL_CALL = "tools/call"

_VERSION = "2025-06-18"


async def serve(process: AgentProcess, tools: Sequence[dict[str, Any]]) -> asyncio.Event:
    """Offer `tools` to the sessions of `process`, in whose inbox their calls arrive.

    It listens on a socket in a folder that only this user can open, and on no port. The event is
    set once the agent has asked for the tools.
    """
    listed = asyncio.Event()

    async def answer(method: str, params: Any, is_notification: bool) -> Any:
        if method == "initialize":
            about = {"name": SERVER, "version": "1"}
            return {"protocolVersion": _VERSION, "capabilities": {"tools": {}}, "serverInfo": about}
        if method == "tools/list":
            listed.set()
            return {"tools": tools}
        if method == TOOL_CALL:
            text, has_failed = await process.post(method, params)
            return {"content": [{"type": "text", "text": text}], "isError": has_failed}
        if method == "ping" or is_notification:
            return {}
        raise RequestError.method_not_found(method)

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError), closing(writer):
            async with Connection(answer, writer, reader) as connection:
                await connection.main_loop()

    path = str(Path(process.enter_context(tempfile.TemporaryDirectory(prefix="victor-")), "mcp"))
    process.callback((await asyncio.start_unix_server(talk, path)).close)
    arguments = ["-I", "-S", relay.__file__, path]
    process.servers.append(
        {"name": SERVER, "command": sys.executable, "args": arguments, "env": []}
    )
    return listed
