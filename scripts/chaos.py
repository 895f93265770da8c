#!/usr/bin/env python
"""Kill single runs, and then whole conversations, and count what breaks. Every model is scripted.

The seed fixes the delays and choices. Where a kill lands also depends on the machine.
"""

import argparse
import os
import random
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add, only = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("teams", nargs="*", metavar="TEAM", help="kill only single runs of these teams")
    only("--kills", action="store_true", help="kill only single runs")
    only("--lives", type=int, metavar="N", help="only N lives, the first with the seed")
    only("--cluster", action="store_true", help="kill a cluster's workers instead")
    add("--quick", action="store_true", help="80 kills and 12 lives, in place of 1,000 of each")
    add("--seed", type=int, default=random.randrange(10**9))
    add("--jobs", type=int, default=os.cpu_count(), help="how many lives go on at once")
    add("--postgres", action="store_true", help="store the lives in Postgres")
    arguments = parser.parse_args()
    quick, seed = arguments.quick, arguments.seed
    print(f"Seed {seed}", flush=True)
    if arguments.cluster:
        from scripts.faults import cluster

        return cluster.main(quick, seed)

    from scripts.faults import campaign
    from tests.faults.teams import TEAMS

    if unknown := set(arguments.teams) - set(TEAMS):
        parser.error(f"there is no team {unknown.pop()!r}. Choose from: {', '.join(TEAMS)}.")
    is_sound = bool(arguments.lives) or campaign.main(80 if quick else 1000, seed, arguments.teams)
    if not (arguments.kills or arguments.teams):
        from scripts.faults.lives import campaign as lives

        count = arguments.lives or (12 if quick else 1000)
        is_sound &= lives.main(count, seed, jobs=arguments.jobs, postgres=arguments.postgres)
    return int(not is_sound)


if __name__ == "__main__":
    sys.exit(main())
