"""Long texts, cut for a model that can ask for the rest."""

import re
from collections.abc import Mapping

from victor.text import text_ref

LONGEST = 20_000
CUT_MARK = "read_more(ref="


def refs_in(text: str) -> list[str]:
    """The refs that the cuts in `text` give out."""
    return re.findall(re.escape(CUT_MARK) + r"'(\w+)'", text)


def excerpt(text: str, ref: str, start: int, limit: int) -> str:
    """A part of `text`, which says how to read on unless it is the last."""
    if (end := start + limit) >= len(text):
        return text[start:]
    return (
        f"{text[start:end]}\n[Cut at character {end} of {len(text)}. "
        f"For the rest, call {CUT_MARK}'{ref}', start={end}).]"
    )


class Excerpts:
    """Keeps the whole of each text that was cut. Replay cuts them again, so none is stored."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def cut(self, text: str, limit: int = LONGEST) -> str:
        if len(text) <= limit:
            return text
        ref = text_ref(text)
        self._texts[ref] = text
        return excerpt(text, ref, 0, limit)

    def keep(self, texts: Mapping[str, str]) -> None:
        """Take in, by ref, texts that were cut in an earlier run."""
        self._texts.update(texts)

    def get(self, ref: str) -> str:
        """Empty for a `ref` that was never given out."""
        return self._texts.get(ref, "")

    def uncut(self, text: str) -> str:
        """The whole text that `text` is the beginning of, or else `text` itself."""
        beginning = text.partition("\n[Cut at character ")[0]
        wholes = (self.get(ref) for ref in refs_in(text))
        return next((whole for whole in wholes if whole.startswith(beginning)), text)
