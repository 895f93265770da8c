#!/usr/bin/env python
"""Kill running teams at random moments, and count what breaks. Every model is scripted.

The seed fixes the delays and choices. Where a kill lands also depends on the machine.
"""

import argparse
import random
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("teams", nargs="*", metavar="TEAM", help="kill only these teams")
    parser.add_argument("--quick", action="store_true", help="80 kills in place of 1,000")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    parser.add_argument("--cluster", action="store_true", help="kill a cluster's workers instead")
    arguments = parser.parse_args()
    print(f"Seed {arguments.seed}", flush=True)
    if arguments.cluster:
        from scripts.faults import cluster

        return cluster.main(arguments.quick, arguments.seed)

    from scripts.faults import campaign
    from tests.faults import teams

    if unknown := set(arguments.teams) - set(teams.TEAMS):
        parser.error(f"there is no team {unknown.pop()!r}. Choose from: {', '.join(teams.TEAMS)}.")
    kills = 80 if arguments.quick else 1000
    return int(not campaign.main(kills, arguments.seed, arguments.teams))


if __name__ == "__main__":
    sys.exit(main())
