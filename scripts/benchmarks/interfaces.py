"""CPU per model turn of each formation, through each way to run it.

Each figure is the difference between a large and a small run, so it leaves out the start-up.
"""

import asyncio
import os
import pty
import resource
import select
import subprocess
import sys
import termios
import time
from collections.abc import Callable
from pathlib import Path

from scripts.benchmarks.measuring import scratch_file, show
from scripts.benchmarks.rivals import CONFIG, TASK, Counting, fetcher
from victor import Limits, Member, SqliteCheckpointer, TeamFormation, UnifiedTeamCoordinator
from victor.storage.database import Database
from victor.testing import ScriptedModel, call

ROOT = Path(__file__).resolve().parents[2]
SMALL = 2
WORKERS = ("a", "b")


def build(formation: str, turns: int) -> UnifiedTeamCoordinator:
    """Two members who each make `turns` calls. Their answer also passes for a verdict."""
    model = Counting(turns=turns, answer='{"accepted": true}')
    members = [
        Member(id, model=model, tools=[fetcher(700)], context_tokens=20_000) for id in WORKERS
    ]
    if formation == "hierarchical":
        batch = [{"member_id": id, "task": "Work."} for id in WORKERS]
        lead = ScriptedModel(call("delegate", assignments=batch), "Done.")
        members.insert(0, Member("lead", model=lead))
    return UnifiedTeamCoordinator(formation, members, limits=Limits(max_model_calls=None))


def library(drive: Callable[[object], object]) -> Callable[[str, int], float]:
    def measure(formation: str, turns: int) -> float:
        with scratch_file() as path, SqliteCheckpointer(path) as saver:
            graph, start = build(formation, turns).graph(saver), time.process_time()
            drive(graph)
            return time.process_time() - start

    return measure


def command(launch: Callable[[list[str], Path], None]) -> Callable[[str, int], float]:
    def measure(formation: str, turns: int) -> float:
        with scratch_file() as path:
            team = path.with_name("team.py")
            team.write_text(
                f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
                "from scripts.benchmarks.interfaces import build\n"
                f"team = build({formation!r}, {turns})\n"
            )
            Database(path).close()
            arguments = ["run", f"{team}:team", TASK["task"], "--db", str(path)]
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            launch([sys.executable, "-m", "victor", *arguments], path)
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    return measure


def plainly(arguments: list[str], store: Path) -> None:
    subprocess.run(arguments, cwd=store.parent, capture_output=True, check=True)


def in_a_terminal(arguments: list[str], store: Path) -> None:
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, 200))
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with (
        Database(store) as database,
        subprocess.Popen(arguments, cwd=store.parent, **streams) as app,
    ):
        while app.poll() is None:
            if select.select([ours], [], [], 0.05)[0]:
                os.read(ours, 1 << 20)
            elif any(run.final for run in database.runs.list()):
                os.write(ours, b"q")
    os.close(ours)
    os.close(theirs)
    assert app.returncode == 0


INTERFACES = {
    "sync": library(lambda graph: graph.invoke(TASK, CONFIG)),
    "async": library(lambda graph: asyncio.run(graph.ainvoke(TASK, CONFIG))),
    "stream": library(lambda graph: list(graph.stream(TASK, CONFIG, stream_mode="custom"))),
    "CLI": command(plainly),
    "TUI": command(in_a_terminal),
}


def main(quick: bool) -> None:
    large, rows = 200 if quick else 700, []
    for formation in map(str, TeamFormation):
        small = [measure(formation, SMALL) for measure in INTERFACES.values()]
        times = [measure(formation, large) for measure in INTERFACES.values()]
        extra = len(WORKERS) * (large - SMALL)
        rows.append(
            [formation, *(1000 * (b - a) / extra for a, b in zip(small, times, strict=True))]
        )
    rows.append(["a whole small run", *(1000 * seconds for seconds in small)])
    show(f"CPU per turn, in ms, over {extra} turns", ["formation", *INTERFACES], rows)
