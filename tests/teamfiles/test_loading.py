import json
import sys
from pathlib import Path

import langchain.chat_models.base
import pytest

from tests.support.loopback import KEY, Loopback
from victor import ConfigurationError, Consensus, Hierarchical, Limits, Parallel, Price
from victor.portfolio.formation import Portfolio
from victor.teamfiles import load_team
from victor.teamfiles.equipment import PROVIDERS
from victor.workspaces.isolation import WorkspaceIsolation

CODE = """
from pydantic import BaseModel
from victor import Member, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

seen = []

class Note(BaseModel):
    text: str

def remember(word: str) -> str:
    seen.append(word)
    return "kept"

def recall(task):
    return f"{task.text} {seen}"

def short_only(args):
    return "allow" if len(args["word"]) < 5 else "deny"

async def last_only(team):
    return await team.ask(team.members[-1], team.task, key="only")

def shout(task):
    return task.upper()

model = ScriptedModel([call("remember", word=w) for w in ("ab", "abcdef")], {"text": "saw"})
team = UnifiedTeamCoordinator("pipeline", [Member("a", model=model), shout])
"""
THREE = "model: openai:m\nmembers: [{id: a}, {id: b}, {id: c}]\n"


def test_python_objects_are_found_beside_the_file_and_share_their_module(write):
    write(CODE, "teams/json.py")
    file = write(
        """
        formation: pipeline
        members:
          - id: first
            model: json.py:model
            tools: [json.py:remember]
            policy: {remember: "json.py:short_only"}
            output: json.py:Note
          - {id: second, agent: "json.py:recall"}
          - {id: third, team: inner/loud.yaml}
        """,
        "teams/team.yaml",
    )
    write(
        """
        formation: ../json.py:last_only
        members: [{id: idle, command: "false"}, {id: loud, agent: ../json.py:shout}]
        """,
        "teams/inner/loud.yaml",
    )
    assert load_team(file).invoke({"task": "Go."})["result"] == "SAW ['AB']"


def test_a_python_team_imports_its_neighbours_and_is_found_from_any_folder(write, monkeypatch):
    write(CODE, "app/parts_of_a_test_team.py")
    write("from parts_of_a_test_team import team", "app/main.py")
    reference = str(Path("app/main.py:team").absolute())
    monkeypatch.chdir("app")
    first, second = load_team(reference, model="openai:other").members
    assert (first.model, second.model) == ("openai:other", None)


@pytest.mark.parametrize(
    ("written", "formation"),
    [
        (
            "{type: Parallel, aggregator: c, min_successes: 1}",
            Parallel(aggregator="c", min_successes=1),
        ),
        ("{type: consensus, quorum: 3, rounds: 1}", Consensus(quorum=3, rounds=1)),
        ("HIERARCHICAL", Hierarchical()),
        (
            "{type: portfolio, acceptance: Right., verifier: c, decider: b, lease: 5,"
            " charters: [{team: a, approach: Guess.}]}",
            Portfolio(
                acceptance="Right.",
                verifier="c",
                decider="b",
                lease=5,
                charters=[{"team": "a", "approach": "Guess."}],
            ),
        ),
    ],
)
def test_formations_take_their_options(write, written, formation):
    assert load_team(write(f"formation: {written}\n{THREE}")).formation == formation


def test_reviewers_and_functions_are_options_too(write):
    write(CODE, "code.py")
    written = "{type: hierarchical, supervisor: b, max_batch: 2, reviewers: [c]}"
    formation = load_team(write(f"formation: {written}\n{THREE}")).formation
    assert (formation.supervisor, formation.max_batch, [*formation.reviewers]) == ("b", 2, ["c"])
    written = "{type: portfolio, acceptance: x, check: code.py:shout, decider: code.py:shout}"
    formation = load_team(write(f"formation: {written}\n{THREE}")).formation
    assert formation.check("a") == formation.decider("a") == "A"


SETTINGS = """
formation: sequential
model:
  name: openai:local
  base_url: http://127.0.0.1:1/v1
  price: {input: 1, output: 2.5}
  context_tokens: 8000
  options: {temperature: 0}
limits: {max_parallel: 2, max_model_calls: null}
workspace: {root: src, ignore: ["*.bin"]}
members:
  - &first
    id: a
    timeout: 30
    cache: false
    working_tokens: 4000
    max_repeats: 9
    tools:
      - shell: {timeout: 5}
      - mcp: {command: [serve]}
    policy: {from_the_server: allow}
  - <<: *first
    id: b
    model: anthropic:far
    policy:
  - id: c
    team: {formation: parallel, workspace: isolated, members: [{id: d}]}
"""


