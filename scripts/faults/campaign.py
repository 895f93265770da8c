"""Kills every team, then Victor and the peer on equal work, then Victor with its guards removed."""

import gc
import importlib
import itertools
import random
from collections import Counter
from collections.abc import Sequence
from typing import Any
from unittest.mock import AsyncMock, patch

from scripts.faults.kills import Subject
from scripts.faults.peer import live_as_peer, peer_crew
from tests.faults.audit import REPEATED_CALL, REPEATED_EFFECT, UNAPPROVED, VIOLATIONS
from tests.faults.teams import TEAMS, crew
from victor.journal.journal import Journal
from victor.journal.records import Replied

_STORES = ("victor", "aiosqlite", "victor", "sqlite")
_IMPORTED_LATE = ("filelock", "jsonschema", "sqlite_utils")
_SABOTAGED_RUNS = 40
_ROWS = (
    "kills",
    "kills after new work",
    "runs",
    "model calls",
    "effects",
    "questions about an unknown outcome",
    *VIOLATIONS,
)


def main(kills: int, seed: int, teams: Sequence[str]) -> bool:
    """Whether Victor kept every promise, and the audit caught every sabotage."""
    for module in _IMPORTED_LATE:
        importlib.import_module(module)
    gc.freeze()  # A child's collections would otherwise copy every page of the heap.
    chance, few = random.Random(seed), kills * 3 // 10
    subjects = [Subject(name, TEAMS[name]) for name in teams or TEAMS]
    ours, peer = Subject("crew", crew), Subject("peer", peer_crew, live_as_peer)
    columns = {"all teams": _campaign(subjects, _STORES, kills, chance)}
    if not teams:
        columns["crew: Victor"] = _campaign([ours], ["aiosqlite"], few, chance)
    is_sound = not any(counts[name] for counts in columns.values() for name in VIOLATIONS)
    if not teams:
        columns["crew: peer"] = _campaign([peer], ["aiosqlite"], few, chance, keep=False)
    print(f"{'':36}", *(f"{title:>13}" for title in columns))
    for row in _ROWS:
        print(f"{row:36}", *(f"{counts[row]:13}" for counts in columns.values()))
    return is_sound and (bool(teams) or _catches_sabotage(ours, chance))


def _campaign(
    subjects: Sequence[Subject],
    stores: Sequence[str],
    kills: int,
    chance: random.Random,
    keep: bool = True,
) -> Counter[str]:
    """Take the subjects in turn, each on the next store every time round."""
    counts: Counter[str] = Counter()
    for number in itertools.count():
        if counts["kills"] == kills:
            break
        round, place = divmod(number, len(subjects))
        store = stores[(round + place) % len(stores)]
        counts.update(subjects[place].torment(store, kills - counts["kills"], chance, keep))
    return counts


def _catches_sabotage(subject: Subject, chance: random.Random) -> bool:
    """Children inherit each patch, so the audit must then report what it breaks."""

    def forgetful(journal: Journal, kind: Any, *place: Any, get: Any = Journal.get) -> Any:
        return None if kind is Replied else get(journal, kind, *place)

    sabotages = {
        REPEATED_CALL: patch.object(Journal, "get", forgetful),
        REPEATED_EFFECT: patch("victor.calls.execution.ToolExecution._mark", AsyncMock()),
        UNAPPROVED: patch("victor.calls.policy.Policy.judge", AsyncMock(return_value="allow")),
    }
    caught = {}
    for violation, sabotage in sabotages.items():
        with sabotage:
            runs = (subject.torment("victor", 5, chance, False) for _ in range(_SABOTAGED_RUNS))
            caught[violation] = any(counts[violation] for counts in runs)
        print(f"Sabotaged to get {violation}: {'caught' if caught[violation] else 'NOT CAUGHT'}")
    return all(caught.values())
