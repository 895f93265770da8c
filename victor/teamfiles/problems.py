"""Mistakes in a team file."""

from collections.abc import Iterable
from dataclasses import dataclass

from victor.errors import ConfigurationError


@dataclass(frozen=True)
class Problem:
    """One mistake in a team file.

    Attributes:
        file: The file.
        line: Its line, from 1, or None for the file as a whole.
        message: What is wrong.
    """

    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"


class TeamFileError(ConfigurationError):
    """A team cannot be loaded.

    Attributes:
        problems: Every mistake, in the order of file and line.
    """

    def __init__(self, problems: Iterable[Problem]) -> None:
        # An alias, or a file that is named twice, repeats its mistakes.
        self.problems = tuple(sorted(dict.fromkeys(problems), key=lambda p: (p.file, p.line or 0)))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))
