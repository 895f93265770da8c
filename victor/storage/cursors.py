"""Places in a listing, as text that is safe in a URL."""

import re
from typing import NamedTuple

from victor.errors import ConfigurationError
from victor.text import shorten

_FORM = re.compile(r"([0-9]{1,11}\.[0-9]{1,20})_([^\0\s]+)_([0-9]{1,18})")


class Cursor(NamedTuple):
    """A run's time and id, and for a request its place in the run."""

    at: float
    run: str
    position: int = 0

    def __str__(self) -> str:
        return f"{float(self.at)!r}_{self.run}_{self.position}"

    @classmethod
    def of(cls, text: str | None) -> "Cursor | None":
        if not text:
            return None
        if not (isinstance(text, str) and text.isprintable() and (found := _FORM.fullmatch(text))):
            raise ConfigurationError(
                f"{shorten(repr(text), 80)} is no cursor. Give the `cursor` of the last one listed."
            )
        return cls(float(found[1]), found[2], int(found[3]))
