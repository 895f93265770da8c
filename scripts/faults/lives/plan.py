"""A life: what its seed fixes beforehand, and the log of what happens outside the store."""

import json
import random
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DAY = 86400.0
"""How long every timer and every expiring request lasts."""

FATES = {
    "free": 6,
    "approved": 2,
    "rejected": 1,
    "ignored": 1,
    "two people": 1,
    "in time": 1,
    "expired": 1,
    "escalated": 1,
    "sleep": 1,
    "signal": 1,
    "silence": 1,
}
"""What may become of a step, each with its weight."""
WAITS = ("sleep", "signal", "silence")
EFFECTIVE = ("free", "approved", "two people", "in time", "escalated")
OUTLASTED = ("expired", "escalated", "sleep", "silence")
"""The fates of the steps that go on only once a day has passed."""

APIS = ("openai", "anthropic", "responses")
STORES = ("victor", "victor", "aiosqlite", "sqlite")
_FORMATIONS = ("pipeline", "sequential", "parallel", "hierarchical", "handoff")
_TAKE_CODING_AGENTS = ("sequential", "parallel", "hierarchical")
_LEAD = "z"


@dataclass(frozen=True)
class Plan:
    """Members are named by a letter, and a step as `TURN.MEMBER.NUMBER`."""

    store: str
    durability: str
    formation: str
    workers: dict[str, str]
    """The kind of each: "model", "graph" or "acp"."""
    apis: dict[str, list[str]]
    """Each member's provider, before and after the redeploy."""
    turns: int
    steps: dict[str, str]
    """The fate of each."""

    @classmethod
    def of(cls, seed: int) -> "Plan":
        chance = random.Random(seed)
        formation, turns = chance.choice(_FORMATIONS), chance.choice([2, 2, 3])
        kinds = ["model"] + ["model", "graph", "graph"] * (formation != "handoff")
        kinds += ["acp"] * (formation in _TAKE_CODING_AGENTS)
        ids = "a" if formation == "pipeline" and chance.random() < 0.5 else "ab"
        workers = {id: chance.choice(kinds) for id in ids}
        steps = {}
        for turn in range(1, turns + 1):
            for id, kind in workers.items():
                barred = [*WAITS * (kind == "acp"), *["ignored"] * (turn == turns)]
                weights = [0 if fate in barred else weight for fate, weight in FATES.items()]
                fates = chance.choices([*FATES], weights, k=chance.randint(1, 5 - len(ids)))
                steps |= {f"{turn}.{id}.{number}": fate for number, fate in enumerate(fates)}
        apis = {id: chance.choices(APIS, k=2) for id in [*ids, _LEAD]}
        durability = chance.choice(["async", "async", "sync", "exit"])
        return cls(chance.choice(STORES), durability, formation, workers, apis, turns, steps)

    @property
    def lead(self) -> str | None:
        return _LEAD if self.formation == "hierarchical" else None

    def steps_of(self, turn: int, member: str = "") -> dict[str, str]:
        return {s: fate for s, fate in self.steps.items() if s.startswith(f"{turn}.{member}")}


def turn_of(step: str) -> int:
    return int(step.partition(".")[0])


class Life:
    """Every process of a life finds its plan and its log by its folder, which bears the seed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.seed = int(folder.name.partition("-")[0])
        self.plan = Plan.of(self.seed)
        self.path = folder / "log.jsonl"
        self.path.touch()

    @property
    def log(self) -> list[list[Any]]:
        """Each entry is a kind, and then its values. A line that is being written is left out."""
        return [*map(json.loads, self.path.read_text().split("\n")[:-1])]

    def logged(self, kind: str) -> list[Any]:
        """The first value of each entry of this kind."""
        return [entry[1] for entry in self.log if entry[0] == kind]

    def record(self, kind: str, *values: Any) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps([kind, *values]) + "\n")


class Clock:
    """Stands in for `time.time`, so that days can pass at once."""

    def __init__(self, days: int) -> None:
        self.days = days

    def __call__(self) -> float:
        return time.time_ns() / 1e9 + self.days * DAY
