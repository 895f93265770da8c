"""Built-in tools: files, a shell and MCP servers.

They work in the run's `workspace`, else in the root they were built with, else in the current
folder.
"""

from victor.tools.commands import shell_tool
from victor.tools.files import file_tools
from victor.tools.mcp import MCPServer
from victor.tools.runner import command_agent

__all__ = [
    "MCPServer",
    "command_agent",
    "edit_file",
    "file_tools",
    "list_files",
    "read_file",
    "search_files",
    "shell",
    "shell_tool",
    "write_file",
]

read_file, list_files, search_files, write_file, edit_file = file_tools()
shell = shell_tool()
