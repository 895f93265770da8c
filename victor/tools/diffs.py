"""Unified diffs for a person to approve. They leave out byte-order marks and carriage returns."""

import re
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

MOST_COMPARED = 5000
"""Matching lines up takes quadratic time. A longer stretch is shown as replaced whole."""
_UNENDED = "\n\\ No newline at end of file\n"


def unified(name: str, before: bytes | None, after: bytes) -> str:
    source = "/dev/null" if before is None else f"a/{name}"
    lines = [f"--- {source}\n", f"+++ b/{name}\n", *_hunks(_lines(before or b""), _lines(after))]
    return "".join(line if line.endswith("\n") else line + _UNENDED for line in lines)


def substance(diff: str) -> list[str]:
    """The file's name and the lines removed and added, wherever in the file they now stand."""
    return [line for line in diff.split("\n") if line.startswith(("-", "+"))]


def _lines(data: bytes) -> list[str]:
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n")
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _Matcher(old, new).get_grouped_opcodes():
        first, last = group[0], group[-1]
        yield f"@@ -{_span(first[1], last[2])} +{_span(first[3], last[4])} @@\n"
        for tag, old_start, old_end, new_start, new_end in group:
            yield from ((" " if tag == "equal" else "-") + line for line in old[old_start:old_end])
            if tag != "equal":
                yield from (f"+{line}" for line in new[new_start:new_end])


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"


class _Matcher(SequenceMatcher[str]):
    """Compares only the stretch that differs, so that a small edit to a large file is cheap."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        head = _shared(old, new)
        tail = _shared(old[head:][::-1], new[head:][::-1])
        left, right = old[head : len(old) - tail], new[head : len(new) - tail]
        inner = []
        if min(len(left), len(right)) <= MOST_COMPARED:
            inner = SequenceMatcher(None, left, right).get_matching_blocks()[:-1]
        self._blocks = [
            Match(0, 0, head),
            *(Match(head + a, head + b, size) for a, b, size in inner),
            Match(len(old) - tail, len(new) - tail, tail),
        ]

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def _shared(old: list[str], new: list[str]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))
