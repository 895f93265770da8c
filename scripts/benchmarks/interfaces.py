"""CPU of each formation and main feature, small and large, through each way to run it.

Each run has a process that is forked after the imports, which the benchmark `opening` times.
To run some of the cases: `python -m scripts.benchmarks.interfaces [--quick] CASE...`.
"""

import argparse
import asyncio
import gc
import importlib
import multiprocessing
import os
import pkgutil
import pty
import resource
import select
import subprocess
import sys
import tempfile
import termios
from collections.abc import Callable, Sequence
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import victor
from scripts.benchmarks.measuring import show
from scripts.benchmarks.rivals import CONFIG
from scripts.benchmarks.workloads import MODEL_CALLS, WORKLOADS
from victor import SqliteCheckpointer
from victor.cli.main import main as victor_main
from victor.runs.project import STORE
from victor.storage.database import Database

SMALL = 2
TASK = "Find out why the totals differ."
Process = multiprocessing.get_context("fork").Process


def join(child: Any, log: str = "") -> None:
    child.join()
    assert child.exitcode == 0, f"It exited with {child.exitcode}. {log}"


def library(drive: Callable[[Any, Any], object], name: str, size: int) -> None:
    def work() -> None:
        workload = WORKLOADS[name]
        chat = [{"messages": [("user", f"{TASK} {n}")]} for n in range(size)]
        with SqliteCheckpointer(STORE) as saver:
            graph = workload.build(size).graph(saver)
            for input in chat if workload.is_chat else [{"task": TASK}]:
                drive(graph, input)

    (child := Process(target=work)).start()
    join(child)


def command(launch: Callable[[list[str]], None], name: str, size: int) -> None:
    Path("team.py").write_text(
        "from scripts.benchmarks.workloads import WORKLOADS\n"
        f"team = WORKLOADS[{name!r}].build({size})\n"
    )
    launch(["run", "team.py:team", TASK])
    for number in range(1, size) if WORKLOADS[name].is_chat else ():
        launch(["follow-up", f"{TASK} {number}"])


def start_victor(arguments: list[str], stream: int) -> Any:
    def work() -> None:
        for number in range(3):
            os.dup2(stream, number)
        os.environ["TERM"] = "xterm-256color"
        sys.argv = ["victor", *arguments]
        sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
        victor_main()

    (child := Process(target=work)).start()
    return child


def plainly(arguments: list[str]) -> None:
    with tempfile.TemporaryFile("w+") as log:
        child = start_victor(arguments, log.fileno())
        child.join()
        log.seek(0)
        join(child, log.read()[-2000:])


def in_a_terminal(arguments: list[str]) -> None:
    """Quits once the run has ended and the screen is still."""
    before, written = len(endings()), b""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (50, 200))
    child = start_victor(arguments, theirs)
    while child.is_alive():
        if select.select([ours], [], [], 0.1)[0]:
            written = written[-2000:] + os.read(ours, 1 << 20)
        elif sum(map(bool, endings())) > before:
            os.write(ours, b"\x11")  # Ctrl+Q, which also works while the composer has the keys.
    os.close(ours)
    os.close(theirs)
    join(child, repr(written))


def endings() -> list[str | None]:
    with Database(Path(STORE)) as database:
        return [run.ending for run in database.runs.list()]


INTERFACES = {
    "sync": partial(library, lambda graph, input: graph.invoke(input, CONFIG)),
    "async": partial(library, lambda graph, input: asyncio.run(graph.ainvoke(input, CONFIG))),
    "stream": partial(library, lambda g, input: [*g.stream(input, CONFIG, stream_mode="custom")]),
    "command": partial(command, plainly),
    "TUI": partial(command, in_a_terminal),
}


def measure(interface: str, name: str, size: int) -> tuple[float, int]:
    """Milliseconds of CPU, with that of any program that the run starts, and the model calls."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        subprocess.run(["git", "init", "-q"], check=True)
        Path(STORE).parent.mkdir()
        Path(".gitignore").write_text(f"{Path(STORE).parent}\n")
        assert not endings()
        MODEL_CALLS.value, before = 0, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        INTERFACES[interface](name, size)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        assert set(endings()) == {"completed"}, (interface, name, endings())
    return 1000 * seconds, MODEL_CALLS.value


def main(quick: bool, names: Sequence[str] = ()) -> None:
    for module in pkgutil.walk_packages(victor.__path__, "victor."):
        if not module.name.startswith(("victor.__main__", "victor.cluster")):
            importlib.import_module(module.name)
    # A child's collector would otherwise copy every page that it shares with this process.
    gc.freeze()
    whole, each = [], []
    for name in names or WORKLOADS:
        size = WORKLOADS[name].large // (2 if quick else 1)
        small, large = ([measure(way, name, n) for way in INTERFACES] for n in (SMALL, size))
        whole.append([name, small[0][1], *(round(cost) for cost, _ in small)])
        costs = [(b - a) / (n - m) for (a, m), (b, n) in zip(small, large, strict=True)]
        each.append([name, large[0][1], *costs])
    header = ["", "model calls", *INTERFACES]
    show("CPU of a small run, in ms", header, whole)
    show("CPU of each further model call in a large run, in ms", header, each)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=WORKLOADS)
    parser.add_argument("--quick", action="store_true")
    main(**vars(parser.parse_args()))
