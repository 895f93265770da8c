"""Built-in tools: files, git, a shell, skills, MCP servers, waits, and questions for the user.

They work in the run's `workspace`, else in the root they were built with, else in the current
folder.
"""

from victor.tools.asking import ask_person
from victor.tools.commands import shell_tool
from victor.tools.files import file_tools
from victor.tools.git import git_tools
from victor.tools.mcp import MCPServer, mcp_servers
from victor.tools.runner import command_agent
from victor.tools.skills import skill_tool
from victor.tools.waiting import sleep, wait_for_event

__all__ = [
    "MCPServer",
    "ask_person",
    "command_agent",
    "edit_file",
    "file_tools",
    "git_diff",
    "git_log",
    "git_status",
    "git_tools",
    "list_files",
    "mcp_servers",
    "read_file",
    "read_skill",
    "search_files",
    "shell",
    "shell_tool",
    "skill_tool",
    "sleep",
    "wait_for_event",
    "write_file",
]

read_file, list_files, search_files, write_file, edit_file = file_tools()
git_status, git_diff, git_log = git_tools()
read_skill = skill_tool()
shell = shell_tool()
