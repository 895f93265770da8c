"""The state of a portfolio as a pure fold over its entries, for the run and for every reader."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TypeVar

from victor.portfolio.likeness import fingerprint, gist, signature, words
from victor.portfolio.records import (
    Charter,
    Conflict,
    Decision,
    Entry,
    Finding,
    Head,
    Intent,
    Letter,
    Record,
    Stint,
)

T = TypeVar("T")

_LATEST_PER_WORD = 8


class State:
    """Every record in its latest form, with indexes that keep the past out of an operation."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.head = Head()
        self.entries: dict[str, Entry] = {}
        self.charters: dict[str, Charter] = {}
        self.stints: dict[str, Stint] = {}
        self.intents: dict[str, Intent] = {}
        self.findings: dict[str, Finding] = {}
        self.letters: dict[str, Letter] = {}
        self.conflicts: dict[str, Conflict] = {}
        self.decisions: dict[str, Decision] = {}

        self.teams: dict[str, Charter] = {}
        """The latest charter of every team there has been."""
        self.live: dict[str, Charter] = {}
        """The same, without the retired."""
        self.last_stint: dict[str, Stint] = {}
        self.open: dict[str, Intent] = {}
        self.unsettled: dict[str, Decision] = {}
        """The decisions that are pending or draining."""
        self.mail: defaultdict[str, dict[str, Letter]] = defaultdict(dict)
        """By team, the letters not yet delivered."""
        self.known: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """By team, the findings that it made or was delivered, in that order."""
        self.produced: defaultdict[str, dict[str, Finding]] = defaultdict(dict)
        """By intent."""
        self.with_results: dict[str, None] = {}
        """The teams that have made a finding."""
        self.origin: dict[str, str] = {}
        """By evidence, the first finding that cited it."""
        self.opponents: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """By finding, those that it contradicts or is contradicted by."""
        self.informed_by: dict[str, tuple[str, ...]] = {}
        """By finding, its team's last one and those that were delivered to the team since."""
        self._fresh: defaultdict[str, list[str]] = defaultdict(list)
        """By team, what its next finding will be informed by."""
        self.by_claim: dict[tuple[str, str], str] = {}
        """By team and claim, the latest such finding."""
        self.under_review: dict[str, Finding] = {}
        self.verified: dict[str, Finding] = {}
        self.answers: dict[str, Finding] = {}
        """Those among the verified that answer the goal."""
        self.latest_work: dict[str, str] = {}
        """By team, the intent of its last finding or declaration."""
        self.approaches: dict[str, str] = {}
        """By gist, the last charter with that approach."""
        self.proposals: dict[str, Decision] = {}
        """By signature, those that a decider has before it or has refused."""
        self.by_fingerprint: dict[str, Intent] = {}
        """The work that is open or completed."""
        self.by_word: defaultdict[str, deque[str]] = defaultdict(
            partial(deque, maxlen=_LATEST_PER_WORD)
        )
        self.overlaps: dict[tuple[str, str], Conflict] = {}
        """By team and fingerprint."""
        for entry in entries:
            self.apply(entry)

    def apply(self, entry: Entry) -> None:
        self.entries[entry.key] = entry
        for record in entry.records:
            self.put(record)

    def put(self, record: Record) -> None:
        match record:
            case Head():
                self.head = record
            case Charter():
                self.charters[record.id] = self.teams[record.team] = record
                _keep(self.live, record.team, record, record.state != "retired")
                self.approaches[gist(record)] = record.id
            case Stint():
                self.stints[record.id] = self.last_stint[record.team] = record
            case Intent():
                self._put_intent(record)
            case Finding():
                self._put_finding(record)
            case Letter():
                self._put_letter(record)
            case Conflict():
                self.conflicts[record.id] = record
                if record.kind == "overlap" and record.work:
                    self.overlaps[record.team, fingerprint(record.work)] = record
                elif record.kind == "contradiction":
                    self.opponents[record.finding][record.other] = None
                    self.opponents[record.other][record.finding] = None
            case Decision():
                self.decisions[record.id] = record
                _keep(self.unsettled, record.id, record, record.state in ("pending", "draining"))
                mark = signature(record, record.before, record.goal_version)
                is_refused = record.state == "denied" and bool(record.decider)
                if self.proposals.get(mark, record).id == record.id:
                    _keep(self.proposals, mark, record, record.state == "pending" or is_refused)

    def _put_finding(self, finding: Finding) -> None:
        if finding.id not in self.findings:
            self.known[finding.team][finding.id] = self.with_results[finding.team] = None
            self.by_claim[finding.team, finding.claim] = finding.id
            self.latest_work[finding.team] = finding.intent
            work = self.open.get(finding.intent)
            is_replica = work and work.purpose == "replicate"
            self.informed_by[finding.id] = (
                () if is_replica else (*self._fresh.pop(finding.team, ()),)
            )
            self._fresh[finding.team].append(finding.id)
            for evidence in finding.evidence:
                self.origin.setdefault(evidence, finding.id)
        self.findings[finding.id] = self.produced[finding.intent][finding.id] = finding
        _keep(self.under_review, finding.id, finding, finding.judged < finding.review)
        _keep(self.verified, finding.id, finding, finding.state == "verified")
        _keep(self.answers, finding.id, finding, finding.state == "verified" and finding.answers)

    def _put_letter(self, letter: Letter) -> None:
        self.letters[letter.id] = letter
        _keep(self.mail[letter.to], letter.id, letter, not letter.delivered)
        if letter.finding and letter.delivered and not self.knows(letter.to, letter.finding):
            self.known[letter.to][letter.finding] = None
            self._fresh[letter.to].append(letter.finding)

    def _put_intent(self, intent: Intent) -> None:
        if intent.id not in self.intents:
            self.latest_work[intent.owner] = intent.id
            for word in words(intent.question):
                self.by_word[word].append(intent.id)
        self.intents[intent.id] = intent
        _keep(self.open, intent.id, intent, intent.state in ("reserved", "running"))
        mark = fingerprint(intent)
        if self.by_fingerprint.get(mark, intent).id == intent.id:
            _keep(self.by_fingerprint, mark, intent, self.stands(intent))

    def get(self, id: str) -> Record | None:
        """Each kind of record has ids of its own form."""
        kinds = self.charters, self.stints, self.intents, self.findings, self.conflicts
        found = (kind[id] for kind in (*kinds, self.decisions) if id in kind)
        return self.head if id == "goal" else next(found, None)

    def stands(self, intent: Intent) -> bool:
        """Whether doing this work again would be a repeat."""
        return intent.id in self.open or intent.state == "completed"

    def work_of(self, team: str) -> list[Intent]:
        return [intent for intent in self.open.values() if intent.owner == team]

    def running(self, team: str) -> Stint | None:
        stint = self.last_stint.get(team)
        return stint if stint and stint.state == "running" else None

    def is_current(self, stint: Stint) -> bool:
        """Whether a stint still speaks for its team."""
        is_active = self.charters[stint.charter].state == "active"
        return is_active and stint.state == "running" and not stint.fenced

    def is_idle(self, team: str) -> bool:
        """Whether the team has ended its work under its present charter, and has no news."""
        last = self.last_stint.get(team)
        is_done = last and last.charter == self.teams[team].id and last.state == "ended"
        return bool(is_done) and not any(self.deliverable(team))

    def awaits_verdict(self, id: str) -> bool:
        """A check alone judges only answers."""
        finding = self.under_review.get(id)
        return finding is not None and (finding.answers or self.head.policy.has_verifier)

    def displacing(self, team: str) -> list[Decision]:
        return [decision for decision in self.unsettled.values() if team in decision.teams]

    def will_pass_on(self, intent: Intent) -> bool:
        """Whether a change that is pending or draining hands this work over."""
        return any(change.hands_over(intent.id) for change in self.displacing(intent.owner))

    def method_of(self, finding: Finding) -> str:
        return self.intents[finding.intent].method if finding.intent else ""

    def sources_of(self, finding: Finding) -> tuple[str, ...]:
        """The findings on which this one depends directly."""
        return tuple(dict.fromkeys(finding.depends_on + self.informed_by[finding.id]))

    def knows(self, team: str, finding: str) -> bool:
        return finding in self.known[team]

    def deliverable(self, team: str) -> Iterator[Letter]:
        """The team's mail, less what a seal or a replication keeps from it."""
        work = self.work_of(team)
        unsealed = team in self.with_results and all(intent.state != "running" for intent in work)
        may_see = [intent.uses for intent in work if intent.purpose == "replicate"]
        for letter in self.mail[team].values():
            is_hidden = letter.finding and any(letter.finding not in ids for ids in may_see)
            if not is_hidden and (unsealed or not letter.sealed):
                yield letter


def _keep(index: dict[str, T], key: str, value: T, belongs: bool) -> None:
    if belongs:
        index[key] = value
    else:
        index.pop(key, None)
