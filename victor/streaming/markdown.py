"""Markdown as models write it, in which code often stands outside backticks."""

import re

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

from victor.streaming.visible import visible

_EMPHASIS = ("em_open", "em_close", "strong_open", "strong_close")
_BEFORE_EMPHASIS = re.compile(r"(^|[\s(\[\"'“‘—–])\Z")  # noqa: RUF001
_AFTER_EMPHASIS = re.compile(r"\Z|[\s)\]\"'”’—–,;:!?-]|\.(?!\w)")  # noqa: RUF001
_PART_OF_A_PATTERN = re.compile(r"\A[./_]|[/_]\Z")


def _keep_as_typed(state: StateCore) -> None:
    for block in state.tokens:
        _undo_false_emphasis(block.children or [])
        for token in block.children or [block]:
            token.content = visible(token.content)
            if token.type == "softbreak":
                token.type = "hardbreak"


def _undo_false_emphasis(tokens: list[Token]) -> None:
    """Only asterisks around whole words emphasise: `__init__.py` and `2*3*4` stay as they are."""
    texts = [t.content if t.type == "text" else "" for t in tokens]
    opened = []
    for end, token in enumerate(tokens):
        if token.type not in _EMPHASIS:
            continue
        if token.nesting > 0:
            opened.append(end)
        elif not (
            token.markup[0] == "*"
            and _BEFORE_EMPHASIS.search(texts[opened[-1] - 1][-1:] if opened[-1] else "")
            and _AFTER_EMPHASIS.match("".join(texts[end + 1 : end + 2]))
            and not _PART_OF_A_PATTERN.search(texts[opened[-1] + 1] + texts[end - 1])
        ):
            for mark in tokens[opened.pop()], token:
                mark.type, mark.tag, mark.nesting, mark.content = "text", "", 0, mark.markup
        else:
            opened.pop()


def _escape_returns(state: StateCore) -> None:
    """The parser would turn a carriage return into a line break."""
    state.src = state.src.replace("\r", r"\r")


# Each of the disabled rules would drop or rewrite some of what the model wrote.
PARSER = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["table", "strikethrough"])
    .disable(["autolink", "entity", "escape", "image", "link", "reference"])
)
PARSER.core.ruler.before("normalize", "escape_returns", _escape_returns)
PARSER.core.ruler.push("keep_as_typed", _keep_as_typed)
