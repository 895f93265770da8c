"""Markdown that can be drawn while it streams, and that cannot act on the terminal."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from rich import box, markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from rich.theme import Theme

from victor.streaming.markdown import PARSER

LONGEST_BLOCK = 2000

_STYLES = Theme(
    {
        **{f"markdown.h{level}": "bold" for level in range(1, 7)},
        "markdown.code": "cyan",
        "markdown.block_quote": "italic",
        "markdown.item.bullet": "bright_black",
        "markdown.table.header": "bold",
        "markdown.table.border": "bright_black",
    },
    inherit=False,
)
_FENCE = re.compile(r" *(```+|~~~+)([^`]*)$")
_SOME = f".{{0,{LONGEST_BLOCK}}}"
_LINE = re.compile(rf"{_SOME}(?:\n|\Z)|{_SOME} |{_SOME}")
"""A line, or as much of a long one as ends in a space."""


def blocks(text: str) -> Iterator[str]:
    """Parts that can be drawn apart. Only the last changes as `text` grows, and none is long."""
    block, fence, marker, gap = "", "", "", False
    for line in _LINE.findall(text):
        is_blank = not line.strip()
        starts_anew = gap and not fence and not is_blank and line[0] != " "
        if block.strip() and (starts_anew or len(block) > LONGEST_BLOCK):
            yield block
            block = fence
        block, gap = block + line, is_blank
        if found := _FENCE.match(line):
            if not fence:
                fence, marker = line, found[1]
            elif found[1].startswith(marker) and not found[2].strip():
                fence = ""
    if block.strip():
        yield block


@dataclass(frozen=True, slots=True)
class Prose:
    text: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        with console.use_theme(_STYLES):
            lines = console.render_lines(_Markdown(self.text), options, new_lines=True)
        # Rich puts empty lines around lists and tables.
        for end in (0, -1):
            while lines and not any(segment.text.strip() for segment in lines[end]):
                del lines[end]
        for line in lines:
            yield from line


class _Heading(markdown.Heading):
    LEVEL_ALIGN: ClassVar = {}


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code, language = str(self.text).rstrip(), _known(self.lexer_name)
        yield Padding.indent(Syntax(code, language, theme="ansi_dark", word_wrap=True), 2)


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.box, table.show_edge = box.SIMPLE_HEAD, False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = PARSER.parse(text)


@functools.lru_cache(256)
def _known(language: str) -> str:
    """Looking for an unknown language searches every installed package."""
    return language if Syntax("", language).lexer else "text"
