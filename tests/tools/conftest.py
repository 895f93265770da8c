import subprocess

import pytest


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    return folder


@pytest.fixture
def put(root):
    """Writes a file into the workspace."""

    def put(name, data="text\n"):
        file = root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data.encode() if isinstance(data, str) else data)
        return file

    return put


@pytest.fixture
def config(root):
    return {"configurable": {"workspace": str(root), "victor_store": str(root / "data/runs.db")}}


@pytest.fixture
def use(config):
    return lambda tool, **args: tool.invoke(args, config)


@pytest.fixture
def git(root):
    def git(*args):
        author = "-c", "user.name=Test", "-c", "user.email=test@example.com"
        return subprocess.check_output(["git", *author, *args], cwd=root, text=True)

    return git


@pytest.fixture
def repository(git, put):
    """Makes the workspace a repository with one commit."""
    put("calc.py", "old\n")
    git("init", "-qb", "main")
    git("add", "-A")
    git("commit", "-qm", "First")
