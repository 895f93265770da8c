"""Projects on disk, and scripted members that change them through real tools."""

import os
import subprocess
from pathlib import Path

from langchain_core.runnables import RunnableConfig

from victor import Member, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call
from victor.workspaces import Changes
from victor.workspaces.isolation import WorkspaceIsolation

THREAD = {"configurable": {"thread_id": "t", "victor_run": "r1"}}


def git(folder, *args, feed=None):
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
    command = ["git", *identity, *args]
    return subprocess.run(command, cwd=folder, input=feed, capture_output=True, check=True).stdout


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def contents(folder, skip=(".git", ".victor")):
    """Every file's bytes and whether it is executable, and every link's target."""
    return {
        str(path.relative_to(folder)): (
            path.readlink() if path.is_symlink() else (path.read_bytes(), os.access(path, os.X_OK))
        )
        for path in folder.rglob("*")
        if (path.is_symlink() or path.is_file())
        and not set(path.relative_to(folder).parts) & set(skip)
    }


def sh(command: str, config: RunnableConfig) -> str:
    """Run a command in the workspace."""
    workspace = config["configurable"]["workspace"]
    done = subprocess.run(command, shell=True, cwd=workspace, capture_output=True)
    return (done.stdout + done.stderr).decode(errors="replace")


def gate() -> str:
    """Wait for a person."""
    return "passed"


def last_result(messages):
    return str(messages[-1].text).partition("\n\n[Call ids")[0] or "done"


def worker(id, *steps):
    """Runs each command, or takes each other step, and answers with the last tool result."""
    steps = [call("sh", command=step) if isinstance(step, str) else step for step in steps]
    model = ScriptedModel.by_turn(*steps, last_result)
    return Member(id, model=model, tools=[sh, gate], policy={"gate": "ask"})


def team(root, formation, *members, **options):
    options.setdefault("workspace", WorkspaceIsolation(root))
    return UnifiedTeamCoordinator(formation, members=members, **options)


def run(root, formation, *members, **options):
    """The team's result, and its changes."""
    state = team(root, formation, *members, **options).graph(None).invoke({"task": "Work."})
    return state["result"], Changes.of(state["team_output"])


def change(root, command):
    return run(root, "pipeline", worker("w", command))[1]


def folders(changes):
    return sorted(path.name for path in Path(changes.layout.home, "folders").iterdir())
