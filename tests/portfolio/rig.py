"""A portfolio with no run around it: the tests play the host, the teams and the clock."""

import itertools
import json
from collections import Counter

from victor.portfolio import requests as r
from victor.portfolio.operations import operate
from victor.portfolio.records import Entry
from victor.portfolio.state import State
from victor.portfolio.transaction import Facts

MEMBERS = ("reader", "coder", "helper", "extra")


class Rig:
    """Starts with teams `a`, `b` and `c` at work, each with 20 of 100 model calls."""

    def __init__(self, teams="abc", **policy):
        self.state, self.stored = State(), []
        self.now, self.spent = 0.0, Counter()
        self.facts = Facts(lambda: self.now, self.spent.__getitem__, lambda _, id: id[0] == "e")
        self._keys = itertools.count()
        settings = {"members": MEMBERS, "spare": ("extra",), "budget": 100, "lease": 60} | policy
        self.do("person", r.Policy(**settings))
        self.do("person", r.Goal(text="Find the bug.", acceptance="A test shows it."))
        for team, member in zip(teams, MEMBERS, strict=False):
            self.register(team, members=[member], share=20)
            self.begin(team)

    def do(self, by, request, key=None):
        key = key or f"k{next(self._keys)}"
        return operate(self.state, self.facts, key, by, request, self._store)

    def _store(self, entry):
        self.stored.append(json.dumps(entry.as_data()))

    def folded(self):
        return State(Entry.of(json.loads(data)) for data in self.stored)

    def allocation(self):
        state = self.state
        return state.head, dict(state.charters), self.facts.free(state)

    def as_team(self, team, request, key=None):
        return self.do(self.state.last_stint[team].id, request, key)

    def versioned(self, fields):
        return {"expected_version": self.state.head.version} | fields

    def register(self, team, by="host", expected_version=None, **fields):
        charter = r.Approach(**{"team": team, "approach": team, "members": ["reader"]} | fields)
        version = self.state.head.version if expected_version is None else expected_version
        return self.do(by, r.RegisterTeam(expected_version=version, charter=charter))

    def begin(self, team):
        return self.do("host", r.BeginStint(team=team))

    def end(self, team, how="ended"):
        return self.do("host", r.EndStint(stint=self.state.last_stint[team].id, how=how))

    def read(self, team):
        """The findings that this read delivers."""
        before = dict(self.state.mail[team])
        self.as_team(team, r.ReadPortfolio())
        delivered = [letter for id, letter in before.items() if self.state.letters[id].delivered]
        return [letter.finding for letter in delivered if letter.finding]

    def notices(self, team):
        return " ".join(letter.notice for letter in self.state.mail[team].values())

    def declare(self, team, question=None, key=None, **fields):
        word = question or f"q{next(self._keys)}"
        work = r.DeclareWork(**self.versioned({"question": word, "method": word} | fields))
        return self.as_team(team, work, key)

    def share(self, team, intent=None, **fields):
        intent = intent or self.declare(team).id
        return self.as_team(team, r.ShareFinding(**{"intent": intent, "claim": "So."} | fields))

    def judge(self, finding, holds, **fields):
        fields |= {"finding": finding, "review": self.state.findings[finding].review}
        return self.do("verifier", r.JudgeFinding(holds=holds, **fields))

    def propose(self, team, kind, teams=(), into=(), **fields):
        into = [{"team": new, "approach": new} if isinstance(new, str) else new for new in into]
        fields |= {"kind": kind, "teams": [*teams], "into": into, "why": "It is better."}
        return self.as_team(team, r.ProposeChange(**self.versioned(fields)))

    def apply(self, decision, by="decider", **fields):
        fields = {"decision": decision, "approve": True, "decider": "person"} | fields
        return self.do(by, r.ApplyChange(**self.versioned(fields)))

    def change(self, *args, **fields):
        proposed = self.propose(*args, **fields)
        return self.apply(proposed.id) if proposed.status == "pending" else proposed
