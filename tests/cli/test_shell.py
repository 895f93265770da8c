"""Commands under `victor run`: rules in a team file, grants, exit codes and `.env`."""

import os
from pathlib import Path

from tests.support.stored import contents

TEAM = """
formation: pipeline
members:
  - id: coder
    model: script.py:model
    tools: [shell]
    policy:
      shell: {"echo *": allow, "env": allow, "git push *": DENY}
"""


def script(*commands):
    Path("team.yaml").write_text(TEAM)
    Path("script.py").write_text(
        "from victor.testing import ScriptedModel, call\n"
        f"calls = [call('shell', command=command) for command in {commands!r}]\n"
        "said = lambda messages: '\\n'.join(m.text for m in messages if m.type == 'tool')\n"
        "model = ScriptedModel.by_turn(*calls, said)\n"
    )


def test_always_grants_a_pattern_and_not_the_shell(victor):
    script("echo a", "git push", "ls -a", "ls -l", "ls && touch made", "ls > made")
    victor("run", "team.yaml", "Go.", code=3)

    told = victor("approve", victor.request, "--always", "--resume", code=3).stderr
    assert "coder may always call shell(ls *)" in told
    assert [r["args"]["command"] for r in victor.json("approvals")] == ["ls && touch made"]
    victor("reject", victor.request, "--resume", code=3)
    assert "No pattern" in victor("approve", victor.request, "--always", code=2).stderr
    victor("revoke", "coder", "shell(ls *)")
    assert "Policy forbids" in victor("reject", victor.request, "--resume").stdout
    assert not Path("made").exists()


def test_a_command_gets_nothing_from_dotenv_and_no_secret_is_stored(victor):
    script("env")
    Path(".env").write_text("DATABASE_URL=postgresql:///production\nEXPORTED=same\n")
    os.environ.update(EXPORTED="same", SMTP_PASS="m41l-pa55", QUEUE="amqp://a:qu3ue-pa55@host/")

    said = victor("run", "team.yaml", "Go.").stdout

    assert "EXPORTED=same" in said
    for text in ("production", "m41l-pa55", "qu3ue-pa55"):
        assert text.encode() not in contents(Path(".victor/project.db"))


def test_failing_tests_stop_a_deployment_unless_the_file_says_to_go_on(victor):
    team = """
    formation: pipeline
    members:
      - {id: tests, command: "echo 1 failed; exit 1", ask: false, allow_failure: %s}
      - {id: deploy, command: touch deployed, ask: false}
    """
    Path("team.yaml").write_text(team % "false")
    assert "1 failed" in victor("run", "team.yaml", "Go.", code=1).stderr
    assert not Path("deployed").exists()
    Path("team.yaml").write_text(team % "true")
    victor("run", "team.yaml", "Go.")
    assert Path("deployed").exists()


def test_a_wrong_shell_rule_is_reported_with_its_line(victor):
    script()
    Path("team.yaml").write_text(TEAM.replace("DENY", "sandbx").replace("env", "a | b"))
    said = " ".join(victor("run", "team.yaml", "Go.", code=2).stderr.split())
    assert "team.yaml:8: There is no rule 'sandbx'. Did you mean 'sandbox'?" in said
    assert "team.yaml:8: 'a | b' is not a pattern" in said
