"""A scratch project that holds the sample teams, and ways to watch it."""

import shutil
import time
from pathlib import Path

from tests.runs import sample_teams


def enter_project(folder, monkeypatch):
    shutil.copy(sample_teams.__file__, folder / "teams.py")
    monkeypatch.chdir(folder)
    monkeypatch.delenv("VICTOR_DB", raising=False)
    return folder


def logged(file):
    return Path(file).read_text().splitlines() if Path(file).exists() else []


def until(condition, patience=90):
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
    return found
