"""The changes view, on real runs in a real repository. The model is scripted."""

import subprocess
from pathlib import Path

import pytest

from tests.tui.looking import press, screen, until
from tests.tui.using import choose, elsewhere, let_go, new, opened, read

BUG, FIXED = "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"


@pytest.fixture(autouse=True)
def repository(runs):
    Path("calc.py").write_text(BUG)
    Path(".gitignore").write_text("project.db*\ngo\n__pycache__\n")
    for command in (
        "init -q",
        "add .",
        "-c user.name=t -c user.email=t@example.com commit -qm one",
    ):
        subprocess.run(["git", *command.split()], check=True)


async def agree(app, question):
    await until(app, question)
    press(app, "down", "enter")


async def test_changes_show_live_and_chosen_files_are_applied(runs):
    async with opened(runs, job=new("fixer"), size=(80, 24)) as app:
        await until(app, "● hold")
        await choose(app, "v", "Changes")
        await until(app, lambda: "M calc.py" in screen(app) and "+    return a + b" in screen(app))
        press(app, "a")
        await agree(app, "Apply all changes")
        await until(app, "because it is running")
        press(app, "enter")
        let_go()
        await until(app, lambda: "2 files changed" in screen(app) and "completed" in screen(app))
        press(app, "down")
        await until(app, "+VERSION = 2")
        press(app, "space", "a")
        await agree(app, "Apply 1 chosen file")
        await until(app, "✓ applied")
        assert (read("calc.py"), read("pkg/__init__.py")) == (BUG, "VERSION = 2\n")
        press(app, "a")
        await agree(app, "Apply all changes")
        await until(app, lambda: screen(app).count("✓ applied") == 2)
        assert read("calc.py") == FIXED
        app.clear_notifications()
        press(app, "escape")
        await until(app, "2 files changed +2 -1 · applied · calc.py, pkg/__init__.py")


async def test_the_finished_screen_says_what_changed_until_it_is_discarded(runs):
    let_go()
    await elsewhere(runs, job := new("fixer"))
    async with opened(runs, run=job) as app:
        await until(app, "2 files changed +2 -1 · not applied")
        await choose(app, "v", "Changes")
        await choose(app, "x", "Discard")
        await agree(app, "Discard these changes?")
        await until(app, "no copies of files")
        assert (await runs.changes(job), read("calc.py")) == (None, BUG)


async def test_a_team_that_works_in_place_says_what_it_edited(runs):
    async with opened(runs, job=new("in_place")) as app:
        await until(app, "Edited calc.py, pkg/__init__.py")
        assert "v Changes" not in screen(app)
