"""A portfolio's entries in its run's journal."""

import itertools
from collections.abc import Callable

from victor.portfolio.operations import operate
from victor.portfolio.records import EVENT, Entry, Outcome
from victor.portfolio.requests import Value
from victor.portfolio.state import State
from victor.portfolio.transaction import Facts
from victor.runtime.context import RunContext


class Book:
    """Entries are numbered notes, so the state never depends on the order in which members replay.

    It is folded whole before anyone works. A replayed operation then finds its outcome by its key.
    """

    def __init__(self, team: RunContext) -> None:
        self._team = team
        notes = (team.recall(f"{EVENT}/{number}") for number in itertools.count(1))
        self.state = State(map(Entry.of, itertools.takewhile(bool, notes)))
        # As a member of another team, a portfolio may have run at the same paths before.
        usage = team.run.journal.view.usage.items()
        earlier = {path: u.model_calls for path, u in usage if path.startswith(team.path_of(""))}
        self._earlier = team.note(f"{EVENT}/earlier", earlier)
        self.facts = Facts(team.run.activity.seconds, self._spent, lambda team, id: True)
        self.listeners: list[Callable[[Entry], None]] = []

    def do(self, key: str, by: str, request: Value) -> Outcome:
        return operate(self.state, self.facts, key, by, request, self._store)

    def _store(self, entry: Entry) -> None:
        self._team.note(f"{EVENT}/{len(self.state.entries)}", entry.as_data(), event=EVENT)
        for listener in self.listeners:
            listener(entry)

    def _spent(self, team: str) -> int:
        path = self._team.path_of(team)
        usage = self._team.run.journal.view.usage.get(path)
        return usage.model_calls - int(self._earlier.get(path, 0)) if usage else 0
