"""A team file's portfolio through the real provider clients, against a scripted local server."""

import json

import jsonschema
import pytest
from click.testing import CliRunner
from langchain_core.messages import convert_to_messages

from tests.portfolio.scripts import propose, replier, solve
from tests.support.loopback import PROVIDERS, Loopback
from victor.cli.main import victor
from victor.journal.plain import as_text
from victor.testing import Call, call

TEAM = """
formation:
  type: portfolio
  acceptance: It names the cache.
  verifier: tester
  charters: [{team: a, approach: Look at it all.}]
members: [{id: debugger}, {id: tester}]
"""
SCRIPT = replier({"a": [call("read_portfolio"), propose("split", "a", "xy")], "y": solve()})


def text_of(content):
    if isinstance(content, list):
        return "".join(text_of(part.get("text") or part.get("content")) for part in content)
    return as_text(content or "")


def reply(request):
    """Each call must fit the schema that the client sent for its tool."""
    specs = [tool.get("function", tool) for tool in request.body["tools"]]
    schemas = {spec["name"]: spec.get("parameters") or spec["input_schema"] for spec in specs}
    if "Judgement" in schemas:
        return call("Judgement", accepted=True)
    roles = {"assistant": "ai"}
    said = [(roles.get(m["role"], "human"), text_of(m["content"])) for m in request.messages]
    step = SCRIPT(convert_to_messages(said))
    if isinstance(step, Call):
        jsonschema.validate(step.args, schemas[step.name])
    return step


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_portfolio_splits_with_a_persons_leave_and_verifies(provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "team.yaml").write_text(f"{TEAM}model: {provider}:loopback")
    with Loopback(always=reply) as server:

        def cli(*words):
            return CliRunner().invoke(victor, words, env=server.env, catch_exceptions=False)

        assert cli("run", "team.yaml", "Find the bug.").exit_code == 3, server.problems
        (request,) = json.loads(cli("approvals", "--json").stdout)
        assert cli("approve", request["id"], "--resume").stdout == "the cache\n"
    server.assert_done()
