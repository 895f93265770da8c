"""Reading, listing and searching. Each answer is bounded, and says so where it is cut."""

import itertools
import json
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from victor.runtime.assignment import Refusal
from victor.tools import scanner
from victor.tools.folder import Folder, explained, require_file

PAGE = 18_000
"""Characters in one read: just under the length at which the runtime cuts a result."""
MOST_NAMES = 1000
MOST_MATCHES = 200
SEARCH_SECONDS = 20.0
LONGEST_WHOLE = 500_000


def read(folder: Folder, path: str, start: int, count: int) -> str:
    page: list[str] = []
    size = number = 0
    with as_text(path):
        require_file(file := folder.locate(path), path)
        for number, line in scanner.lines(file):
            if number < start:
                continue
            numbered = f"{number}\t{line}"
            size += len(numbered) + 1
            if page and (size > PAGE or len(page) == count):
                page.append(f"[There is more. Read on with start_line={number}.]")
                break
            page.append(numbered)
    return "\n".join(page) or (f"[{path} ends at line {number}.]" if number else "[Empty file.]")


def whole(folder: Folder, path: str) -> str:
    """A text file without line numbers."""
    with as_text(path):
        require_file(file := folder.locate(path), path)
        with file.open(encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read(LONGEST_WHOLE)
            scanner.require_text(text.encode())
            return text + ("\n[The rest is left out.]" if stream.read(1) else "")


def listing(folder: Folder, path: str, glob: str | None) -> str:
    with explained(path):
        names = list(itertools.islice(folder.files(path, glob), MOST_NAMES + 1))
    return _bounded(names, MOST_NAMES, "files")


def search(folder: Folder, pattern: str, path: str, glob: str | None, ignore_case: bool) -> str:
    flags = re.IGNORECASE if ignore_case else 0
    try:
        re.compile(pattern, flags)
    except (re.error, OverflowError, RecursionError) as error:
        raise Refusal(f"{pattern!r} is not a regular expression: {error}.") from None
    with explained(path):
        names = list(folder.files(path, glob))
    order = {"pattern": pattern, "flags": flags, "names": names}
    done = subprocess.run(
        [sys.executable, "-I", "-S", scanner.__file__],
        input=json.dumps({**order, "most": MOST_MATCHES + 1, "seconds": SEARCH_SECONDS}),
        cwd=folder.root,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    if done.returncode == -signal.SIGALRM:
        raise Refusal(
            f"The search was stopped after {SEARCH_SECONDS:g} s. Use a simpler pattern, without "
            "nested repeats, or search fewer files."
        )
    done.check_returncode()
    matches = [json.loads(line) for line in done.stdout.splitlines()]
    return _bounded(matches, MOST_MATCHES, "matches")


@contextmanager
def as_text(path: str) -> Iterator[None]:
    try:
        with explained(path):
            yield
    except scanner.BinaryError:
        raise Refusal(f"{path} is not UTF-8 text: it is binary, or UTF-16.") from None


def _bounded(found: list[str], most: int, what: str) -> str:
    if len(found) > most:
        found[most:] = [f"[Only the first {most} {what}. Narrow it down with path or glob.]"]
    # A file's name need not be valid Unicode, but a result must be.
    return "\n".join(found).encode(errors="replace").decode() or f"[No {what}.]"
