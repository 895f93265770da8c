import copy
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from victor.teamfiles import TeamFileError, document, load_team, loader, spec

SCHEMA = Path(__file__).parents[2] / "docs/team.schema.json"
MODEL = "formation: pipeline\nmodel: openai:m\n"


def test_every_mistake_is_reported_at_once(write, mistakes, snapshot):
    write("def lookup(word: str): ...\nlimit = 3\n", "tools.py")
    write("x = 1\nimport not_installed_anywhere\n", "broken.py")
    write("formation: votes\nmembers: []\n", "inner.yaml")
    file = write(
        """
        formation:
          type: Parallel
          aggregator: editer
          min_successes: 0
          rounds: 2
        model:
          name: opnai:m
          base_url: localhost:1234
          api_key_env: sk-made-up-key
          options: {api_key: sk-made-up-key}
          price: {input: 1}
        limits:
          max_parallel: 0
          max_cost: $5
          max_tokens: -1
          max_modelcalls: 3
        workspace: isolate
        members:
          - id: writer
            instrutions: Write.
            tools: [read_file, shell, shell]
            policy:
              shel: ask
              read_file: no
              read_file: alow
          - id: editor
            model: gpt
            timeout: soon
            output: tools.py:limit
            tools:
              - read_fle
              - tools.py:lokup
              - tool.py:lookup
              - broken.py:x
              - mcp: {command: serve now}
              - mcp:
                url: http://127.0.0.1:1
          - id: writer
            agent: tools.py:lookup
            tools: [shell]
          - {id: a/b, team: inner.yaml}
          - {id: 7, policy: ask}
          - just a name
        """
    )
    assert "\n".join(mistakes(file)) == snapshot


@pytest.mark.parametrize(
    ("content", "report"),
    [
        ("", ": The file is empty"),
        ("- a", ":1: A team must be a mapping, not a list"),
        ("formation: pipeline\nmember: []", ":2: Unknown key 'member'. Did you mean 'members'?"),
        ("formation: pipeline\nmembers: [{id: a}]", ":2: This member has no `model`"),
        (
            "formation: {rounds: 1}\nmembers: [{id: a, command: x}]",
            ":1: Give the formation a `type`",
        ),
        (
            "formation: reflection\nmembers: [{id: a, command: x}]",
            ":1: Reflection takes a generator",
        ),
        (
            MODEL + "members: [{id: a, model: 'ollama:m'}]\nlimits: {max_cost: 1}",
            ":4: max_cost cannot be kept",
        ),
        (MODEL + "members: [{id: a, team: ./team.yaml}]", ":3: ./team.yaml would be a member of"),
        (MODEL + "members: [{id: a, command: x, policy: {}}]", ":3: 'policy' has no effect"),
        (
            MODEL + "members:\n- id: a\n  team: {formation: pipeline, members: [{id: b}],\n"
            "    workspace: isolated}",
            ":6: A nested team is isolated only if",
        ),
        ("a:\n\tb: 1", ":2: This is not valid YAML: found character '\\t'"),
        ("a: 1\nb: Note: this", ":2: This is not valid YAML: mapping values"),
        ("a: 1\n---\nb: 2", ":2: This is not valid YAML: but found another document"),
        ("a:\xa01\nb: 2", ":1: This line has a non-breaking space"),
        (
            MODEL + "members: [{id: a, timeout: '5'}]",
            ":3: 'timeout' must be a number, not '5'. Take",
        ),
        ("a: *gone", ":1: This is not valid YAML: found undefined alias"),
        ("a: 1\nb: \x07", ":2: YAML does not allow the character U+0007"),
        ("a: {{name}}", ":1: A key must be text"),
        ("a: !!python/name:os.getcwd", ":1: Team files have no tags"),
        ("a: !!int many", ":1: The value 'many' cannot be read"),
        ("a: 1\nb: é".encode("latin-1"), ":2: This is not UTF-8"),
        ("a: 1".encode("utf-16"), ":1: This is not UTF-8"),
        ("a: &a [*a]", ":1: Values are nested more than 64 deep"),
        pytest.param("- " * 5000, ": Values are nested more than 64 deep", id="deep"),
        pytest.param("#" * (document.LARGEST + 1), ": A team file may hold at most", id="large"),
        pytest.param(
            "[&a0 [x], " + ", ".join(f"&a{n + 1} [*a{n}, *a{n}]" for n in range(40)) + "]",
            ":1: With aliases expanded there are over 50,000 values",
            id="aliases",
        ),
    ],
)
def test_one_mistake_gives_one_report(write, mistakes, content, report):
    (found,) = mistakes(write(content))
    assert found.startswith(f"team.yaml{report}")


def test_a_portfolios_charters_are_checked_line_by_line(write, mistakes):
    text = """
        model: openai:m
        members: [{id: ann}, {id: judge}]
        formation:
          type: portfolio
          acceptance: Proved.
          verifier: judge
          charters:
            - team: first
              approach: Count.
              members: [an]
        """
    assert mistakes(write(text)) == ["team.yaml:10: No team can have 'an'. Did you mean 'ann'?"]
    assert mistakes(write(text.replace("approach", "aproach"))) == [
        "team.yaml:9: Unknown key 'aproach'. Did you mean 'approach'?"
    ]


def test_parsing_stops_at_the_limit_of_values(write, mistakes, monkeypatch):
    monkeypatch.setattr(document, "MOST_VALUES", 10)
    (found,) = mistakes(write("[" + "1, " * 20 + "never closed"))
    assert "values" in found


