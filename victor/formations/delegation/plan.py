"""A supervisor's tasks, as entries of the team's register.

On replay the register is ahead of the supervisor, so the plan serves only new decisions.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec.structs import replace

from victor.formations.delegation.forms import Task
from victor.runtime.assignment import Refusal
from victor.runtime.evidence import EvidenceStore, Item
from victor.runtime.evidence.store import latest
from victor.text import nearest, shorten

_TITLE = 200
_HOST_ID = re.compile(r"[der]\d+(\.\d+)?")


class Plan:
    """`team` and `supervisor` are the keys of their assignments, and `path` is the supervisor's."""

    def __init__(self, store: EvidenceStore, team: str, supervisor: str, path: str) -> None:
        self._store = store
        self._team = team
        self._author: dict[str, Any] = {"supervisor": supervisor, "key": supervisor, "member": path}
        own = [item for item in latest(store.changes) if item.supervisor == supervisor]
        self._statuses = {item.id: item.status for item in own}
        self.waiting = {item.id: item.after for item in own if item.status == "waiting"}
        """What each task that has yet to start comes after."""

    def id_of(self, name: str) -> str:
        """Nested teams share one register, so each team's ids begin with its key."""
        if not self._team or _HOST_ID.fullmatch(name):
            return name
        return f"{self._team}/{name.removeprefix(f'{self._team}/')}"

    def get(self, id: str) -> Item | None:
        """A task of this plan, or one that a member has proposed."""
        item = self._store.get(id)
        is_proposal = item and item.kind == "task" and not item.supervisor
        return item if is_proposal or id in self._statuses else None

    def __getitem__(self, id: str) -> Item:
        item = self.get(id)
        assert item
        return item

    def add(self, call: str, tasks: Sequence[Task], workers: Collection[str]) -> None:
        """Add or replace all of `tasks`, or raise `Refusal`."""
        items = [self._item(call, task) for task in tasks]
        if problems := list(self._problems(items, workers)):
            raise Refusal(" ".join(["Nothing was planned.", *problems]))
        self._store.admit(items)
        for item in items:
            self._put(item)

    def ready(self) -> Iterator[Item]:
        """The tasks that wait only for a member, in the order in which they were planned."""
        for id, after in list(self.waiting.items()):
            if all(self._statuses[other] == "done" for other in after):
                yield self[id]

    def mark(self, id: str, **changes: Any) -> None:
        self._put(replace(self[id], **changes))

    def drop(self, id: str, reason: str) -> list[str]:
        """What waits for a task goes with it, since nobody has said that it can do without."""
        dropped = [id]
        for gone in dropped:
            why = f"Dropped: {reason}" if gone == id else f"Dropped with {id}."
            self.mark(gone, status="dropped", notes=(*self[gone].notes, why))
            dropped += [
                t for t, after in self.waiting.items() if gone in after and t not in dropped
            ]
        return dropped

    def outline(self) -> list[dict[str, Any]]:
        items = latest(item for item in self._store.changes if item.kind == "task")
        return [i.outline() for i in items if self.get(i.id) and i.is_within(self._team)]

    def _item(self, call: str, task: Task) -> Item:
        id, text = self.id_of(task.id), shorten(task.task, _TITLE)
        after = tuple(dict.fromkeys(map(self.id_of, task.after or ())))
        earlier = self.get(id) or Item(id=id, kind="task", text=text)
        owner = task.member_id or ""
        return replace(earlier, text=text, call=call, owner=owner, after=after, status="waiting")

    def _put(self, item: Item) -> None:
        self._store.put(replace(item, **self._author))
        self._statuses[item.id] = item.status
        if item.status == "waiting":
            self.waiting[item.id] = item.after
        else:
            self.waiting.pop(item.id, None)

    def _problems(self, items: Sequence[Item], workers: Collection[str]) -> Iterator[str]:
        new = Counter(item.id for item in items)
        kept = [id for id, status in self._statuses.items() if status != "dropped"]
        known = dict.fromkeys([*new, *kept])
        yield from (f"Two tasks have the id {id!r}." for id, count in new.items() if count > 1)
        for item in items:
            id = item.id
            if (status := self._statuses.get(id)) in ("running", "done"):
                yield f"{id!r} is {status} already. For further work, use a new id."
            elif not self.get(id) and (_HOST_ID.fullmatch(id) or self._store.get(id)):
                yield f"The id {id!r} is reserved. Name the task with a word."
            if item.owner and item.owner not in workers:
                yield f"{shorten(item.owner, 80)!r} takes no tasks. {nearest(item.owner, workers)}"
            for other in (other for other in item.after if other not in known):
                yield f"{id!r} waits for {other!r}, which is not planned. {nearest(other, known)}"
        try:
            TopologicalSorter(self.waiting | {item.id: item.after for item in items}).prepare()
        except CycleError as error:
            yield f"These tasks would wait for each other: {', '.join(error.args[1][:-1])}."
