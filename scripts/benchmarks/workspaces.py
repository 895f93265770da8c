"""What isolation costs, by the number of files in the project. The models are scripted."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmarks.measuring import show
from victor import Member, UnifiedTeamCoordinator
from victor.testing import Call, ScriptedModel, call
from victor.tools import read_file, write_file
from victor.workspaces import Changes
from victor.workspaces.isolation import WorkspaceIsolation

_CALLS = 20


def main(quick: bool) -> None:
    columns = "first call", "each write", "each read", "finish", "diff", "apply"
    rows = []
    for files in (100,) if quick else (100, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            _project(Path(folder), files)
            rows.append([f"{files:,}", *(round(1000 * s) for s in _measure(Path(folder)))])
    show("Milliseconds in an isolated workspace", ["files", *columns], rows)


def _project(root: Path, files: int) -> None:
    """A committed repository of 4 kB files, a hundred to a folder."""
    for number in range(files):
        path = root / f"part{number // 100}" / f"{number}.txt"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{number:<39}\n" * 100)
    settings = "user.name=bench", "user.email=bench@localhost", "commit.gpgsign=false", "gc.auto=0"
    git = ["git", *(part for setting in settings for part in ("-c", setting))]
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"], ["gc"]):
        subprocess.run([*git, *command], cwd=root, check=True, capture_output=True)


def _measure(root: Path) -> Iterator[float]:
    turns: list[float] = []

    def reply(messages: object) -> Call | str:
        turns.append(time.perf_counter())
        if len(turns) <= _CALLS:
            return call("write_file", path=f"new{len(turns)}", content="text")
        unread = 2 * _CALLS + 1 - len(turns)
        return call("read_file", path=f"new{unread}") if unread else "Done."

    model, policy = ScriptedModel.always(reply), {"write_file": "allow"}
    member = Member("writer", model=model, tools=[read_file, write_file], policy=policy)
    team = UnifiedTeamCoordinator("pipeline", [member], workspace=WorkspaceIsolation(root))
    started = time.perf_counter()
    changes = Changes.of(team.invoke({"task": "Write."})["team_output"])
    finished = time.perf_counter()
    assert len(changes.file_changes()) == changes.diff().count(b"diff --git") == _CALLS
    diffed = time.perf_counter()
    assert len(changes.apply()) == _CALLS
    applied = time.perf_counter()
    yield turns[0] - started
    yield from ((turns[_CALLS] - turns[0]) / _CALLS, (turns[-1] - turns[_CALLS]) / _CALLS)
    yield from (finished - turns[-1], diffed - finished, applied - diffed)


if __name__ == "__main__":
    main(quick=False)
