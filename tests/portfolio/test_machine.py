"""Any order of operations, with retries, races and crashes, keeps the portfolio's promises."""

import random
import string
from itertools import combinations

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.portfolio.rig import MEMBERS, Rig
from victor.portfolio import requests as r
from victor.portfolio.likeness import contested

OUTCOMES = {
    r.RegisterTeam: {"applied", "denied", "stale", "no_capacity"},
    r.DeclareWork: {"reserved", "conflict", "denied", "stale", "no_capacity"},
    r.ShareFinding: {"recorded", "denied", "recipient_unavailable"},
    r.ProposeChange: {"pending", "stale", "denied", "no_capacity"},
    r.ApplyChange: {"applied", "draining", "denied", "stale", "no_capacity"},
}
REFUSALS = {"conflict", "denied", "stale", "no_capacity", "recipient_unavailable", "invalid"}
SHAPES = {"create": (0, 1), "split": (1, 2), "merge": (2, 1), "retask": (1, 1), "retire": (1, 0)}
QUESTIONS = ("is the cache stale", "is the cache old", "is the clock wrong", "who locks", "why")
SCOPES = ((), ("src",), ("src/a",), ("src/b", "docs"), ("docs",))


class Checked(Rig):
    """Remembers every request, and checks each outcome."""

    def __init__(self):
        self.sent = []
        super().__init__(max_teams=5)

    def do(self, by, request, key=None):
        key = key or f"k{next(self._keys)}"
        before, intents = self.allocation(), set(self.state.intents)
        outcome = super().do(by, request, key)
        assert outcome.status in OUTCOMES.get(type(request), {outcome.status}) | {"invalid"}
        assert all((outcome.id, outcome.reason))
        assert outcome.related or outcome.status in ("invalid", "denied", "no_capacity")
        assert outcome.version == self.state.head.version
        if outcome.status in REFUSALS:
            assert (self.allocation(), set(self.state.intents)) == (before, intents)
        if not isinstance(request, r.Goal):
            assert self.state.head.goal == before[0].goal
        self.sent.append((key, by, request, outcome))
        return outcome


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rig = Checked()
        self.charters = {}
        self.names = (f"t{number}" for number in range(10**6))

    @initialize(seed=st.integers(0, 2**32))
    def seed(self, seed):
        """Hypothesis picks the operations, and these dice pick their arguments."""
        self.dice = random.Random(seed)

    @property
    def state(self):
        return self.rig.state

    def actor(self):
        """Mostly a team at work, and now and then one that has stopped."""
        working = [team for team in self.state.live if self.state.running(team)]
        return self.dice.choice(
            working if working and self.dice.random() < 0.9 else [*self.state.last_stint]
        )

    def version(self):
        return self.state.head.version - (self.dice.random() < 0.1)

    def approach(self, name=None):
        members = self.dice.sample(MEMBERS, self.dice.random() < 0.2)
        fields = {
            "approach": self.dice.choice(string.ascii_lowercase),
            "share": self.dice.choice([0, 0, 5, 30]),
        }
        return {"team": name or next(self.names), "members": members} | fields

    @rule()
    def register(self):
        self.rig.register(next(self.names), expected_version=self.version(), share=10)

    @rule()
    def race_for_work(self):
        """Several teams declare on the same view of the portfolio."""
        version, scope, won = self.version(), self.dice.choice(SCOPES), {}
        for _ in range(3):
            outcome = self.rig.declare(
                self.actor(),
                self.dice.choice(QUESTIONS),
                expected_version=version,
                scope=scope,
                purpose=self.dice.choice(["explore"] * 4 + ["compete", "replicate"]),
                of=self.dice.choice([*self.state.intents] or [""]),
                after=self.some(self.state.open),
                if_taken=self.dice.choice(["decline", "rescope", "hand_off"]),
            )
            if outcome.status == "reserved":
                won[outcome.id] = self.state.intents[outcome.id].scope
        held = [name for scope in won.values() for name in scope]
        assert len(held) == len(set(held))

    @precondition(lambda self: self.state.intents)
    @rule()
    def share(self):
        intent = self.dice.choice([*(self.state.open or self.state.intents).values()])
        relation = self.dice.choice(["supports", "contradicts"])
        self.rig.share(
            intent.owner if intent.owner in self.state.last_stint else "a",
            intent.id,
            evidence=[f"e{self.dice.randrange(9)}"],
            to=self.dice.sample([*self.state.teams], 1),
            depends_on=self.some(self.state.findings),
            sealed=self.dice.random() < 0.3,
            verify=True,
            rules_out=self.some(self.state.live),
            **{relation: "".join(self.some(self.state.findings))},
        )

    @rule(kind=st.sampled_from([*SHAPES, "rollback"]))
    def propose(self, kind):
        displaced, made = SHAPES.get(kind, (0, 0))
        teams = self.dice.sample([*self.state.live], min(displaced, len(self.state.live)))
        name = "".join(teams) if kind == "retask" else None
        self.rig.propose(
            self.actor(),
            kind,
            teams,
            [self.approach(name) for _ in range(made)],
            undo=self.dice.choice([*self.state.decisions] or [""]),
            open_work=self.dice.choice(["finish", "stop", "hand_over"]),
            expected_version=self.version(),
        )

    @rule()
    def decide(self):
        """Proposals that were made side by side are decided in any order."""
        for id in self.dice.sample([*self.state.unsettled], len(self.state.unsettled)):
            self.rig.apply(id, approve=self.dice.random() < 0.9)
        for id in self.some(self.state.conflicts):
            ruling = r.RuleOverlap(conflict=id, distinct=self.dice.random() < 0.5, decider="person")
            self.rig.do("decider", ruling)
        for id in self.some(self.state.findings):
            self.rig.judge(id, self.dice.random() < 0.5)
        if self.dice.random() < 0.05:
            self.rig.do("person", r.Goal(text="Find the bug.", acceptance=next(self.names)))

    @rule()
    def time_passes(self):
        self.rig.now += self.dice.choice([1, 70])
        for team in [team for team in self.state.live if self.state.running(team)]:
            self.rig.spent[team] += min(
                self.dice.randrange(2), self.rig.facts.left(self.state, team)
            )
            if self.dice.random() < 0.2:
                self.rig.do("host", r.TopUp(team=team))
            if self.dice.random() < 0.4:
                self.rig.end(team, self.dice.choice(["ended", *["stopped"] * 6, "failed"]))
        for team in list(self.state.live):
            self.rig.begin(team)
            if self.state.running(team) and self.dice.random() < 0.5:
                self.rig.read(team)

    @rule()
    def a_busy_spell(self):
        """Hypothesis leaves rules out at random, and the deep states need them all."""
        self.race_for_work()
        if self.state.intents:
            self.share()
        self.propose(self.dice.choice([*SHAPES, "rollback"]))
        self.decide()
        self.time_passes()

    @rule()
    def retry(self):
        key, by, request, outcome = self.dice.choice(self.rig.sent)
        stored = len(self.rig.stored)
        assert Rig.do(self.rig, by, request, key) == outcome
        assert Rig.do(self.rig, by, r.BeginStint(team="other"), key).status == "invalid"
        assert len(self.rig.stored) == stored

    @rule()
    def crash_after_a_write(self):
        folded = self.rig.folded()
        assert contents(folded) == contents(self.state)
        self.rig.state = folded
        self.rig.do("person", folded.head.policy.but(attempt=len(self.rig.stored)))

    @rule()
    def crash_before_a_write(self):
        """The lost operations are sent again, and end as they did."""
        rig, count = self.rig, len(self.rig.stored)
        self.propose(self.dice.choice([*SHAPES]))
        self.decide()
        for team in [team for team in self.state.live if self.state.running(team)][:1]:
            rig.end(team, "stopped")
            rig.begin(team)
        before, sent = contents(self.state), rig.sent[count:]
        del rig.stored[self.dice.randrange(count, len(rig.stored)) :]
        rig.state = rig.folded()
        for key, by, request, outcome in sent:
            assert Rig.do(rig, by, request, key) == outcome
        assert contents(self.state) == before

    @invariant()
    def no_scope_has_two_holders(self):
        for one, other in combinations(self.state.open.values(), 2):
            assert not contested(one.scope, other.scope)

    @invariant()
    def nothing_is_spent_or_promised_twice(self):
        spent = self.rig.spent
        promised = sum(charter.limit - spent[team] for team, charter in self.state.live.items())
        held = sum(decision.held for decision in self.state.decisions.values())
        assert spent.total() + promised + held <= 100
        assert len(self.state.live) <= 5

    @invariant()
    def charters_never_change_and_never_come_back(self):
        order = ["active", "draining", "retired"]
        for id, charter in self.state.charters.items():
            earlier = self.charters.get(id, charter)
            assert earlier.but(state=charter.state, limit=charter.limit) == charter
            assert order.index(earlier.state) <= order.index(charter.state)
        self.charters = dict(self.state.charters)

    @invariant()
    def a_change_drains_exactly_while_old_work_runs(self):
        state = self.state
        running = {stint.charter for stint in state.stints.values() if stint.state == "running"}
        for decision in state.decisions.values():
            if decision.state in ("draining", "applied"):
                assert running.isdisjoint(decision.before) == (decision.state == "applied")
        assert all(intent.owner in state.live for intent in state.open.values())

    @invariant()
    def no_change_widens_a_teams_members(self):
        for decision in self.state.decisions.values():
            if decision.kind not in ("create", "rollback"):
                assert self.staff(decision.after) <= self.staff(decision.before)

    @invariant()
    def receipts_and_support_are_earned(self):
        assert all(letter.delivered for letter in self.state.letters.values() if letter.adopted)
        for finding in self.state.findings.values():
            assert not (finding.independent and finding.supports in self.state.sources_of(finding))

    def some(self, ids):
        return self.dice.sample([*ids], 1) if ids and self.dice.random() < 0.4 else []

    def staff(self, charters):
        return {member for id in charters for member in self.state.charters[id].members}


def contents(state):
    """All of a state, without the empty slots that a look-up leaves in an index."""
    return {
        name: {key: item for key, item in value.items() if item} if name != "head" else value
        for name, value in vars(state).items()
    }


TestMachine = Machine.TestCase
TestMachine.settings = settings(
    max_examples=100,
    stateful_step_count=40,
    derandomize=True,
    phases=[Phase.generate],
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
