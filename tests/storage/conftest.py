import subprocess
import sys
from contextlib import ExitStack

import pytest

from victor.storage.checkpointer import SqliteCheckpointer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "project.db"


@pytest.fixture
def saver(path):
    with SqliteCheckpointer(path) as saver:
        yield saver


@pytest.fixture
def database(saver):
    return saver.database


@pytest.fixture
def spawn(path, pytestconfig):
    """Start Python on some code, with the store's path as its first argument."""
    with ExitStack() as stack:

        def spawn(code, *arguments):
            child = subprocess.Popen(
                [sys.executable, "-u", "-c", code, path, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                bufsize=1,
                cwd=pytestconfig.rootpath,
            )
            stack.enter_context(child)
            stack.callback(child.kill)
            return child

        yield spawn
