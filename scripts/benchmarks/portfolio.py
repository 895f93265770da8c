"""What one portfolio operation costs after 100 intents, and after 10,000.

The time is the rule, the fold and the entry's encoding. Storing it is one ordinary journal record.
The two portfolios are measured in turn, so that a busy machine slows both alike.
"""

import itertools
import statistics
import time
from collections import defaultdict

from scripts.benchmarks.measuring import Target, show
from victor.journal.plain import encode
from victor.portfolio import requests as r
from victor.portfolio.operations import name_of, operate
from victor.portfolio.records import Outcome
from victor.portfolio.state import State
from victor.portfolio.transaction import Facts

FACTS = Facts(now=lambda: 0.0, spent=lambda _: 0, has_evidence=lambda *_: True)
TEAMS = ("cache", "clock", "locks", "input")


class Subject:
    """Four teams whose questions share words, so that each declaration is compared with others."""

    def __init__(self, intents: int) -> None:
        self.state = State()
        self.times: defaultdict[str, list[float]] = defaultdict(list)
        self._numbers = itertools.count()
        self.do("person", r.Policy(members=("worker",), budget=10**6), "applied")
        for team in TEAMS:
            self.register(team)
            self.do("host", r.BeginStint(team=team), "applied")
        while len(self.state.intents) < intents:
            self.work()
        self.times.clear()

    def do(self, by: str, request: r.Value, expected: str) -> Outcome:
        key, start = f"k{next(self._numbers)}", time.perf_counter()
        outcome = operate(self.state, FACTS, key, by, request, lambda e: encode(e.as_data()))
        self.times[name_of(type(request))].append(time.perf_counter() - start)
        assert outcome.status == expected, outcome
        return outcome

    def register(self, team: str) -> None:
        charter = r.Approach(team=team, approach=team, members=("worker",), share=10)
        request = r.RegisterTeam(expected_version=self.state.head.version, charter=charter)
        self.do("host", request, "applied")

    def work(self) -> None:
        n = len(self.state.intents)
        team, peer = TEAMS[n % 4], TEAMS[(n + 1) % 4]
        work = r.DeclareWork(
            question=f"does case{n} of {team} fail in module{n} with input{n}",
            method=f"run probe{n}",
            scope=(f"out/{n}",),
        )
        self.do(f"{team}/1", work, "reserved")
        share = r.ShareFinding(claim="It does.", evidence=("e1",), to=(peer,))
        self.do(f"{team}/1", share, "recorded")
        self.do(f"{peer}/1", r.ReadPortfolio(), "recorded")

    def regroup(self) -> None:
        self.register(team := f"t{next(self._numbers)}")
        version = self.state.head.version
        change = r.ProposeChange(kind="retire", teams=(team,), why="Idle.")
        id = self.do("cache/1", change, "pending").id
        verdict = r.ApplyChange(expected_version=version, decision=id, approve=True, decider="test")
        self.do("decider", verdict, "applied")


def main(quick: bool) -> None:
    sizes = 100, 1_000 if quick else 10_000
    subjects = [Subject(size) for size in sizes]
    for _, subject in itertools.product(range(40), subjects):
        subject.work()
        subject.regroup()
    small, large = (subject.times for subject in subjects)
    rows = []
    for name in small:
        before, after = (statistics.median(times[name]) * 1e6 for times in (small, large))
        rows.append([name, round(before), round(after), Target(after / before, "<=", 2)])
    header = ["", *(f"at {size:,} intents" for size in sizes), "ratio"]
    show("A portfolio operation, in microseconds (medians)", header, rows)


if __name__ == "__main__":
    main(quick=False)