def test_settings_reach_the_team_and_paths_are_relative_to_the_file(write):
    team = load_team(write(SETTINGS, "sub/crew.yaml"))
    a, b, d = (team.everyone[path] for path in ("a", "b", "c/d"))
    assert team.name == "crew"
    assert team.limits == Limits(max_parallel=2, max_model_calls=None)
    assert team.workspace == WorkspaceIsolation(Path("sub/src").absolute(), ignore=["*.bin"])
    assert a.model_options == {"base_url": "http://127.0.0.1:1/v1", "temperature": 0}
    assert (d.model, d.price, d.context_tokens) == ("openai:local", Price(1, 2.5), 8000)
    assert (b.model, b.model_options, b.timeout, b.policy) == ("anthropic:far", {}, 30, {})
    assert (a.cache, a.working_tokens, a.max_repeats) == (False, 4000, 9)
    assert "after 5 s" in a.tools[0].description
    assert a.tools[1].cwd == Path("sub").absolute()


def test_another_model_keeps_only_the_settings_that_still_hold(write):
    def nested(model):
        member = load_team(write(SETTINGS), model=model).everyone["c/d"]
        return member.model, "base_url" in member.model_options, bool(member.price)

    assert nested("openai:local") == ("openai:local", True, True)
    assert nested("OpenAI:other") == ("openai:other", True, False)
    assert nested("anthropic:other") == ("anthropic:other", False, False)
    bare = write("formation: pipeline\nmembers: [{id: a}]")
    assert load_team(bare, model="openai:m").members[0].model == "openai:m"


CLEAN = """formation: pipeline
model: openai:m
members:
  - id: rédacteur
    description: 2027-01-04
    instructions: |
      Écris 🙂
      no
    tools: [shell]
    policy: {shell: deny}
"""
AS_JSON = {
    "formation": "pipeline",
    "model": "openai:m",
    "members": [
        {"id": "rédacteur", "description": "2027-01-04", "instructions": "Écris 🙂\nno\n"}
        | {"tools": ["shell"], "policy": {"shell": "deny"}}
    ],
}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        f"---\n{CLEAN.rstrip()}",
        CLEAN.replace("pipeline", "PipeLine").replace("deny", "DENY"),
        json.dumps(AS_JSON),
    ],
)
def test_a_file_loads_the_same_however_it_was_saved(write, text):
    team = load_team(write(text.encode()))
    (member,) = team.members
    assert team.kind == "pipeline"
    for key in ("id", "description", "instructions", "policy"):
        assert getattr(member, key) == AS_JSON["members"][0][key]


def test_a_local_server_gets_the_key_from_the_named_variable(write, monkeypatch):
    with Loopback("Hello.") as server:
        model = {"name": "openai:m", "base_url": f"{server.url}/v1", "api_key_env": "LOCAL_KEY"}
        team = load_team(write(json.dumps({**AS_JSON, "model": model})))
        with pytest.raises(ConfigurationError, match="LOCAL_KEY"):
            team.invoke({"task": "Hi."})
        monkeypatch.setenv("LOCAL_KEY", KEY)
        assert team.invoke({"task": "Hi."})["result"] == "Hello."
    assert [request.key for request in server.requests] == [KEY]


@pytest.mark.parametrize(
    ("model", "fix"), [("openai:m", "OPENAI_API_KEY"), ("groq:m", "pip install.*langchain-groq")]
)
def test_a_missing_key_or_package_shows_at_the_start_of_a_run(write, model, fix):
    team = load_team(write(CLEAN), model=model)
    with pytest.raises(ConfigurationError, match=fix):
        team.invoke({"task": "Hi."})


def test_a_tilde_is_the_home_folder_in_every_path(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write("def echo(task):\n    return task\n", "home/agents.py")
    write("formation: pipeline\nmembers: [{id: a, agent: '~/agents.py:echo'}]", "home/inner.yaml")
    file = write("""
        formation: pipeline
        workspace: {directory: ~/runs}
        members: [{id: inner, team: ~/inner.yaml}]
    """)
    assert load_team(file).workspace.directory == tmp_path / "home/runs"


def test_the_providers_are_langchains():
    assert set(PROVIDERS) == set(langchain.chat_models.base._BUILTIN_PROVIDERS)


def test_an_installed_provider_that_is_newer_than_the_list_is_accepted(write):
    write("", "langchain_newcomer.py")
    sys.path.append(str(Path.cwd()))
    file = write("formation: pipeline\nmembers: [{id: a, model: 'newcomer:m'}]")
    assert load_team(file).members[0].model == "newcomer:m"


@pytest.mark.parametrize(("provider", "path"), [("openai", "/v1"), ("anthropic", "")])
def test_the_providers_own_key_does_not_go_to_another_server(write, monkeypatch, provider, path):
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", KEY)
    with Loopback("Hello.") as server:
        model = {"name": f"{provider}:m", "base_url": server.url + path}
        load_team(write(json.dumps({**AS_JSON, "model": model}))).invoke({"task": "Hi."})
    assert KEY not in server.requests[0].key
