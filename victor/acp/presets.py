"""What is particular to each known agent: how to start it, and how to make it ask."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

Reporting: TypeAlias = Literal["nothing", "tokens", "cost"]

SETTINGS = {".claude", ".codex", ".gemini", ".opencode", ".mcp.json"}
SETTINGS |= {"opencode.json", "opencode.jsonc"}
"""The files and folders of a project in which an agent could give itself more rights."""


@dataclass(frozen=True, kw_only=True)
class Preset:
    command: tuple[str, ...] = ()
    mode: str = ""
    """The session mode in which it asks before it changes anything."""
    reports: Reporting = "nothing"
    restarts_cost: bool = False
    """Whether its running cost is that of its process. The protocol's is that of the session."""
    titles_are_commands: bool = False
    """Whether a command comes as its call's title. To the protocol, a title is only a label."""
    variables: tuple[str, ...] = ()
    """The beginnings of the names of its own environment variables."""
    asking: Callable[[Mapping[str, str]], dict[str, str]] = lambda environment: {}
    """Given its environment, the variables that make it ask."""
    meta: Mapping[str, Any] = field(default_factory=dict)
    """Its own options for a session."""
    without_tools: str = "Check that its settings let it use MCP servers."
    install: str = "Install it, or give its absolute path."
    login: str = "Log in with the agent's own command."


def _opencode_asks(environment: Mapping[str, str]) -> dict[str, str]:
    """An agent's rules outrank the user's, and it shows as a mode, which can be confirmed.

    Its subagents would not be under these rules, so it gets none.
    """
    reading = dict.fromkeys(("glob", "grep", "list", "lsp", "skill", "todowrite"), "allow")
    read = {"*": "allow", "*.env": "ask", "*.env.*": "ask"}
    rules = {"*": "ask", **reading, "read": read, "task": "deny", "question": "deny"}
    config = json.loads(environment.get("OPENCODE_CONFIG_CONTENT") or "{}")
    config.setdefault("agent", {})["victor"] = {"mode": "primary", "permission": rules}
    return {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}


# A rule that asks outranks one that allows in the user's or the project's settings.
_CLAUDE_ASKS = {"permissions": {"ask": ["Bash", "Edit", "Write", "NotebookEdit", "WebFetch"]}}

PRESETS = {
    "claude": Preset(
        command=("claude-agent-acp",),
        mode="default",
        reports="cost",
        restarts_cost=True,
        variables=("ANTHROPIC_", "CLAUDE_", "DISABLE_"),
        meta={"claudeCode": {"options": {"settings": _CLAUDE_ASKS}}},
        install="Run: npm install -g @agentclientprotocol/claude-agent-acp",
        login="Run: claude-agent-acp --cli auth login",
    ),
    "codex": Preset(
        command=("codex-acp",),
        mode="read-only",
        reports="tokens",
        variables=("CODEX_", "OPENAI_"),
        asking=lambda environment: {"INITIAL_AGENT_MODE": "read-only"},
        install="Run: npm install -g @agentclientprotocol/codex-acp",
        login="Run: codex-acp cli login",
    ),
    "gemini": Preset(
        command=("gemini", "--acp"),
        mode="default",
        reports="tokens",
        titles_are_commands=True,
        variables=("GEMINI_", "GOOGLE_"),
        without_tools="It uses MCP servers only in a trusted folder. Run gemini there to trust it.",
        install="Run: npm install -g @google/gemini-cli",
        login="Run gemini once, and sign in.",
    ),
    # Of all the model calls that a prompt takes, it reports the tokens of the last alone.
    "opencode": Preset(
        command=("opencode", "acp"),
        mode="victor",
        variables=("OPENCODE_",),
        asking=_opencode_asks,
        install="Run: npm install -g opencode-ai",
        login="Run: opencode auth login",
    ),
}
