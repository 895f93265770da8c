from pathlib import Path
from textwrap import dedent

import pytest

from victor.teamfiles import TeamFileError, load_team


@pytest.fixture(autouse=True)
def in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


@pytest.fixture
def write():
    def write(content, name="team.yaml"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        data = dedent(content).lstrip("\n").encode() if isinstance(content, str) else content
        Path(name).write_bytes(data)
        return name

    return write


@pytest.fixture
def mistakes():
    """What loading reports, a line for each mistake."""

    def mistakes(reference, **options):
        with pytest.raises(TeamFileError) as caught:
            load_team(reference, **options)
        return [str(problem) for problem in caught.value.problems]

    return mistakes
