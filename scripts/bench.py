#!/usr/bin/env python
"""Run the benchmarks: all of them, or those named. Every model in them is scripted."""

import argparse
import pkgutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SHARED = ("measuring", "rivals")


def main() -> int:
    found = pkgutil.iter_modules([str(ROOT / "scripts" / "benchmarks")])
    known = [module.name for module in found if module.name not in SHARED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--quick", action="store_true", help="smaller sizes and fewer repeats")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"there is no benchmark {unknown.pop()!r}. Choose from: {', '.join(known)}.")
    failed = False
    for name in arguments.names or known:
        print(f"\n# {name}", flush=True)
        # A process each, so that none inherits another's heap or threads.
        program = f"from scripts.benchmarks.{name} import main; main({arguments.quick})"
        failed |= subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
