"""The tools of an MCP server, over stdio or HTTP."""

from victor.tools.mcp.file import mcp_servers
from victor.tools.mcp.server import MCPServer

__all__ = ["MCPServer", "mcp_servers"]
