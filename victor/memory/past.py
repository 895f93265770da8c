"""An earlier run of a conversation, as it stood when a later one first read it."""

import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

import msgspec
from cachetools import LRUCache

from victor.journal.plain import encode
from victor.journal.records import (
    AnyRecord,
    Commit,
    Data,
    MemberStarted,
    Noted,
    Record,
    RunEnded,
    RunEntered,
    RunStarted,
    Step,
)
from victor.journal.view import RunView
from victor.memory.quotes import Quotes

R = TypeVar("R", bound=Record)

OPENING = "conversation"
"""The step of the note that holds a run's `Opening`."""
LINKS = "conversation/"
"""With a turn's key, the step of the note that holds the links to that turn's runs."""

CACHED_BYTES = 64 * 2**20
_OVERHEAD = 4096


class Link(Data, frozen=True, array_like=True):
    """Names a journal up to its commit `seq`, made at the time `at`. That part never changes."""

    thread: str
    run: str
    seq: int
    at: float


class Opening(Data, frozen=True):
    """Where in a conversation a run began."""

    place: str
    seen: int = 0
    """How many messages had followed the human one."""
    attached: str = ""
    """A digest of the human message's attachments, if it had any."""


class PastRun:
    """Shared by every run that remembers it, on any thread of the process."""

    def __init__(self, link: Link, commits: Sequence[Commit]) -> None:
        self.link = link
        self.began = commits[0].at
        self.records: list[AnyRecord] = [record for commit in commits for record in commit.records]
        self.size = min(len(encode(self.records)) + _OVERHEAD, CACHED_BYTES)
        self.quotes = Quotes(self.records)
        self.derived: dict[object, Any] = {}
        """What members have read for its assignments, kept for their next turn."""
        self._index: dict[tuple[type, str, Step], Any] = {
            (type(r), r.key, r.step): r for r in self.records
        }
        started = self.get(RunStarted)
        assert started
        self.started = started
        last = next(r for r in reversed(self.records) if isinstance(r, _BOUNDARIES))
        self.ended = last if isinstance(last, RunEnded) else None
        self.answer_id = answer_id(link.run)

    def get(self, kind: type[R], key: str = "", step: Step = "") -> R | None:
        """The latest record of this type at this place."""
        return self._index.get((kind, key, step))

    @cached_property
    def view(self) -> RunView:
        view = RunView()
        for record in self.records:
            view.apply(record)
        return view

    @cached_property
    def opening(self) -> Opening | None:
        """None for a plain task, and for a run that format 1 stored."""
        noted = self.get(Noted, "", OPENING)
        return msgspec.convert(noted.value, Opening) if noted else None

    @cached_property
    def links(self) -> dict[str, list[Link]]:
        """The runs of the earlier turns that this one had to look up, by each turn's key."""
        return {
            str(r.step).removeprefix(LINKS): msgspec.convert(r.value, list[Link])
            for r in self.records
            if isinstance(r, Noted) and not r.key and str(r.step).startswith(LINKS)
        }

    @cached_property
    def assignments(self) -> dict[str, list[str]]:
        """By member path, the keys of its assignments in the order in which they began."""
        keys: dict[str, list[str]] = {}
        for record in self._index.values():
            if isinstance(record, MemberStarted):
                keys.setdefault(record.member, []).append(record.key)
        return keys

    @cached_property
    def has_answered(self) -> bool:
        """Whether it gave the graph a message, be that an answer or word of a failure."""
        return bool(self.ended and self.ended.final and self.ended.status != "superseded")


_BOUNDARIES = (RunStarted, RunEntered, RunEnded)

_cache: LRUCache[Link, PastRun] = LRUCache(CACHED_BYTES, getsizeof=lambda run: run.size)
_caching = threading.Lock()


def answer_id(run: str) -> str:
    """The id of the message in which a run answers."""
    return f"victor-{run}"


def cached(link: Link) -> PastRun | None:
    with _caching:
        return _cache.get(link)


def keep(run: PastRun) -> PastRun:
    """Spares later turns in this process the reading of its journal."""
    with _caching:
        return _cache.setdefault(run.link, run)
