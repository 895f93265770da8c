"""Text from models, tools and users, made safe to show in a terminal."""

import re

_HIDDEN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    r"\u200b-\u200f\u2028-\u202e\u2060-\u206f\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0"
    r"\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
# Persian, the Indic scripts and emoji are spelled with joiners and selectors.
_JOINS = r"[\u0620-\u0dff\u2190-\u27ff\u2b00-\u2bff\U0001f000-\U0001faff]"
_SPELLING = re.compile(
    rf"(?<={_JOINS})\ufe0f|(?:(?<={_JOINS})|(?<={_JOINS}\ufe0f))[\u200c\u200d](?={_JOINS})"
)
_SPACE = r"[ \t\xa0\u1680\u2000-\u200a\u202f\u205f\u2800\u3000]"
_SPACES = re.compile(rf"{_SPACE}{{6,}}")
_BLANK_LINES = re.compile(rf"\n(?:{_SPACE}*+\n){{5,}}")
_WIDEST_GAP = 48


def visible(text: str, *, one_line: bool = False) -> str:
    """`text` with an escape for whatever could move the cursor, or hide or reorder other text.

    The result is plain text: give it to a renderer as that, never as markup.
    """
    text = _HIDDEN.sub(_escape, text)
    if one_line:
        text = text.replace("\n", r"\n").replace("\t", r"\t")
    return _SPACES.sub(_spaces, _BLANK_LINES.sub(_blank_lines, text))


def _escape(found: re.Match[str]) -> str:
    if _SPELLING.match(found.string, found.start()):
        return found[0]
    return found[0].encode("unicode_escape").decode()


def _spaces(found: re.Match[str]) -> str:
    gap = found[0]
    return gap if len(gap.expandtabs(4)) <= _WIDEST_GAP else f"<{len(gap)} spaces>"


def _blank_lines(found: re.Match[str]) -> str:
    count = found[0].count("\n") - 1
    return f"\n<{count} blank lines>\n"
