"""Coding agents as members, over the Agent Client Protocol. `adr/coding-agents.md` has reasons."""
