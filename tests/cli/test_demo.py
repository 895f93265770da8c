from pathlib import Path

import pytest

from victor.runs.demo import project, team


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(team, "SECONDS_PER_WORD", 0)


def checkout():
    [file] = Path(".victor/demo").glob("*/checkout.py")
    return file.read_text()


def test_the_demo_says_that_it_is_scripted_and_fixes_real_files(victor):
    result = victor("demo", "--yes")

    assert result.stderr.startswith("The models in this demo are scripted.")
    assert result.stdout.startswith("**Fixed.**")
    assert project.FIX in checkout()
    kinds = [event["kind"] for event in victor.events("logs")]
    assert kinds.count("member_awaiting_approval") == 1
    assert kinds[: kinds.index("member_completed")].count("member_start") == 4
    assert "scripted for its one task" in victor("follow-up", "And now?", code=2).stderr


def test_a_rejected_fix_is_not_reported_as_made(victor):
    assert "+    taxable" in victor("demo", code=3).stderr

    assert "not fixed" in victor("reject", victor.request, "--resume").stdout
    assert project.BUG in checkout()


def test_a_killed_demo_resumes(victor, spawn):
    child = spawn("demo")
    next(line for line in child.stderr if "read_file" in line)
    child.kill()
    child.wait()
    assert victor.run["state"] == "crashed"

    victor("resume", code=3)

    assert victor("approve", victor.request, "--resume").stdout.startswith("**Fixed.**")
