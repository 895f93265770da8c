"""How soon the command shows a large run, and how soon `victor run` reaches its model."""

import os
import pty
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from pathlib import Path

from scripts.benchmarks.measuring import Target, show
from tests.support.loopback import Loopback
from victor import Limits, Member, SqliteCheckpointer, UnifiedTeamCoordinator
from victor.testing import ScriptedModel

VICTOR = sys.executable, "-m", "victor"
CLIENTS = {"openai": "langchain_openai", "anthropic": "langchain_anthropic"}
ANSWER = "Filed under misc."
TEAM = "formation: pipeline\nmembers: [{{id: a, model: '{}:loopback', tools: [read_file]}}]\n"


def store_run(path: Path, items: int) -> None:
    members = [Member("clerk", model=ScriptedModel.always(ANSWER))]
    with SqliteCheckpointer(path) as saver:
        team = UnifiedTeamCoordinator(
            "parallel", members, limits=Limits(max_model_calls=None), checkpointer=saver
        )
        input = {"items": [f"Letter {n}" for n in range(items)]}
        team.invoke(input, {"configurable": {"thread_id": "batch"}})


def seconds(*command: object, **options: object) -> float:
    began = time.perf_counter()
    subprocess.run([*map(str, command)], check=True, capture_output=True, **options)
    return time.perf_counter() - began


def until_drawn(store: Path, wanted: bytes) -> float:
    """From starting `victor watch` on a 200x50 pseudo-terminal until it has written `wanted`."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (50, 200))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env, written = os.environ | {"TERM": "xterm-256color"}, b""
    began = time.perf_counter()
    with subprocess.Popen([*VICTOR, "watch", "--db", store], env=env, **streams) as child:
        os.close(theirs)
        while wanted not in written:
            written = written[-100:] + os.read(ours, 2**16)
        took = time.perf_counter() - began
        child.kill()
    os.close(ours)
    return took


def until_first_call(provider: str, folder: Path) -> float:
    (folder / "team.yaml").write_text(TEAM.format(provider))
    arrivals = []
    with Loopback(lambda request: arrivals.append(time.perf_counter()) or "Done.") as server:
        began = time.perf_counter()
        options = {"cwd": folder, "env": os.environ | server.env, "stdin": subprocess.DEVNULL}
        seconds(*VICTOR, "run", "team.yaml", "Go.", **options)
    return arrivals[0] - began


def main(quick: bool) -> None:
    items, repeats = (2_000, 2) if quick else (20_000, 3)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store_run(store := folder / "store.db", items)
        cases = {
            "show": lambda: seconds(*VICTOR, "show", "--db", store),
            "watch": lambda: until_drawn(store, f"{items} of {items} items".encode()),
        }
        for provider, client in CLIENTS.items():
            imports = f"import langgraph.graph, {client}"
            cases[client] = lambda imports=imports: seconds(sys.executable, "-c", imports)
            cases[provider] = lambda provider=provider: until_first_call(provider, folder)
        # Taking turns spreads any other load on the machine over all the cases.
        rounds = [[case() for case in cases.values()] for _ in range(repeats)]
    took = dict(zip(cases, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    show(
        f"Seconds until a run of {items:,} items is shown, median of {repeats}",
        ["Command", "Seconds"],
        [(command, Target(took[command], "<=", 1)) for command in ("show", "watch")],
    )
    show(
        "Seconds from `victor run` to its first model call",
        ["Provider", "Seconds", "Importing LangGraph and the client", "Ratio"],
        [(p, took[p], took[c], Target(took[p] / took[c], "<=", 1.2)) for p, c in CLIENTS.items()],
    )
