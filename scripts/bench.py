#!/usr/bin/env python
"""Run the benchmarks: all of them, or those named, and list the targets that they miss.

Every model in them is scripted. The exit code is 1 if a benchmark fails to run.
"""

import argparse
import compileall
import pkgutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.measuring import MISSED

ROOT = Path(__file__).resolve().parents[1]
SHARED = ("measuring", "rivals", "workloads")


def run(name: str, quick: bool) -> tuple[list[str], bool]:
    """The targets that a benchmark missed, and whether it ran to its end."""
    print(f"\n# {name}", flush=True)
    # A process each, so that none inherits another's heap or threads.
    command = [sys.executable, "-uc", f"from scripts.benchmarks.{name} import main; main({quick})"]
    missed, began = [], time.perf_counter()
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:
        for line in child.stdout:
            if line.startswith(MISSED):
                missed.append(f"{name} | {line.removeprefix(MISSED).strip()}")
            else:
                print(line, end="", flush=True)
    print(f"That took {time.perf_counter() - began:.0f} s.")
    return missed, child.returncode == 0


def main() -> int:
    found = pkgutil.iter_modules([str(ROOT / "scripts" / "benchmarks")])
    known = [module.name for module in found if module.name not in SHARED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--quick", action="store_true", help="smaller sizes and fewer repeats")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"there is no benchmark {unknown.pop()!r}. Choose from: {', '.join(known)}.")
    # An installed package has its bytecode, so compiling must not count towards a start-up.
    compileall.compile_dir(ROOT / "victor", quiet=1)
    outcomes = {name: run(name, arguments.quick) for name in arguments.names or known}
    missed = [line for lines, _ in outcomes.values() for line in lines]
    print(f"\n# Targets missed: {len(missed)}", *(f"- {line}" for line in missed), sep="\n")
    if arguments.quick:
        print("The targets are set for the full sizes, so these tell little.")
    if failed := [name for name, (_, has_ended) in outcomes.items() if not has_ended]:
        print(f"These failed, so their targets are unchecked: {', '.join(failed)}.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
