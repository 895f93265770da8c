"""What a process holds of a run's journal, and keeps for the resume when the run comes to wait."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from zlib import crc32

import msgspec
from cachetools import LRUCache

from victor.journal.records import AnyRecord, Commit, Step
from victor.journal.view import RunView

KEPT_BYTES = 32 * 2**20
"""For all kept runs together."""
_RECORD_BYTES = 1000
"""Roughly what a record and all that is derived from it take in memory, apart from its text."""

_encoder = msgspec.msgpack.Encoder(enc_hook=repr)
_REFUSED = ValueError, OverflowError, TypeError, RecursionError
"""What the encoder raises for a huge number, a lone surrogate or data that holds itself."""


class Contents:
    """A run's records in order, by place, and folded."""

    def __init__(self) -> None:
        self.commits: list[Commit] = []
        self.records: list[AnyRecord] = []
        self.index: defaultdict[type, dict[tuple[str, Step], Any]] = defaultdict(dict)
        self.view = RunView()
        self.derived: dict[object, Any] = {}
        self.verified = 0
        """How many of the first commits have been found equal to the stored ones."""
        self._checksum = 0
        self._verified_bytes = 0

    def learn(self, record: AnyRecord) -> None:
        self.index[type(record)][record.key, record.step] = record
        self.records.append(record)
        self.view.apply(record)

    def add(self, commit: Commit) -> None:
        self.commits.append(commit)
        for record in commit.records:
            self.learn(record)

    def verify(self, stored: Sequence[Commit]) -> bool:
        """Whether these contents are what reading the store would give, as far as they go.

        `stored` are the commits that follow the verified ones. Those were compared before, and a
        checksum shows whether code that was handed a record's list or dict has changed it since.
        """
        old, new = self.commits[: self.verified], self.commits[self.verified :]
        try:
            checksum, data = crc32(_as_bytes(old)), _as_bytes(new)
        except _REFUSED:
            return False
        if not new or new != stored[: len(new)] or checksum != self._checksum:
            return False
        self.verified, self._checksum = len(self.commits), crc32(data, self._checksum)
        self._verified_bytes += len(data)
        return True

    def size(self) -> int:
        """In bytes. The texts are not measured if there are too many records to keep anyway."""
        size = len(self.records) * _RECORD_BYTES + self._verified_bytes
        return size if size > KEPT_BYTES else size + len(_as_bytes(self.commits[self.verified :]))


def _as_bytes(commits: Sequence[Commit]) -> bytes:
    return b"".join(map(_encoder.encode, commits))


_kept: LRUCache[tuple[str, str], Contents] = LRUCache(KEPT_BYTES, getsizeof=Contents.size)
_keeping = threading.Lock()


def keep(thread: str, run: str, contents: Contents) -> None:
    """Keeps nothing that is too large, or that cannot be checked later."""
    with _keeping, suppress(*_REFUSED):
        _kept[thread, run] = contents


def take(thread: str, run: str) -> Contents | None:
    """What was kept of a run. Only one caller gets it, and must `verify` it."""
    with _keeping:
        return _kept.pop((thread, run), None)
