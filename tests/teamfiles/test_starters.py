import json
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import validate
from langgraph.checkpoint.memory import InMemorySaver
from ruamel.yaml import YAML

from tests.support.loopback import Loopback
from tests.support.sandbox import needs_sandbox
from victor import ConfigurationError
from victor.teamfiles import TEMPLATES, TeamFile, find_team_files, load_team, spec, write_template
from victor.testing import call
from victor.workspaces import Changes

FILE = Path("team.yaml")


@pytest.fixture
def serve(monkeypatch):
    """Points the real OpenAI client at a scripted server."""

    def serve(server):
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)

    return serve


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_starter_loads_and_fits_the_schema(name):
    write_template(name, FILE, model="ollama:qwen3:8b")
    team = load_team(str(FILE))
    assert team.name == name
    models = set() if name in ("best-of", "pair") else {"ollama:qwen3:8b"}
    assert {member.model for member in team.members} - {None} == models
    validate(YAML(typ="safe").load(FILE), json.loads(spec.json_schema()))


@pytest.mark.parametrize("name", ["code-review", "vote"])
def test_a_starter_runs_as_written(name, serve):
    write_template(name, FILE)
    with Loopback(always="Fine.") as server:
        serve(server)
        assert load_team(str(FILE)).invoke({"task": "Well?"})["result"] == "Fine."


def test_the_research_starter_delegates_a_search(write, serve):
    write("port = 8080\n", "settings.toml")
    write_template("research", FILE)
    order = {"member_id": "documents", "task": "Find the port.", "reason": "It reads."}
    steps = [call("delegate", assignments=[order]), call("search_files", pattern="^port")]
    with Loopback(*steps, always=lambda request: request.messages[-1]["content"]) as server:
        serve(server)
        done = load_team(str(FILE)).invoke({"task": "Which port?"})
    assert "settings.toml:1: port = 8080" in done["result"]


@needs_sandbox
def test_the_fix_tests_starter_goes_on_until_the_command_succeeds(write, serve):
    write("def add(a, b):\n    return a - b\n", "calc.py")
    write_template("fix-tests", FILE)
    check = f"{Path(sys.executable).resolve()} -BSc 'import calc; assert calc.add(2, 3) == 5'"
    write(FILE.read_text().replace("python -m pytest -q", check))
    edits = [call("edit_file", path="calc.py", old=a, new=b) for a, b in ("-*", "*+")]
    app, config = load_team(str(FILE)).graph(InMemorySaver()), {"configurable": {"thread_id": "t"}}
    with Loopback(edits[0], "Tried.", edits[1], "Fixed.") as server:
        serve(server)
        state = app.invoke({"task": "Fix it."}, config)
    assert f"Runs the command `{check}`" in server.requests[0].messages[0]["content"]
    assert "AssertionError" in server.requests[2].messages[-1]["content"]
    assert "a - b" in Path("calc.py").read_text()
    assert Changes.of(state["team_output"]).apply() == ["calc.py"]
    assert "a + b" in Path("calc.py").read_text()


def test_a_starter_overwrites_nothing(write):
    write("mine")
    for name, path, reason in [
        ("vote", FILE, "exists already"),
        ("vote", Path("no/such/team.yaml"), "cannot be written"),
        ("code_review", Path("other.yaml"), "Did you mean 'code-review'"),
    ]:
        with pytest.raises(ConfigurationError, match=reason):
            write_template(name, path)
    assert [(file, file.read_text()) for file in Path().iterdir()] == [(FILE, "mine")]


def test_team_files_are_found_without_running_their_code(write):
    team = "formation: x.py:f\nmembers: []\n"
    write("open('ran', 'w')", "x.py")
    write(f"name: Crew\ndescription: |\n  Helps.\n{team}")
    write(f"{team}\t[", "ops/teams/broken.YML")
    write("members: [a]", "people.yaml")
    write(b"\xff", "binary.yaml")
    for name in (".victor/t.yaml", "node_modules/t.yaml", "a/b/c/t.yaml"):
        write(team, name)
    assert find_team_files(Path()) == [
        TeamFile(FILE, "Crew", "Helps."),
        TeamFile(Path("ops/teams/broken.YML"), "broken", ""),
    ]
    assert not Path("ran").exists()


def test_importing_the_package_is_light():
    code = "import sys, victor.teamfiles; print({'langgraph', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
