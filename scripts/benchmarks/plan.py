"""Twelve dependent tasks on three workers, by a plan and in batches. The models are scripted."""

import asyncio
import re
import time
from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from scripts.benchmarks.measuring import Target, scratch_file, show
from victor import Member, SqliteCheckpointer, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

_WORKERS = ("ann", "bob", "cy")
_THINKING = 0.05
"""The seconds of each of the supervisor's model calls."""
_TASKS = {
    "survey": (0.4, ()),
    "schema": (1.6, ()),
    "fixtures": (0.6, ()),
    "parser": (1.4, ("survey",)),
    "client": (0.4, ("fixtures",)),
    "store": (0.6, ("schema",)),
    "cache": (1.8, ("client",)),
    "checks": (0.4, ("parser",)),
    "api": (1.2, ("store", "parser")),
    "docs": (0.8, ("checks",)),
    "tests": (1.0, ("api", "cache")),
    "release": (0.4, ("tests", "docs")),
}
"""The seconds that each takes, and those that it comes after."""


def main(quick: bool) -> None:
    tasks = [{"id": id, "task": f"<{id}>", "after": after} for id, (_, after) in _TASKS.items()]
    plan = call("plan_tasks", tasks=tasks)
    scripts = {
        "plan, waiting for all": [[plan, call("wait_for_tasks", all=True)]],
        "plan, handed each result": [plan],
        "batches": [
            call("delegate", assignments=[{"member_id": m, "task": f"<{id}>"} for m, id in batch])
            for batch in _batches()
        ],
    }
    _run([])  # The first run in a process pays for imports.
    ideal, rows = _list_schedule(), []
    for name, script in scripts.items():
        seconds, calls = _run(script)
        ratio = seconds / ideal if name == "batches" else Target(seconds / ideal, "<=", 1.1)
        rows.append([name, seconds, ratio, calls])
    header = "", "seconds", "of ideal", "supervisor's calls"
    show(f"A whole run on SQLite. Ideal list scheduling takes {ideal:.2f} s", header, rows)


def _list_schedule() -> float:
    """Whenever a worker is free it takes the first ready task, and nothing else takes any time."""
    now, ends = 0.0, dict[str, float]()
    while len(ends) < len(_TASKS):
        done = {id for id, end in ends.items() if end <= now}
        free = len(_WORKERS) - len(ends) + len(done)
        ready = [id for id in _ready(done) if id not in ends]
        ends |= {id: now + _TASKS[id][0] for id in ready[:free]}
        now = min(end for end in ends.values() if end > now)
    return max(ends.values())


def _batches() -> list[list[tuple[str, str]]]:
    """Each is as full as the batches before it allow."""
    batches: list[list[tuple[str, str]]] = []
    while ready := _ready({id for batch in batches for _, id in batch}):
        batches.append(list(zip(_WORKERS, ready, strict=False)))
    return batches


def _ready(done: set[str]) -> list[str]:
    return [id for id, (_, after) in _TASKS.items() if id not in done and done.issuperset(after)]


def _run(script: Sequence[object]) -> tuple[float, int]:
    """After its script, the supervisor waits for as long as it is told of running tasks."""
    steps, finished = list(script), []

    async def supervise(messages: list[BaseMessage]) -> object:
        await asyncio.sleep(_THINKING)
        if steps:
            return steps.pop(0)
        return call("wait_for_tasks") if '"running":["' in messages[-1].text else "Done."

    async def work(messages: list[BaseMessage]) -> str:
        [id] = re.findall(r"<(\w+)>", messages[-1].text)
        await asyncio.sleep(_TASKS[id][0])
        finished.append(id)
        return "Done."

    lead = ScriptedModel.always(supervise)
    workers = [Member(id, model=ScriptedModel.always(work)) for id in _WORKERS]
    team = UnifiedTeamCoordinator("hierarchical", [Member("lead", model=lead), *workers])
    with scratch_file() as path, SqliteCheckpointer(path) as saver:
        app, started = team.graph(saver), time.perf_counter()
        app.invoke({"task": "Work."}, {"configurable": {"thread_id": "benchmark"}})
        seconds = time.perf_counter() - started
    assert sorted(finished) == sorted(_TASKS if script else ())
    return seconds, len(lead.calls)


if __name__ == "__main__":
    main(quick=False)
