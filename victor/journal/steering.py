"""What people have told a run, and whom it concerns, as a fold over the run's records."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from victor.journal.records import (
    AnyRecord,
    Delivered,
    MemberEnded,
    MemberStarted,
    Noted,
    Ordered,
    RunStarted,
    Sent,
    Shape,
    Signalled,
)

ACCEPTED = "failure accepted"
"""The step of the note that says that a team has gone on without a failed assignment."""

_ITEM = re.compile(r"(?<![^/])item/\d+/")


class Message(Struct, frozen=True):
    """A person's message to a run.

    Attributes:
        id: Names it in events.
        text: What was sent.
        to: The path of a member or nested team, or empty for the team.
        state: "sent" until a member has it, then "delivered". It is "undelivered" if the run ended
            for good before that.
        readers: The path of the member of each assignment that got it.
    """

    id: str
    text: str
    to: str = ""
    state: Literal["sent", "delivered", "undelivered"] = "sent"
    readers: tuple[str, ...] = ()


class SteeringView:
    """Assignments are named by their keys, and members by their paths."""

    def __init__(self) -> None:
        self.taken: dict[str, int] = {}
        """By id, the place in line of each message, order and signal that is on record."""
        self.at_work: dict[str, str] = {}
        """The member of each assignment that has begun and not ended."""
        self.stopped: set[str] = set()
        """The assignments at work that a person has stopped."""
        self.stopped_items: set[str] = set()
        """Each `for_any_item` key that a person has stopped, until a retry or the run's failure."""
        self.retries: Counter[str] = Counter()
        """How often a person has had each assignment tried again."""
        self._shape = Shape("", "")
        self._failed: dict[str, str] = {}
        self._accepted: set[str] = set()
        self._sent: dict[str, Sent] = {}
        self._unread: dict[str, Sent] = {}
        self._owed: defaultdict[str, dict[str, Sent]] = defaultdict(dict)
        """By assignment, what it has yet to read of the messages that another has read."""
        self._readers: defaultdict[str, list[str]] = defaultdict(list)

    def apply(self, record: AnyRecord) -> None:
        match record:
            case MemberStarted():
                self.at_work[record.key] = record.member
                self._failed.pop(record.key, None)
            case MemberEnded():
                member = self.at_work.pop(record.key, "")
                self.stopped.discard(record.key)
                if record.status == "failed":
                    self._failed[record.key] = member
            case Noted() if record.step == ACCEPTED:
                self._accepted.add(record.key)
            case Sent():
                self.taken[record.id] = len(self.taken)
                self._sent[record.id] = self._unread[record.id] = record
            case Signalled():
                self.taken[record.id] = len(self.taken)
            case Delivered():
                self._deliver(record)
            case Ordered():
                self._obey(record)
            case RunStarted():
                self._shape = record.shape

    def due(self, key: str) -> list[Sent]:
        """The messages that the assignment is to read next, oldest first."""
        if (member := self.at_work.get(key)) is None:
            return []
        unread = [sent for sent in self._unread.values() if self._reaches(sent.to, member)]
        owed = self._owed.get(key, {}).values()
        return sorted([*owed, *unread], key=lambda sent: self.taken[sent.id])

    def messages(self, posted: Iterable[object], *, is_over: bool) -> list[Message]:
        """Those on record, and then those among `posted` that are not."""
        late = [sent for sent in posted if isinstance(sent, Sent) and sent.id not in self.taken]
        found = []
        for sent in (*self._sent.values(), *late):
            if readers := tuple(self._readers.get(sent.id, ())):
                found.append(Message(sent.id, sent.text, sent.to, "delivered", readers))
            else:
                state: Literal["sent", "undelivered"] = "undelivered" if is_over else "sent"
                found.append(Message(sent.id, sent.text, sent.to, state))
        return found

    def stoppable(self, member: str) -> list[str]:
        """The assignments that `member` is at work on. A nested team's stands for those in it."""
        return outermost(key for key, path in self.at_work.items() if self._names(member, path))

    def failures(self, member: str) -> list[str]:
        return [key for key, path in self._failed.items() if self._names(member, path)]

    def retriable(self, member: str) -> list[str]:
        """The failures of `member` that nothing is built on, and those of the teams around them."""
        open_ = (key for key in self.failures(member) if self._accepted.isdisjoint(lineage(key)))
        return [*{outer: None for key in open_ for outer in lineage(key) if outer in self._failed}]

    def _deliver(self, record: Delivered) -> None:
        if sent := self._unread.pop(record.id, None):
            for key, member in self.at_work.items():
                if self._reaches(sent.to, member):
                    self._owed[key][sent.id] = sent
        self._owed[record.key].pop(record.id, None)
        self._readers[record.id].append(self.at_work.get(record.key, ""))

    def _obey(self, order: Ordered) -> None:
        self.taken[order.id] = len(self.taken)
        items = {for_any_item(key) for key in order.keys if is_item(key)}
        if order.action == "stop":
            self.stopped.update(key for key in order.keys if key in self.at_work)
            self.stopped_items |= items
        else:
            self.stopped_items -= items
            self.retries.update(order.keys)
            for key in order.keys:
                self._failed.pop(key, None)

    def _names(self, name: str, member: str) -> bool:
        """Whether `name` is the member's path or a team's around it, with or without its group."""
        return name in lineage(member) or name in lineage(self._ungrouped(member))

    def _ungrouped(self, member: str) -> str:
        """A formation may put members into groups, whose names begin their paths."""
        first, _, rest = member.partition("/")
        return member if not rest or _inner(self._shape, first) else rest

    def _reaches(self, to: str, member: str) -> bool:
        """What is sent to a team that has a supervisor is for that one alone."""
        if not self._names(to, member):
            return False
        path = self._ungrouped(member)
        addressed = to if to in lineage(path) else to.partition("/")[2]
        team: Shape | None = self._shape
        for depth, id in enumerate(path.split("/")):
            is_open = depth >= len(addressed.split("/")) if addressed else True
            if team and is_open and team.roles.get("supervisor", id) != id:
                return False
            team = team and _inner(team, id)
        return True


def lineage(path: str) -> Iterator[str]:
    """A key or a member's path, and then each one around it, down to the empty one."""
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield ""


def is_item(key: str) -> bool:
    """Whether this assignment is for one of a team's items."""
    return bool(_ITEM.search(key))


def for_any_item(key: str) -> str:
    """The key without its item's number, which so names the same member's work on every item."""
    return _ITEM.sub("item/*/", key)


def outermost(keys: Iterable[str]) -> list[str]:
    """Those of `keys` that lie inside no other."""
    every = dict.fromkeys(keys)
    return [key for key in every if every.keys().isdisjoint(lineage(key.rpartition("/")[0]))]


def paths_in(team: Shape, prefix: str = "") -> Iterator[str]:
    for member in team.members:
        yield prefix + member.id
        yield from paths_in(member, f"{prefix}{member.id}/")


def _inner(team: Shape, id: str) -> Shape | None:
    return next((member for member in team.members if member.id == id), None)
