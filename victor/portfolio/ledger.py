"""A portfolio's entries in its run's journal, and what its rules need to know of the run."""

from collections.abc import Callable
from typing import Any

from victor.portfolio.operations import operate
from victor.portfolio.records import EVENT, Entry, Outcome
from victor.portfolio.requests import Value
from victor.portfolio.state import State
from victor.portfolio.transaction import Facts
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.evidence import EvidenceStore, store_lent_to
from victor.runtime.evidence.log import Log


class Ledger:
    """The state is folded whole before anyone works, so the order of a replay cannot change it.

    A replayed operation finds its outcome by its key.
    """

    def __init__(self, team: RunContext) -> None:
        self._team = team
        self._log = Log(team, EVENT, dict[str, Any])
        self.state = State(map(Entry.of, self._log.entries))
        self.evidence_store = store_lent_to(team) or EvidenceStore(team)
        now = runtime_of(team).run.activity.seconds
        self.facts = Facts(now, lambda id: self._calls(f"work/{id}"), self.may_read, self._judged)
        self.listeners: list[Callable[[Entry], None]] = []

    def do(self, key: str, by: str, request: Value) -> Outcome:
        return operate(self.state, self.facts, key, by, request, self._store)

    def host(self, request: Value) -> Outcome:
        """An operation that no replay makes again, and that so needs no key of its own."""
        return self.do(f"host/{len(self.state.entries)}", "host", request)

    def place_of(self, key: str) -> str:
        """A key of this portfolio's, as the journal has it."""
        return f"{runtime_of(self._team).key}/{key}".lstrip("/")

    def may_read(self, team: str, evidence: str) -> bool:
        """A team's evidence is its own, until a finding that cites it is delivered to another."""
        item, state, place = (
            self.evidence_store.get(evidence),
            self.state,
            runtime_of(self._team).key,
        )
        if item is None or item.is_entry:
            return False
        if item.is_within(self.place_of(f"work/{team}")) or not item.is_within(place):
            return True
        return any(evidence in state.findings[id].evidence for id in reversed(state.known[team]))

    def _store(self, entry: Entry) -> None:
        self._log.append(entry.as_data(), EVENT)
        for listener in self.listeners:
            listener(entry)

    def _judged(self) -> int:
        return sum(map(self._calls, ("verify", "rule", "decide")))

    def _calls(self, key: str) -> int:
        """By key, since a nested portfolio has the same paths each time that it runs."""
        return runtime_of(self._team).run.journal.view.model_calls[self.place_of(key)]
