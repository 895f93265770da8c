"""How well a batch overlaps, and what a batch costs as a run grows. The models are scripted."""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from scripts.benchmarks.measuring import Target, show
from victor import Limits, Member, SqliteCheckpointer, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

_LATENCIES = (0.6, 0.8, 1.0)


def main(quick: bool) -> None:
    slowest, repeats = max(_LATENCIES), 1 if quick else 5
    with tempfile.TemporaryDirectory() as folder:
        runs = [_run(Path(folder, f"{n}.db"), _LATENCIES, 1) for n in range(repeats + 1)][1:]
        rows = [
            [name, Target(statistics.median(times) / slowest, "<=", 1.05), max(times) / slowest]
            for name, times in zip(("whole run", "batch"), zip(*runs, strict=True), strict=True)
        ]
        show(
            f"Three assignments of {_LATENCIES} s, over the slowest", ["", "median", "worst"], rows
        )
        rows = [
            [
                batches,
                1000 * _run(Path(folder, f"long{batches}.db"), (0, 0, 0), batches)[1] / batches,
            ]
            for batches in ((10,) if quick else (10, 100, 400))
        ]
        show("Batches with no latency", ["batches", "ms for each"], rows)


def _run(path: Path, latencies: Sequence[float], batches: int) -> tuple[float, float]:
    """The seconds of the whole run, and of the supervisor's first to its last model call."""
    workers = [_worker(f"worker{number}", latency) for number, latency in enumerate(latencies)]
    turns: list[float] = []

    async def supervise(messages: object) -> object:
        turns.append(time.perf_counter())
        orders = [{"member_id": worker.id, "task": f"Part {len(turns)}."} for worker in workers]
        return "Done." if len(turns) > batches else call("delegate", assignments=orders)

    lead = Member("lead", model=ScriptedModel.always(supervise))
    limits = Limits(max_model_calls=None)
    team = UnifiedTeamCoordinator("hierarchical", [lead, *workers], limits=limits)
    with SqliteCheckpointer(path) as saver:
        app = team.graph(saver)
        started = time.perf_counter()
        app.invoke({"task": "Work."}, {"configurable": {"thread_id": "benchmark"}})
        return time.perf_counter() - started, turns[-1] - turns[0]


def _worker(id: str, latency: float) -> Member:
    async def reply(messages: object) -> str:
        await asyncio.sleep(latency)
        return "Done."

    return Member(id, model=ScriptedModel.always(reply))


if __name__ == "__main__":
    main(quick=False)
