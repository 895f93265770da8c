"""The wall time of the reading commands on a large store, beside importing LangGraph."""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from victor.journal import records as r
from victor.journal.journal import Journal
from victor.runs.job import new_id
from victor.runs.project import STORE
from victor.storage.database import Database

BASELINE = ("-c", "import langgraph.graph")
COMMANDS = ("--help", "runs", "approvals", "show")
ONE_WAITS_IN = 100
TURNS = 10


async def record(database: Database, *, waits: bool) -> None:
    """A synthetic run of ten replies, which is finished or waits for an approval."""
    id = new_id()
    journal = Journal(database.pages(id), id)
    async with journal.entered():
        shape = r.Shape("notice", "pipeline", (r.Shape("writer", "model"),))
        journal.append(r.RunStarted(task="Announce the outage.", shape=shape))
        journal.append(r.MemberStarted(key="writer", member="writer"))
        for turn in range(1, TURNS + 1):
            journal.append(r.ModelStarted(key="writer", step=turn))
            journal.append(r.Replied(key="writer", step=turn, content="word " * 100))
        if waits:
            question = r.Question("send_mail", {"to": "all"})
            journal.append(r.Requested(key="writer", step=id, member="writer", question=question))
            journal.append(r.RunEnded(status="waiting", waiting=(id,)))
        else:
            journal.append(r.RunEnded(status="completed", text="Done.", final=True))
        await journal.flush()


async def fill(path: Path, runs: int) -> None:
    with Database(path) as database:
        for _ in range(runs // ONE_WAITS_IN):
            await asyncio.gather(*(record(database, waits=not n) for n in range(ONE_WAITS_IN)))


def seconds(arguments: tuple[str, ...], folder: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def main(quick: bool) -> None:
    runs, repeats = (1_000, 2) if quick else (10_000, 9)
    cases = {"import langgraph.graph": BASELINE}
    cases |= {f"victor {command}": ("-m", "victor", command) for command in COMMANDS}
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(folder / STORE, runs))
        # Taking turns spreads any other load on the machine over all the cases.
        rounds = [[seconds(case, folder) for case in cases.values()] for _ in range(repeats)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print(f"{runs:,} runs, {runs // ONE_WAITS_IN} of them waiting; median of {repeats} processes")
    print(f"{'':24}{'ms':>7}{'of import':>11}")
    for name, median in zip(cases, medians, strict=True):
        print(f"{name:24}{median * 1000:7.0f}{median / medians[0]:11.2f}")


if __name__ == "__main__":
    main(quick="--quick" in sys.argv)
