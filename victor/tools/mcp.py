"""The tools of an MCP server, over stdio or HTTP."""

import asyncio
import os
import re
import tempfile
import warnings
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from langchain_core.tools import BaseTool, ToolException

from victor.errors import ConfigurationError
from victor.members.traits import with_traits
from victor.runtime.assignment import Refusal
from victor.runtime.limits import require_number
from victor.runtime.signals import OutcomeUnknown
from victor.text import describe, install_command, redact
from victor.tools.folder import Root

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_START_SECONDS = 120
_LOG_TAIL = 1000


@dataclass(frozen=True, kw_only=True)
class MCPServer:
    """Stands among a member's tools for all those of a server. They ask unless policy allows them.

    Give the `command` that starts the server, or its `url`. In the values of `env` and `headers`,
    `${NAME}` is that environment variable.
    """

    command: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: Root = None
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    prefix: str = ""
    """Put before each tool's name, to tell it from another tool of that name."""
    timeout: float = 300
    """Seconds to wait for one call."""

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ConfigurationError("An MCP server needs either a command or a url.")
        if isinstance(self.command, str):
            raise ConfigurationError(f"An MCP command is a list, such as {self.command.split()}.")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ConfigurationError("An MCP server's url must start with http:// or https://.")
        if self.env if self.url else self.headers:
            raise ConfigurationError("For an MCP server, env goes with command, headers with url.")
        require_number("An MCP server's timeout", self.timeout, 0.001, whole=False)
        if not find_spec("fastmcp"):
            raise ConfigurationError(f"MCP needs an extra. Run: {install_command('mcp')}")

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Sequence[BaseTool]]:
        link = _Link(self)
        try:
            yield [link.offer(tool) for tool in (await link.tools()).values()]
        finally:
            await link.sessions.aclose()


class _Link:
    """The connection of one assignment. After it is lost, the next call makes a new one."""

    def __init__(self, server: MCPServer) -> None:
        self.sessions = AsyncExitStack()
        self._server = server
        self._tools: dict[str, Any] | None = None
        self._connecting = asyncio.Lock()
        self._secrets: list[str] = []

    async def tools(self) -> dict[str, Any]:
        async with self._connecting:
            if self._tools is None:
                self._tools = {tool.name: tool for tool in await self._connect()}
            return self._tools

    def offer(self, tool: BaseTool) -> BaseTool:
        async def call(**args: Any) -> Any:
            try:
                return await (await self.tools())[tool.name].coroutine(**args)
            except ToolException as error:
                text = redact(str(error), self._secrets)
                if not _is_unanswered(error.__cause__):
                    raise Refusal(text) from error
                self._tools = None
                raise OutcomeUnknown(text) from error

        update = {"name": self._server.prefix + tool.name, "coroutine": call}
        return with_traits(tool.model_copy(update=update), policy="ask")

    async def _connect(self) -> list[BaseTool]:
        from fastmcp import Client
        from fastmcp.client.transports import StdioTransport, StreamableHttpTransport

        with warnings.catch_warnings(action="ignore"):  # LangChain calls this module a beta.
            from langchain.mcp import MCPAdapter

        server = self._server
        # A server's own messages would garble the terminal. They matter only if it fails to start.
        log = self.sessions.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
        transport: StdioTransport | StreamableHttpTransport
        if server.url:
            name = re.sub(r"//[^/]*@|[?#].*", lambda m: "//" * ("@" in m[0]), server.url)
            transport = StreamableHttpTransport(server.url, self._filled(server.headers))
        else:
            name, *args = server.command
            cwd, env = os.fspath(server.cwd or "."), self._filled(server.env)
            transport = StdioTransport(name, args, env, cwd, keep_alive=False, log_file=log)
        adapter = MCPAdapter(Client(transport, timeout=server.timeout, init_timeout=_START_SECONDS))
        try:
            await self.sessions.enter_async_context(adapter)
            return await adapter.list_tools()
        except Exception as error:
            log.seek(0)
            said = redact(log.read(), self._secrets)[-_LOG_TAIL:]
            reason = describe(error, self._secrets).replace(server.url or name, name)
            raise ConfigurationError(
                f"The MCP server {name} is not available. {reason}\n{said}".strip()
            ) from None

    def _filled(self, values: Mapping[str, str]) -> dict[str, str]:
        def variable(match: re.Match[str]) -> str:
            if match[1] not in os.environ:
                raise ConfigurationError(f"An MCP server needs {match[1]}, which is not set.")
            self._secrets.append(os.environ[match[1]])
            return os.environ[match[1]]

        return {name: _VARIABLE.sub(variable, value) for name, value in values.items()}


def _is_unanswered(cause: BaseException | None) -> bool:
    """Whether a call failed with no word from the server, which may yet have carried it out."""
    from mcp import MCPError
    from mcp.types import CONNECTION_CLOSED, REQUEST_TIMEOUT

    if isinstance(cause, MCPError):
        return cause.code in (CONNECTION_CLOSED, REQUEST_TIMEOUT)
    return cause is not None
