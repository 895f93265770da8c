"""Long texts, cut for a model that can ask for the rest."""

import re
from collections.abc import Mapping

from victor.text import text_ref

LONGEST = 20_000
CUT_MARK = "read_more(ref="


def refs_in(text: str) -> list[str]:
    """The refs that the cuts in `text` give out."""
    return re.findall(re.escape(CUT_MARK) + r"'(\w+)'", text)


class Excerpts:
    """Keeps the whole of each text that was cut. Replay cuts them again, so none is stored."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def cut(self, text: str, limit: int = LONGEST) -> str:
        if len(text) <= limit:
            return text
        ref = text_ref(text)
        self._texts[ref] = text
        return self.read(ref, 0, limit)

    def keep(self, texts: Mapping[str, str]) -> None:
        """Take in, by ref, texts that were cut in an earlier run."""
        self._texts.update(texts)

    def read(self, ref: str, start: int, limit: int = LONGEST) -> str:
        """Raises `KeyError` for a `ref` that was never given out."""
        text, end = self._texts[ref], start + limit
        if end >= len(text):
            return text[start:]
        return (
            f"{text[start:end]}\n[Cut at character {end} of {len(text)}. "
            f"For the rest, call {CUT_MARK}'{ref}', start={end}).]"
        )
