"""Reads the lines of text files. Run as a script, it searches them.

A search has a process of its own because a regular expression can take for ever, and only a
process can be stopped. For a quick start, this module imports the standard library alone.
"""

import json
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

LONGEST_LINE = 200_000
_SAMPLE = 8192
_AROUND = 150


class BinaryError(Exception):
    pass


def require_text(data: bytes) -> None:
    if b"\0" in data[:_SAMPLE]:
        raise BinaryError


def lines(file: Path) -> Iterator[tuple[int, str]]:
    """Numbered lines without their endings, in bounded memory whatever the file's size."""
    with file.open("rb") as stream:
        require_text(stream.read(_SAMPLE))
    with file.open(encoding="utf-8-sig", errors="replace", newline="\n") as text:
        for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), 1):
            rest, skipped = line, 0
            while rest and not rest.endswith("\n"):
                rest = text.readline(LONGEST_LINE)
                skipped += len(rest)
            mark = f"[{skipped} more characters on this line]" if skipped else ""
            yield number, line.removesuffix("\n").removesuffix("\r") + mark


def _search(pattern: str, flags: int, names: list[str], most: int, seconds: float) -> None:
    # The alarm ends this process even if its parent has died.
    signal.setitimer(signal.ITIMER_REAL, seconds)
    search = re.compile(pattern, flags).search
    for name in names:
        with suppress(BinaryError, OSError):
            for number, line in lines(Path(name)):
                if match := search(line):
                    start, end = max(0, match.start() - _AROUND), match.start() + _AROUND
                    text = "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
                    print(json.dumps(f"{name}:{number}: {text}"), flush=True)
                    if not (most := most - 1):
                        return


if __name__ == "__main__":
    _search(**json.load(sys.stdin))
