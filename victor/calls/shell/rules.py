"""A verdict on a command line, from a verdict for each pattern."""

import re
import shlex
from collections.abc import Mapping, Sequence
from posixpath import basename

from victor.calls.shell.programs import essence, invocations, read
from victor.calls.shell.syntax import Command, Word
from victor.calls.traits import Args, Ruling, strictest
from victor.errors import ConfigurationError
from victor.journal.rules import Ask

_ANY = "*"


class Pattern:
    """Words, in which `*` is any text. On its own it is any number of words."""

    def __init__(self, text: str) -> None:
        try:
            self.words = shlex.split(text) if isinstance(text, str) else []
        except ValueError as error:
            raise ConfigurationError(f"The pattern {text!r} cannot be read: {error}.") from None
        if not self.words or not {"|", "||", "&&", ";", ">", ">>"}.isdisjoint(self.words):
            raise ConfigurationError(
                f'{text!r} is not a pattern for one command, such as "git status *". Give each '
                "command of a list or pipe its own."
            )

    def covers(self, words: Sequence[Word]) -> bool:
        """Whether `words` are these for certain. `src/*` does not cover `src/../..`."""
        reached = {0}
        for wanted in self.words:
            if wanted == _ANY:
                reached = {*range(min(reached, default=len(words) + 1), len(words) + 1)}
            else:
                reached = {n + 1 for n in reached if n < len(words) and _is(words[n], wanted)}
        return len(words) in reached

    def catches(self, words: Sequence[Word], *, unknown: bool) -> bool:
        """Whether `words` are these, in any order of options and with other options between.

        `unknown` says whether to assume the worst of the words that only the shell can work out.
        """
        program, *rest = self.words
        if not words or not (_fits(words[0], basename(program)) if words[0] else unknown):
            return False
        given = words[1:]
        flags = {flag for word in given for flag in _flags(word)}
        may_be_any = unknown and None in given
        for option in (flag for word in rest for flag in _flags(word)):
            if not (may_be_any or any(_fits(flag, option) for flag in flags)):
                return False
        reached = _past_options({0}, given)
        for wanted in (word for word in rest if not _flags(word)):
            if unknown and None in (given[n] for n in reached if n < len(given)):
                return True
            if wanted == _ANY:
                reached = {*range(min(reached, default=len(given) + 1), len(given) + 1)}
            else:
                found = {n + 1 for n in reached if n < len(given) and _fits(given[n], wanted)}
                reached = _past_options(found, given)
        return any(n == len(given) or (unknown and given[n] is None) for n in reached)


class ShellRules:
    """The rule for a tool whose argument `command` is run by a shell.

    Patterns that let a command run must cover it exactly. Those that stop one also catch its
    variations, such as `sudo /usr/bin/git -C src push`.
    """

    def __init__(self, rules: Mapping[str, Ruling]) -> None:
        self._others = rules.get(_ANY, "ask")
        self._rules = [(Pattern(text), rule) for text, rule in rules.items() if text != _ANY]

    def __call__(self, args: Args) -> Ruling:
        if not isinstance(line := args.get("command"), str):
            return strictest("ask", self._others)
        script = read(line)
        verdicts = [self._judge(command) for command in script.commands]
        if script.writes or not verdicts:
            verdicts.append(self._others)
        if not script.is_understood:
            # It may hide any command, so it must not be the easier way to run one.
            verdicts += ["ask", self._others, *(r for _, r in self._rules if isinstance(r, Ask))]
        return strictest(*verdicts)

    def _judge(self, command: Command) -> Ruling:
        words, variants = essence(command), [*invocations(command)]
        matching: list[tuple[Pattern, Ruling]] = []
        for pattern, rule in self._rules:
            if rule in ("allow", "sandbox"):
                if pattern.covers(words) or pattern.covers((*command.assignments, *command.words)):
                    matching.append((pattern, rule))
            elif any(pattern.catches(variant, unknown=True) for variant in variants):
                is_sure = any(pattern.catches(variant, unknown=False) for variant in variants)
                if is_sure and rule == "deny":
                    return "deny"
                in_doubt = strictest("ask" if rule == "deny" else rule, self._others)
                matching.append((pattern, rule if is_sure else in_doubt))
        # A pattern gives way to a narrower one, as "git *" does to "git status".
        verdicts = [
            rule
            for pattern, rule in matching
            if not any(_is_narrower(other, pattern) for other, _ in matching)
        ]
        return strictest(*verdicts) if verdicts else self._others if words else "allow"


def _is_narrower(one: Pattern, other: Pattern) -> bool:
    return other.covers(one.words) and not one.covers(other.words)


def _is(word: Word, wanted: str) -> bool:
    return word == wanted or (_fits(word, wanted) and ".." not in str(word).split("/"))


def _fits(word: Word, wanted: str) -> bool:
    pattern = ".*".join(map(re.escape, wanted.split(_ANY)))
    return word is not None and re.fullmatch(pattern, word, re.DOTALL) is not None


def _flags(word: Word) -> list[str]:
    """The options in a word: `-rf` has two, and `--level=3` is also `--level`."""
    if word is None or not word.startswith("-"):
        return []
    if re.fullmatch(r"-[A-Za-z]+", word):
        return [f"-{letter}" for letter in word[1:]]
    return [word, word.partition("=")[0]]


def _past_options(starts: set[int], words: Sequence[Word]) -> set[int]:
    """These places, and those that lie past options, each of which may have a value."""
    reached = set(starts)
    for n, word in enumerate(words):
        if n in reached and _flags(word):
            reached |= {n + 1, min(n + 2, len(words))}
    return reached