def test_a_function_whose_arguments_no_model_can_give_is_not_a_tool(write, mistakes):
    write("class Db: ...\ndef query(db: Db): ...\n", "db.py")
    (found,) = mistakes(write(MODEL + "members: [{id: a, tools: [db.py:query]}]"))
    assert found.startswith("team.yaml:3: db.py:query cannot be made a tool.")


def test_references_that_lead_nowhere(write, mistakes):
    write(MODEL + "members: [{id: a}]")
    write("crew = 1\n", "a.py")
    write("x = 1\nx = (\n", "syntax.py")
    write("raise SystemExit(3)\n", "script.py")
    for reference, report in {
        "tem.yaml": "tem.yaml: There is no file 'tem.yaml'. Did you mean 'team.yaml'?",
        "a.py": "a.py: a.py needs a name, as in a.py:object. Choose from: crew.",
        "a.py:crew": "a.py:crew: a.py:crew is not a UnifiedTeamCoordinator.",
        "syntax.py:x": "syntax.py:2: SyntaxError",
        "script.py:x": "script.py:1: SystemExit: 3",
    }.items():
        assert mistakes(reference)[0].startswith(report)
    assert "Did you mean 'openai'?" in mistakes("team.yaml", model="opnai:m")[0]


def test_files_that_name_each_other_are_bounded(write, mistakes, monkeypatch):
    monkeypatch.setattr(loader, "MOST_MEMBERS", 100)
    for n in range(20):
        members = [{"id": id, "team": f"{n + 1}.yaml"} for id in "abc"]
        write(json.dumps({"formation": "parallel", "members": members}), f"{n}.yaml")
    report = "\n".join(mistakes("0.yaml"))
    assert "nested more than 16 deep" in report
    assert "at most 100 members" in report


def test_the_published_schema_is_current():
    """To renew it: python -m victor.teamfiles.spec > docs/team.schema.json"""
    assert json.loads(SCHEMA.read_text()) == json.loads(spec.json_schema())
    Draft202012Validator.check_schema(json.loads(spec.json_schema()))


VALID = """
formation: {type: parallel, aggregator: a, min_successes: 1}
model: {name: "openai:m", base_url: "http://127.0.0.1:1", price: {input: 1, output: 1}}
limits: {max_parallel: 2}
workspace: {ignore: [x]}
members:
  - {id: a, tools: [read_file, {shell: {timeout: 1}}], policy: {shell: deny}, timeout: 1}
  - {id: b, tools: [{mcp: {command: [x], env: {A: b}}}], model: {name: "openai:m", options: {}}}
  - {id: c, team: {formation: consensus, members: [{id: d, command: x, ask: false}]}}
"""
DATA = YAML(typ="safe").load(VALID)
WORDS = [*spec.Member.model_fields, *spec.Team.model_fields, *spec.FORMATIONS]
WORDS += ["type", "a", "", "\0", "<<", "team.yaml", "x.py:y", "**", "shell", "mcp", "x" * 300]
words = st.sampled_from(WORDS) | st.text(max_size=4).filter(lambda text: "/" not in text)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)
seeded = settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def places(value):
    """Each container in `value`, with each of its keys."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def loads(write, text):
    """Whether `text` gives a team. The only other outcome is a report that points into it."""
    try:
        return bool(load_team(write(text.encode())).members)
    except TeamFileError as error:
        problems = error.problems
    assert problems
    assert all((problem.line or 1) <= len(text.splitlines()) + 1 for problem in problems)
    return False


def test_an_unknown_key_is_refused_in_every_mapping_by_loader_and_schema(write):
    schema = Draft202012Validator(json.loads(spec.json_schema()))
    assert schema.is_valid(DATA)
    assert loads(write, VALID)
    data = copy.deepcopy(DATA)
    for mapping in {id(m): m for m, _ in places(data) if isinstance(m, dict)}.values():
        mapping["unheard_of"] = 1
        assert not loads(write, json.dumps(data))
        assert not schema.is_valid(data)
        del mapping["unheard_of"]


@seeded
@given(st.data(), words, values, st.booleans())
def test_any_value_anywhere_gives_a_team_or_a_report(write, draw, key, value, is_added):
    data = copy.deepcopy(DATA)
    holder, place = draw.draw(st.sampled_from(list(places(data))))
    holder[key if is_added and isinstance(holder, dict) else place] = value
    loads(write, json.dumps(data, indent=1))


@seeded
@given(
    st.integers(0, len(VALID)),
    st.integers(0, 9),
    st.text("\n\t -:,[]{}&*!|>'\"%?\\a1é\0", max_size=4),
)
def test_any_slip_of_the_keyboard_gives_a_team_or_a_report(write, start, removed, typed):
    loads(write, VALID[:start] + typed + VALID[start + removed :])


@pytest.mark.parametrize(
    ("rest", "said"),
    [
        ("    command:", "'command' is blank"),
        ("    command: ' '", "A command must be"),
        ("    agent:", "'agent' is blank"),
        ("    team:", "'team' is blank"),
        ("workspace:\n  # ignore: [dist/]", "'workspace' is blank"),
        ("    policy: {*: deny}", 'Quote a star, as in "*"'),
    ],
)
def test_a_blank_does_not_turn_off_a_check_or_isolation(write, mistakes, rest, said):
    (mistake,) = mistakes(
        write(f"formation: pipeline\nmodel: openai:m\nmembers:\n  - id: a\n{rest}")
    )
    assert mistake.startswith("team.yaml:5: ")
    assert said in mistake
