"""Texts that quote a journal, stored as references to what it already holds.

A prompt repeats the task and other members' results, and the result of `delegate` repeats them as
JSON. Each is stored as a list of pieces: literal text, or `[ref, start, length]` of a known text.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from victor.journal.content import text_of
from victor.journal.plain import as_text, encode
from victor.journal.records import (
    AnyRecord,
    CallEnded,
    CallStarted,
    MemberEnded,
    Replied,
    RunStarted,
)
from victor.text import text_ref

Pieces: TypeAlias = list[str | list[Any]]

_SHORTEST = 64
"""A reference to anything shorter would save next to nothing."""
_OVERLAP = 500
"""A call's record holds this much of a team tool's result, and a quotation may begin in it."""
_LINES = re.compile(r"^", re.MULTILINE)
_OPENINGS = re.compile(r'^|(?<=")', re.MULTILINE)


class Quotes:
    """The texts in `records`, a list that may grow."""

    def __init__(self, records: Sequence[AnyRecord]) -> None:
        self._records = records
        self._read = 0
        self._texts: dict[str, str] = {}
        self._indexed = 0
        self._lines: dict[str, tuple[str, int]] = {}
        """By the first characters from a line's start, the text that has them and where."""
        self._refs: list[str] = []

    def pack(self, text: str) -> Pieces:
        if len(text) < _SHORTEST:
            return [text]
        self._index()
        pieces: Pieces = []
        done = 0
        for at in (opening.start() for opening in _OPENINGS.finditer(text)):
            if at >= done - _OVERLAP and (found := self._lines.get(text[at : at + _SHORTEST])):
                ref, start = found
                length, taken = _shared_length(self._texts[ref], start, text, at), max(done - at, 0)
                if length - taken >= _SHORTEST:
                    pieces += [text[done:at], [ref, start + taken, length - taken]]
                    done = at + length
        return [piece for piece in (*pieces, text[done:]) if piece]

    def unpack(self, pieces: Pieces) -> str:
        return "".join(p if isinstance(p, str) else self._quoted(*p) for p in pieces)

    def find(self, ref: str) -> str | None:
        """The text with this `text_ref`."""
        self._catch_up()
        return self._texts.get(ref)

    def _quoted(self, ref: str, start: int, length: int) -> str:
        return (self.find(ref) or "")[start : start + length]

    def _catch_up(self) -> None:
        end = len(self._records)
        for record in self._records[self._read : end]:
            for text in _texts_in(record):
                if len(text) >= _SHORTEST and (ref := text_ref(text)) not in self._texts:
                    self._texts[ref] = text
                    self._refs.append(ref)
        self._read = end

    def _index(self) -> None:
        self._catch_up()
        for ref in self._refs[self._indexed :]:
            text = self._texts[ref]
            starts = [line.start() for line in _LINES.finditer(text, 0, len(text) - _SHORTEST)]
            # The earliest of equal lines wins, since a quotation mostly begins with the text.
            self._lines.update((text[at : at + _SHORTEST], (ref, at)) for at in reversed(starts))
        self._indexed = len(self._refs)


def _shared_length(source: str, start: int, text: str, at: int) -> int:
    """Compares by blocks, so that a short match in two long texts costs little."""
    length = 0
    for block in (4096, 64, 1):
        while part := source[start + length : start + length + block]:
            if not text.startswith(part, at + length):
                break
            length += len(part)
    return length


def _texts_in(record: AnyRecord) -> Iterator[str]:
    match record:
        case RunStarted():
            yield record.task
        case Replied():
            yield from _with_json_form(record.text)
            for call in record.calls:
                yield from _strings_in(call.args)
        case CallStarted():
            yield from _strings_in(record.args)
        case MemberEnded():
            yield from _with_json_form(record.text or "")
        case CallEnded():
            yield as_text(record.result)
            if isinstance(record.result, list) and all(isinstance(b, dict) for b in record.result):
                yield as_text(text_of(record.result))


def _with_json_form(text: str) -> tuple[str, str]:
    return text, encode(text).decode()[1:-1]


def _strings_in(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        match waiting.pop():
            case str() as text:
                yield text
            case dict() as mapping:
                waiting += mapping.values()
            case list() as items:
                waiting += items
