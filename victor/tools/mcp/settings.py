"""How to reach an MCP server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec

from victor.errors import ConfigurationError
from victor.runtime.limits import require_number
from victor.text import install_command
from victor.tools.folder import Root


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    """The docstring of `MCPServer` explains each field."""

    command: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: Root = None
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    sse: bool = False
    prefix: str = ""
    timeout: float = 300

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ConfigurationError("An MCP server needs either a command or a url.")
        if isinstance(self.command, str):
            raise ConfigurationError(f"An MCP command is a list, such as {self.command.split()}.")
        if self.url and not self.url.startswith(("http://", "https://", "${")):
            raise ConfigurationError("An MCP server's url must start with http:// or https://.")
        if self.env if self.url else self.headers:
            raise ConfigurationError("For an MCP server, env goes with command, headers with url.")
        require_number("An MCP server's timeout", self.timeout, 0.001, whole=False)
        if not find_spec("fastmcp"):
            raise ConfigurationError(f"MCP needs an extra. Run: {install_command('mcp')}")
