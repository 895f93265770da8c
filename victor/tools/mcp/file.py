"""The servers of a `.mcp.json`, the file in which other agents and editors keep them too."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import msgspec

from victor.errors import ConfigurationError
from victor.text import nearest
from victor.tools.mcp.server import MCPServer

MCP_FILE = ".mcp.json"


class _Entry(msgspec.Struct):
    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    command: str = ""
    args: list[str | int] = []
    env: dict[str, str | int] = {}
    cwd: str = "."
    url: str | None = None
    headers: dict[str, str] = {}
    disabled: bool = False


class _File(msgspec.Struct, rename="camel"):
    mcp_servers: dict[str, msgspec.Raw] | None = None
    servers: dict[str, msgspec.Raw] | None = None


def mcp_servers(
    file: str | os.PathLike[str] = MCP_FILE, *, only: Collection[str] | None = None
) -> list[MCPServer]:
    """Read the servers of a `.mcp.json`. None is started yet.

    A server's tools are named `SERVER_TOOL`, and its command runs in the file's folder.

    Args:
        file: The file. It can name any program, so give only one that you trust.
        only: The names of the servers to take. By default, all that are not disabled.

    Raises:
        ConfigurationError: The file cannot be read, or a server is missing or wrong.
    """
    try:
        listed = msgspec.json.decode(Path(file).read_text("utf-8-sig"), type=_File)
    except OSError as error:
        raise ConfigurationError(f"{file} cannot be read: {error.strerror}.") from error
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ConfigurationError(f"{file} is not a UTF-8 JSON file of servers: {error}.") from None
    entries = listed.servers if listed.mcp_servers is None else listed.mcp_servers
    if entries is None:
        raise ConfigurationError(f'{file} lists no servers. Put them under "mcpServers".')
    servers = []
    for name in entries if only is None else only:
        if name not in entries:
            raise ConfigurationError(f"{file} has no server {name!r}. {nearest(name, entries)}")
        try:
            entry = msgspec.json.decode(entries[name], type=_Entry)
            if only or not entry.disabled:
                servers.append(_server(name, entry, Path(file).absolute().parent))
        except (msgspec.DecodeError, ConfigurationError) as error:
            raise ConfigurationError(f"The server {name!r} in {file} is wrong. {error}") from None
    return servers


def _server(name: str, entry: _Entry, folder: Path) -> MCPServer:
    return MCPServer(
        command=[entry.command, *map(str, entry.args)] if entry.command else (),
        env={variable: str(value) for variable, value in entry.env.items()},
        cwd=folder / entry.cwd,
        url=entry.url,
        headers=entry.headers,
        sse=entry.type == "sse",
        prefix=f"{name}_",
    )
