"""Where a command's words go: data to stdout, all else to stderr. Also the exit codes."""

import json
import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import IntEnum
from itertools import groupby
from pathlib import Path
from typing import TextIO

import msgspec
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from victor.streaming.visible import visible


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    WAITING = 3
    LIMIT = 4
    INTERRUPTED = 130

    @classmethod
    def of(cls, status: str) -> "Exit":
        """The code for the status with which a run ended."""
        return {
            "completed": cls.DONE,
            "waiting": cls.WAITING,
            "limit_reached": cls.LIMIT,
            "paused": cls.INTERRUPTED,
            "cancelled": cls.INTERRUPTED,
        }.get(status, cls.FAILED)


def line(text: object, style: str = "") -> Text:
    """Untrusted text on one line, as typed: neither markup nor a control sequence."""
    return Text(visible(str(text), one_line=True), style)


def lines(text: str, style: str = "") -> list[Text]:
    """Untrusted text of any length, likewise."""
    return [Text(part, style) for part in visible(text).split("\n")]


class _Stream(Console):
    """Falls silent once its reader has left."""

    def __init__(self, file: TextIO) -> None:
        super().__init__(file=file, soft_wrap=True, highlight=False, markup=False)
        self._bytes = file.buffer

    def on_broken_pipe(self) -> None:
        self.quiet = True
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), self.file.fileno())

    def plain(self, text: str) -> None:
        self.exactly(f"{text}\n".encode(self.encoding, "backslashreplace"))

    def exactly(self, data: bytes) -> None:
        try:
            self._bytes.write(data)
            self._bytes.flush()
        except BrokenPipeError:
            self.on_broken_pipe()


class Output:
    def __init__(self, *, json: bool = False) -> None:
        self.json = json
        self.db = ""
        """What `--db` must say in a command that is offered to the user."""
        # The streams are bound now, since a command sends what a user's code prints to stderr.
        self.stdout, self.stderr = _Stream(sys.stdout), _Stream(sys.stderr)

    @property
    def is_closed(self) -> bool:
        """Whether a reader has left, as `head` does."""
        return self.stdout.quiet or self.stderr.quiet

    def result(self, data: object, text: Iterable[Text]) -> None:
        """A command's result: `data` under `--json`, and otherwise `text`."""
        if self.json:
            self.data(data)
            return
        for is_styled, parts in groupby(text, lambda part: bool(part.spans or part.style)):
            if is_styled:
                self.stdout.print(Text("\n").join(parts))
            else:
                # Rich takes seconds over the many lines of a batch's answer.
                self.stdout.plain("\n".join(part.plain for part in parts))

    def data(self, value: object) -> None:
        """One line of JSON. It is ASCII, so it is safe in a terminal too."""
        plain = msgspec.to_builtins(value, enc_hook=str)
        self.stdout.exactly(f"{json.dumps(plain)}\n".encode())

    def answer(self, text: str) -> None:
        """Exactly `text` for a program, and with visible escapes for a terminal."""
        self.stdout.plain(visible(text) if self.stdout.file.isatty() else text)

    def say(self, *text: Text | str) -> None:
        """Lines for the person. A `str` is taken as untrusted."""
        parts = [x for part in text for x in (lines(part) if isinstance(part, str) else [part])]
        if parts:
            self.stderr.print(Text("\n").join(parts))

    def error(self, error: Exception) -> None:
        first, *rest = lines(str(error))
        self.say(Text.assemble(("Error: ", "bold red"), first), *rest)
        if self.json:
            with suppress(OSError):  # The error may be that stdout cannot be written.
                self.data({"error": str(error)})

    def command(self, *words: str) -> Text:
        """A `victor` command on the same store, ready to paste."""
        store = ["--db", self.db] if self.db else []
        return line(shlex.join(["victor", *words, *store]), "bold cyan")

    def offer(self, purpose: str, *words: str) -> Text:
        return Text.assemble(f"{purpose}: ", self.command(*words))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[Text]]) -> Iterable[Text]:
        """Aligned columns. Only the last is ever cut, and only to fit a terminal."""
        table = [[Text(name, "dim") for name in header], *rows]
        widths = [max(cell_len(row[n].plain) for row in table) for n in range(len(header) - 1)]
        for row in table:
            text = Text()
            for cell, width in zip(row, widths, strict=False):
                text.append(cell).append(" " * (width + 2 - cell_len(cell.plain)))
            text.append(row[-1]).rstrip()
            if self.stdout.is_terminal:
                text.truncate(max(self.stdout.width, sum(widths) + 30), overflow="ellipsis")
            yield text

    def prose_table(self, header: Sequence[str], rows: Iterable[Sequence[Text]]) -> Iterable[Text]:
        """For cells that hold sentences. In a terminal they wrap, and nothing is cut."""
        if not self.stdout.is_terminal:
            return self.table(header, rows)
        columns = (Column(name, overflow="fold") for name in header)
        table = Table(*columns, box=None, pad_edge=False, header_style="dim")
        for row in rows:
            table.add_row(*row)
        drawn = self.stdout.render_lines(table, pad=False)
        return (Text.assemble(*((s.text, s.style or "") for s in row)) for row in drawn)
