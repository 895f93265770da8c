import json
import sys
from pathlib import Path

import pytest

from victor import ConfigurationError
from victor.teamfiles import TeamFileError, load_team
from victor.tools import mcp_servers

NOTES = {
    "command": "${NOTES_PYTHON}",
    "args": ["${NOTES_SCRIPT:-notes_server.py}"],
    "cwd": str(Path(__file__).parent),
    "env": {"OWNER": "${NOTES_OWNER:-nobody}", "PORT": 8080},
}
TEAM = "formation: pipeline\nmodel: openai:x\nmembers:\n  - id: a\n    tools:\n      - mcp: {}\n"


async def test_a_listed_server_starts_with_its_variables(put, monkeypatch):
    monkeypatch.setenv("NOTES_PYTHON", sys.executable)
    listed = {"notes": NOTES, "old": {"command": "false", "disabled": True}}
    (server,) = mcp_servers(put(".mcp.json", "\ufeff" + json.dumps({"mcpServers": listed})))
    async with server.open() as tools:
        setting = next(tool for tool in tools if tool.name == "notes_setting")
        assert (await setting.ainvoke({"name": "OWNER"}))[0]["text"] == "nobody"


def test_a_team_file_takes_all_servers_or_some(put):
    listed = {"notes": NOTES, "docs": {"type": "sse", "url": "${DOCS_URL}"}}
    put(".mcp.json", json.dumps({"mcpServers": listed}))

    def servers(entry):
        (member,) = load_team(str(put("team.yaml", TEAM.format(entry)))).members
        return [(server.prefix, server.sse) for server in member.tools]

    assert servers(".mcp.json") == [("notes_", False), ("docs_", True)]
    assert servers("{file: .mcp.json, only: [docs]}") == [("docs_", True)]
    with pytest.raises(TeamFileError, match=r"team.yaml:6: .*Did you mean 'docs'"):
        servers("{file: .mcp.json, only: [doc]}")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"mcpServers": {},}', "not a UTF-8 JSON file"),
        ('{"notes": {}}', 'under "mcpServers"'),
        ('{"mcpServers": {"a": {}}}', "'a' .* either a command or a url"),
        ('{"servers": {"a": {"command": "x", "args": "y"}}}', r"'a' .*\$.args"),
    ],
)
def test_a_wrong_file_says_why(put, text, reason):
    with pytest.raises(ConfigurationError, match=reason):
        mcp_servers(put(".mcp.json", text))
