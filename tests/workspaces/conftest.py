import os

import pytest

from tests.workspaces.projects import git, write


@pytest.fixture(autouse=True)
def git_settings(tmp_path, monkeypatch):
    """The user's global git settings, which start out empty."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    return tmp_path / "gitconfig"


@pytest.fixture
def folder(tmp_path):
    """A project outside git."""
    root = tmp_path / "my project"
    write(root, {"a.txt": "1\n2\n3\n4\n5\n", "src/b.txt": "b\n", ".gitignore": "*.log\n"})
    return root


@pytest.fixture
def repo(folder):
    """The same project, committed."""
    git(folder, "init", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "First")
    return folder
