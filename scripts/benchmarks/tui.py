"""Sixteen scripted members at 200 tokens a second each: in the app on a terminal, and headless.

Each run is a child process with a real SQLite store. The app's child draws to a 200x50
pseudo-terminal, through which this process presses keys.
"""

import asyncio
import json
import operator
import os
import pty
import resource
import select
import statistics
import subprocess
import sys
import termios
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from langchain_core.messages import AIMessage

from scripts.benchmarks.measuring import Target, scratch_file, show
from victor import Limits, Member, SqliteCheckpointer, UnifiedTeamCoordinator
from victor.runs import Job, Runs
from victor.runs.store import SaverStore
from victor.testing import ScriptedModel

MEMBERS, RATE = 16, 200
USUAL_TURNS = 12
"""Of one second each. Together they come to the default limit of 200 model calls."""
PARAGRAPH = (
    "The **retry loop** waits twice as long each time, and `delay` has no ceiling at all. " * 2
)
REPLY = f"{PARAGRAPH}\n\n- {PARAGRAPH}\n- {PARAGRAPH}\n\n" * 3
REPLY = " ".join(REPLY.split(" ")[:RATE])
KEYS = (b"\x1b[B", b"\x1b[A")
SHARES = (0.1, 0.2, 0.5, 0.8, 1.0)


class Paced(ScriptedModel):
    """Like a provider's, its tokens fall due whether or not the reader keeps up."""

    async def _astream(self, *args, **kwargs):
        due = time.monotonic()
        async for chunk in super()._astream(*args, **kwargs):
            due += bool(chunk.text) / RATE
            await asyncio.sleep(max(due - time.monotonic(), 0))
            yield chunk
        self._script.requests.clear()  # A provider's client keeps no log of what it was sent.


def look(page: int) -> str:
    """Look at a page."""
    return f"Page {page} is fine."


class Bench(Runs):
    """Gives every job the team, and notes what passes on the way to the consumer."""

    def __init__(self, saver, turns):
        super().__init__(SaverStore(saver))
        self.turns = turns
        self.figures = {"memory": [], "tokens": 0, "handled": [], "drawn": [], "lost": 0}

    async def load(self, job):
        calls = ({"name": "look", "args": {"page": n}, "id": None} for n in range(self.turns - 1))
        steps = [*(AIMessage(REPLY, tool_calls=[made]) for made in calls), REPLY]
        members = [
            Member(f"member{n}", model=Paced.by_turn(*steps), tools=[look]) for n in range(MEMBERS)
        ]
        limits = Limits(max_parallel=MEMBERS, max_model_calls=None)
        return UnifiedTeamCoordinator("parallel", members=members, limits=limits)

    async def drive(self, job, *, attended=False):
        kinds = Counter()
        marks = [round(share * MEMBERS * self.turns) for share in SHARES]
        async for action in super().drive(job, attended=attended):
            kinds[action.kind] += 1
            if action.kind == "team_start":
                start = time.monotonic(), time.process_time()
            elif action.kind == "turn_end":
                self.check(action)
                if kinds["turn_end"] in marks:
                    self.figures["memory"].append(peak_megabytes())
            yield action
        self.figures["tokens"] = kinds["token"]
        self.figures["wall"] = time.monotonic() - start[0]
        self.figures["cpu"] = time.process_time() - start[1]
        self.done()

    def check(self, action):
        pass

    def done(self):
        pass


def peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


async def in_the_app(runs, job, ready):
    from victor.tui.app import VictorApp
    from victor.tui.rows import Roster

    app, move, figures = VictorApp(runs, job=job), Roster.action_move, runs.figures

    def timed_move(roster, by):
        move(roster, by)
        if by:
            figures["handled"].append(time.monotonic())
            roster.call_after_refresh(lambda: figures["drawn"].append(time.monotonic()))

    def check(ending):
        """Before `turn_end` replaces it, the lane holds only what the tokens brought."""
        figures["lost"] += app.session.state.lanes[ending.member].said(ending.key) != ending.text
        if app.screen.query(Roster):
            ready.touch()

    Roster.action_move, runs.check, runs.done = timed_move, check, app.exit
    await app.run_async()


async def child(mode, turns, store):
    with SqliteCheckpointer(store) as saver:
        runs, job = Bench(saver, int(turns)), Job.new("bench", "Look into it.")
        if mode == "app":
            await in_the_app(runs, job, Path(f"{store}.ready"))
        else:
            async for _ in runs.drive(job):
                pass
    return runs.figures


def measure(mode, turns):
    terminal, its_end = pty.openpty()
    termios.tcsetwinsize(its_end, (50, 200))
    pressed, due = [], 0.0
    with scratch_file() as store:
        command = [sys.executable, "-m", __spec__.name, mode, str(turns), str(store)]
        env = os.environ | {"TERM": "xterm-256color", "COLUMNS": "200", "LINES": "50"}
        with subprocess.Popen(
            command, stdin=its_end, stdout=its_end, stderr=its_end, env=env
        ) as run:
            while run.poll() is None:
                if select.select([terminal], [], [], 0.01)[0]:
                    os.read(terminal, 1 << 16)
                if time.monotonic() > due and Path(f"{store}.ready").exists():
                    pressed.append(time.monotonic())
                    os.write(terminal, KEYS[len(pressed) // 12 % 2])
                    due = pressed[-1] + 0.107
        os.close(terminal), os.close(its_end)
        return json.loads(Path(f"{store}.json").read_text()) | {"pressed": pressed}


def latency(run, event):
    delays = [
        1000 * (at - pressed) for pressed, at in zip(run["pressed"], run[event], strict=False)
    ]
    return statistics.median(delays), statistics.quantiles(delays, n=20)[-1], len(delays)


def row(mode, run, headless):
    rate = round(run["tokens"] / run["wall"] / MEMBERS)
    return mode, run["wall"], run["wall"] / headless["wall"], run["cpu"], rate, *run["memory"]


def main(quick: bool) -> None:
    turns = 5 if quick else 10 * USUAL_TURNS
    # Side by side, since the tokens are paced and neither run needs a whole core.
    with ThreadPoolExecutor() as pool:
        headless, app = pool.map(measure, ("headless", "app"), (turns, turns))
    memory = (f"MB at {share:.0%}" for share in SHARES)
    load = os.getloadavg()[0]
    show(
        f"{MEMBERS} scripted members, {turns} replies of {RATE} tokens each, load {load:.1f}",
        ("", "wall s", "x headless", "CPU s", "tokens/s a member", *memory),
        (
            row("headless", headless, headless),
            row("app", app, headless),
            ("app's share", *[""] * 4, *map(operator.sub, app["memory"], headless["memory"])),
        ),
    )
    show(
        "From a key's write to the terminal",
        ("until", "median ms", "95th percentile ms", "keys"),
        ((event, *latency(app, event)) for event in ("handled", "drawn")),
    )
    halfway, last = app["memory"][SHARES.index(0.5)], app["memory"][-1]
    targets = {
        "95th percentile until a key is handled, ms": Target(latency(app, "handled")[1], "<=", 50),
        "Wall time over the headless run's": Target(app["wall"] / headless["wall"], "<=", 1.1),
        "Replies with lost text": Target(app["lost"], "=", 0, "d"),
        "Peak memory at the end over that halfway": Target(last / halfway, "<=", 1.02),
    }
    show("The app", ("", ""), targets.items())


if __name__ == "__main__":
    if len(sys.argv) == 4:
        Path(f"{sys.argv[3]}.json").write_text(json.dumps(asyncio.run(child(*sys.argv[1:]))))
    else:
        main(quick="--quick" in sys.argv)
