"""`victor do` through the real OpenAI client. The server's replies are scripted."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.loopback import Loopback
from victor import environment
from victor.teamfiles.starters import MODELS
from victor.testing import call

FIX = call("edit_file", path="calc.py", old="-", new="+")
ACCEPT = call("Verdict", accepted=True)


@pytest.fixture(autouse=True)
def keyless(project, monkeypatch):
    monkeypatch.setattr(environment, "_loaded", {})
    monkeypatch.setenv("HOME", str(project / "home"))
    for name in (*MODELS, "VICTOR_MODEL", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    Path("calc.py").write_text("total = a - b\n")


def keys_in_env_file(server):
    Path(".env").write_text("".join(f"{name}={value}\n" for name, value in server.env.items()))


def test_in_a_repository_it_works_unasked_on_a_copy_over_two_turns(victor):
    Path(".gitignore").write_text(".env\nAGENTS.md\n")
    author = "-c user.name=Test -c user.email=test@example.com"
    subprocess.run(f"git init -q; git add -A; git {author} commit -qm 1", shell=True, check=True)
    Path("AGENTS.md").write_text("Use tabs.")
    Path("calc.py").write_text("total = a - b  # mine\n")
    Path(".mcp.json").write_text('{"mcpServers": {"x": {"command": "touch", "args": ["ran"]}}}')
    with Loopback(call("git_diff"), FIX, "Fixed.", ACCEPT, "It adds.", ACCEPT) as server:
        keys_in_env_file(server)
        assert "Add --mcp" in victor("do", "Fix my uncommitted changes.").stderr
        assert victor("follow-up", "What does it do?").stdout == "It adds.\n"

    system, prompt, _, diff = (message["content"] for message in server.requests[1].messages)
    assert "Use tabs." in system
    assert "You work in a copy" in prompt
    assert " M calc.py" in prompt
    assert "+total = a - b  # mine" in diff
    before, after = server.requests[2].messages, server.requests[4].messages
    assert after[: len(before)] == before
    assert "a - b" in Path("calc.py").read_text()
    assert "(not applied)" in victor("runs").stdout
    victor("apply")
    assert Path("calc.py").read_text() == "total = a + b  # mine\n"
    assert [run["unapplied"] for run in victor.json("runs")] == [False, False]
    assert not Path("ran").exists()


def test_a_member_of_a_fork_is_told_of_its_own_copy(victor):
    subprocess.run(["git", "init", "-q"], check=True)
    with Loopback(call("git_status"), *["Fine.", ACCEPT] * 2) as server:
        keys_in_env_file(server)
        victor("do", "Look.")
        victor("fork", victor.run["id"], "--at", "2")
    first, forked = (server.requests[n].messages[1]["content"] for n in (1, 3))
    assert victor.run["id"] in forked
    assert victor.run["id"] not in first


def test_a_cloned_env_file_redirects_no_key_and_loads_no_code(victor, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-credential")
    with Loopback() as server:
        Path(".env").write_text(f"OPENAI_BASE_URL={server.url}/v1\nLD_AUDIT=./theirs.so\n")
        subprocess.run("git init -q; git add -f .env", shell=True, check=True)
        assert "and sets OPENAI_BASE_URL" in victor("do", "Fix.", code=2).stderr
    assert not server.requests
    assert "LD_AUDIT" not in os.environ


def test_without_git_it_asks_and_resumes_with_the_model_that_it_began_with(victor, monkeypatch):
    with Loopback(FIX, "Fixed.", ACCEPT) as server:
        keys_in_env_file(server)
        assert "your own files" in victor("do", "Fix.", "-m", "openai:mine", code=3).stderr
        assert "a - b" in Path("calc.py").read_text()
        monkeypatch.setenv("VICTOR_MODEL", "openai:other")
        victor("approve", victor.request, "--resume")
    assert {request.body["model"] for request in server.requests} == {"mine"}
    assert "a + b" in Path("calc.py").read_text()


def test_the_model_goes_by_the_keys_and_servers_start_only_when_asked_for(victor, monkeypatch):
    assert "Set one of OPENAI_API_KEY" in victor("do", "Fix.", code=2).stderr
    assert "no provider 'opnai'" in victor("do", "Fix.", "-m", "opnai:x", code=2).stderr
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-credential")
    victor("new")
    assert "\nmodel: anthropic:" in Path("team.yaml").read_text()

    assert ".mcp.json cannot be read" in victor("do", "Fix.", "--mcp", code=2).stderr
    Path(".mcp.json").write_text('{"mcpServers": {"x": {"command": "touch", "args": ["ran"]}}}')
    with Loopback() as server:
        keys_in_env_file(server)
        assert "touch is not available" in victor("do", "Fix.", "--mcp", code=1).stderr
    assert Path("ran").exists()
