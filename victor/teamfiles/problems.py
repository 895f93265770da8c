"""Mistakes in a team file."""

from collections.abc import Iterable
from dataclasses import dataclass

from victor.errors import ConfigurationError


@dataclass(frozen=True)
class Problem:
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class TeamFileError(ConfigurationError):
    """A team cannot be loaded. `problems` holds every mistake, by file and line."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        # An alias, or a file that is named twice, repeats its mistakes.
        self.problems = tuple(sorted(dict.fromkeys(problems), key=lambda p: (p.file, p.line or 0)))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))
