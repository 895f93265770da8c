"""A team whose second member kills its process once, in the middle of a command."""

import os
import sys
from pathlib import Path

from tests.workspaces.projects import THREAD, team, worker
from victor import SqliteCheckpointer


def app(root, victim):
    members = (
        worker("x", "echo x >> x"),
        worker("y", "echo 1 >> y", f"echo 2 >> y; kill -9 {victim}", "echo 3 >> y; cat x y"),
    )
    return team(root, "pipeline", *members).graph(SqliteCheckpointer(root.parent / "runs.db"))


if __name__ == "__main__":
    app(Path(sys.argv[1]), os.getpid()).invoke({"task": "Work."}, THREAD)
