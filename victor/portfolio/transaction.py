"""What every rule works with."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from victor.portfolio.records import Letter, Outcome, Record, Status, Stint, outline
from victor.portfolio.state import State
from victor.text import shorten

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Facts:
    """What the rules need and the portfolio does not keep: the run has it already."""

    now: Callable[[], float]
    spent: Callable[[str], int]
    """A team's model calls so far."""
    has_evidence: Callable[[str, str], bool]
    """Whether this team may cite this evidence."""
    judged: Callable[[], int] = lambda: 0
    """The model calls of the verifier and the decider so far."""

    def left(self, state: State, team: str) -> int:
        return max(0, state.live[team].limit - self.spent(team)) if team in state.live else 0

    def free(self, state: State) -> int:
        """The model calls that are neither spent nor promised."""
        taken = sum(self.spent(team) + self.left(state, team) for team in state.teams)
        held = sum(decision.held for decision in state.unsettled.values())
        policy = state.head.policy
        return max(0, policy.budget - taken - held - (self.judged() if policy.judging else 0))

    def spare(self, state: State) -> int:
        """What a team can get once it has used its share: the free calls, and idle teams'."""
        unused = sum(self.left(state, team) for team in state.live if state.is_idle(team))
        is_judging = any(finding.answers for finding in state.under_review.values())
        return max(0, self.free(state) + unused - state.head.policy.judging * is_judging)

    def has_calls(self, state: State, team: str) -> bool:
        return bool(self.left(state, team) or self.spare(state))

    def is_available(self, state: State, team: str) -> bool:
        """An active charter is not enough: the team must be able to work."""
        if state.teams[team].state != "active" or not self.has_calls(state, team):
            return False
        last = state.last_stint.get(team)
        if last is None or last.state != "failed" or last.charter != state.live[team].id:
            return True
        return last.attempt < state.head.policy.attempt


class Refused(Exception):
    def __init__(self, status: Status, reason: str, related: str = "", id: str = "") -> None:
        super().__init__(reason)
        self.status: Status = status
        self.related = related
        self.id = id


@dataclass
class Transaction:
    """One operation under way. A rule makes all its checks before it changes the allocation."""

    state: State
    facts: Facts
    key: str
    by: str
    """A stint's id, or a role: `host`, `person`, `decider` or `verifier`."""
    records: list[Record] = field(default_factory=list)

    @property
    def stint(self) -> Stint:
        return self.state.stints[self.by]

    def put(self, record: R) -> R:
        self.state.put(record)
        self.records.append(record)
        return record

    def outcome(self, status: Status, id: str, reason: str, related: str = "") -> Outcome:
        record = self.state.get(related or id)
        return Outcome(
            status=status,
            id=id,
            version=self.state.head.version,
            reason=reason,
            related=outline(record) if record else {},
        )

    def advance(self, changed_by: str, **changes: Any) -> None:
        head = self.state.head
        self.put(head.but(version=head.version + 1, changed_by=changed_by, **changes))

    def expect(self, version: int | None) -> None:
        head = self.state.head
        if version not in (None, head.version):
            reason = f"The portfolio is at version {head.version}, not {version}. Look again."
            raise Refused("stale", reason, head.changed_by)

    def find(self, records: Mapping[str, R], kind: str, id: str) -> R:
        if id not in records:
            raise Refused("invalid", f"There is no {kind} {shorten(id, 80)!r}.")
        return records[id]

    def require_known(self, team: str, findings: Iterable[str], status: Status = "denied") -> None:
        for id in findings:
            self.find(self.state.findings, "finding", id)
            if not self.state.knows(team, id):
                raise Refused(status, f"Finding {id} has not been delivered to {team}.", id)

    def tell(self, team: str, notice: str) -> None:
        if team in self.state.live:
            self.put(Letter(id=f"n{len(self.state.letters) + 1}", to=team, notice=notice))

    def send(self, team: str, finding: str, *, sealed: bool = False) -> None:
        id = f"{finding}>{team}"
        if self.state.head.policy.sharing and id not in self.state.letters:
            self.put(Letter(id=id, to=team, finding=finding, sealed=sealed))

    def adopt(self, team: str, findings: Iterable[str]) -> None:
        for id in findings:
            letter = self.state.letters.get(f"{id}>{team}")
            if letter and letter.delivered and not letter.adopted:
                self.put(letter.but(adopted=True))
