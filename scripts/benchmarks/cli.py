"""The wall time of the reading commands on a large store, and how soon an answer takes effect."""

import asyncio
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scripts.benchmarks.measuring import Target, show
from victor.journal import records as r
from victor.journal.journal import Journal
from victor.runs.job import new_id
from victor.runs.project import STORE
from victor.storage.database import Database

BASELINE = ("-c", "import langgraph.graph")
QUICK_COMMANDS = ("--help", "runs", "approvals")
COMMANDS = (*QUICK_COMMANDS, "runs outage", "runs --all", "show")
ONE_WAITS_IN = 100
TURNS = 10
TEAM = """
import asyncio, time
from victor import UnifiedTeamCoordinator

done = asyncio.Event()

async def asker(task, ctx):
    for number in range({answers}):
        await ctx.step(str(number), time.time, ask=True)
    done.set()

async def sibling(task, ctx):
    await done.wait()

team = UnifiedTeamCoordinator("parallel", members=[asker, sibling])
"""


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


def answer_delays(folder: str, answers: int) -> list[float]:
    """From starting `victor approve` until the tool starts in a run whose sibling works."""
    Path(folder, "team.py").write_text(TEAM.format(answers=answers))
    command = sys.executable, "-m", "victor", "run", "team.py:team", "Go.", "--json"
    delays, answered = [], 0.0
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        for event in map(json.loads, child.stdout or ()):
            if event["kind"] == "member_awaiting_approval":
                time.sleep(random.uniform(0.1, 0.5))
                answered = time.time()
                seconds(("-m", "victor", "approve", event["data"]["id"]), folder)
            elif event["kind"] == "tool_end":
                delays.append(float(event["text"]) - answered)
    return delays


def main(quick: bool) -> None:
    runs, repeats = (1_000, 2) if quick else (10_000, 5)
    cases: dict[str, tuple[str, ...]] = {"import langgraph.graph": BASELINE}
    cases |= {f"victor {command}": ("-m", "victor", *command.split()) for command in COMMANDS}
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(folder / STORE, runs))
        # Taking turns spreads any other load on the machine over all the cases.
        rounds = [[seconds(case, folder) for case in cases.values()] for _ in range(repeats)]
        delays = answer_delays(folder, 3 if quick else 12)
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    rows = []
    for name, median in zip(cases, medians, strict=True):
        share, is_quick = median / medians[0], name.removeprefix("victor ") in QUICK_COMMANDS
        rows.append([name, round(1000 * median), Target(share, "<", 0.5) if is_quick else share])
    title = f"Commands on {runs:,} runs, {runs // ONE_WAITS_IN} of them waiting"
    show(f"{title}, median of {repeats}", ["", "ms", "of the import"], rows)
    typical, worst = statistics.median(delays) * 1000, max(delays) * 1000
    print(f"approve to effect, {len(delays)} times: median {typical:.0f} ms, worst {worst:.0f} ms")


if __name__ == "__main__":
    main(quick="--quick" in sys.argv)
