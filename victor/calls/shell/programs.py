"""What is known of common programs: which run others, and which take a subcommand."""

import re
import shlex
from collections.abc import Iterator, Sequence
from posixpath import basename

from victor.calls.shell.syntax import Command, Script, Word, parse

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_WRAPPERS = {
    *("env", "sudo", "doas", "command", "builtin", "exec", "time", "timeout", "nice", "ionice"),
    *("nohup", "setsid", "stdbuf", "xargs", "find", "watch", "flock", "busybox", "coproc"),
    *("npx", "uvx", "!", "{"),
}
_RUNNERS = {"uv", "poetry", "pipenv", "pdm", "hatch", "conda", "bundle", "npm", "pnpm", "yarn"}
_WITH_SUBCOMMANDS = {*_RUNNERS, "git", "pip", "pip3", "cargo", "go", "make", "dotnet", "ruff"}
_ANY_ARGUMENTS = {
    *("pytest", "mypy", "pyright", "flake8", "tsc", "eslint", "jest", "vitest", "rspec"),
    *("ls", "cat", "head", "tail", "wc", "grep", "diff", "cd", "pwd", "echo", "which"),
}
_PYTHON = re.compile(r"python[\d.]*")
_SUBCOMMAND = re.compile(r"[a-z][\w:.-]*")
_HARMLESS_VARIABLE = re.compile(
    r"(CI|TZ|LANG|LC_ALL|NO_COLOR|FORCE_COLOR|COLUMNS|RUST_BACKTRACE|NODE_ENV"
    r"|PYTHON(UNBUFFERED|DONTWRITEBYTECODE|HASHSEED))=[\w.+-]*"
)
_MOST_SCRIPTS = 20
_MOST_WRAPPED = 100


def read(line: str) -> Script:
    """`line` with the commands that it hands to another shell, as `bash -c` and `eval` do."""
    script, parses = parse(line), 1
    for command in script.commands:  # The list grows as scripts are found.
        script.is_understood &= None not in command.words[:1]
        for text in (text for words in invocations(command) for text in _scripts(words)):
            if text is None or parses == _MOST_SCRIPTS:
                script.is_understood = False
                continue
            inner, parses = parse(text), parses + 1
            script.commands += inner.commands
            script.writes |= inner.writes
            script.is_understood &= inner.is_understood
    return script


def invocations(command: Command) -> Iterator[Sequence[Word]]:
    """Every list of words that `command` may run, each with the bare name of its program.

    Wrappers differ in their options, so any word after one may be the program.
    """
    words = (*command.words, None) if "xargs" in command.words else command.words
    name, second = (basename(word or "") for word in (*words, "", "")[:2])
    wraps = name in _WRAPPERS or (name in _RUNNERS and second in ("run", "exec"))
    if wraps and len(words) > _MOST_WRAPPED:
        words = (*words[: _MOST_WRAPPED - 1], None)
    for start in range(min(len(command.words), _MOST_WRAPPED if wraps else 1)):
        word = words[start]
        yield (word and basename(word), *words[start + 1 :])
        if _PYTHON.fullmatch(basename(word or "")) and words[start + 1 : start + 2] == ("-m",):
            yield words[start + 2 :]


def essence(command: Command) -> Sequence[Word]:
    """The words of `command`, less any prefix that cannot change what it does."""
    words = (*command.assignments, *command.words)
    while True:
        match words:
            case ("timeout", str(seconds), _, *_) if re.fullmatch(r"[\d.]+[smh]?", seconds):
                words = words[2:]
            case ("time" | "nice" | "env" | "command", str(then), *_) if then[:1] != "-":
                words = words[1:]
            case (str(first), _, *_) if _HARMLESS_VARIABLE.fullmatch(first):
                words = words[1:]
            case (shell, "-c" | "-lc", str()) if shell in ("sh", "bash", "/bin/sh", "/bin/bash"):
                return ()  # Its script is among the commands already.
            case _:
                return words


def patterns_for(line: str) -> list[str]:
    """The patterns to offer a person who would always allow `line`. None may fit."""
    script = read(line)
    patterns = [_pattern(words) for words in map(essence, script.commands) if words]
    if script.writes or not script.is_understood or None in patterns:
        return []
    return [*dict.fromkeys(map(str, patterns))]


def _pattern(words: Sequence[Word]) -> str | None:
    """Only a program whose arguments do not choose another program gets a wildcard."""
    name, fixed = basename(words[0] or ""), 0
    known = [word or "" for word in (*words, "", "")]
    if "=" in known[0]:
        pass
    elif name in _ANY_ARGUMENTS:
        fixed = 1
    elif _PYTHON.fullmatch(name) and known[1] == "-m" and known[2] in (*_ANY_ARGUMENTS, "unittest"):
        fixed = 3
    elif name in _RUNNERS and known[1] in ("run", "exec"):
        inner = _pattern(words[2:]) if known[2] else None
        return inner and f"{shlex.join(known[:2])} {inner}"
    elif name in _WITH_SUBCOMMANDS and _SUBCOMMAND.fullmatch(known[1]):
        fixed = 2
    if fixed:
        return f"{shlex.join(known[:fixed])} *"
    return None if None in words else shlex.join(map(str, words))


def _scripts(words: Sequence[Word]) -> Iterator[Word]:
    """The text that these words have a shell run. None is text that cannot be known."""
    match words:
        case ("eval", *rest):
            yield None if None in rest else " ".join(map(str, rest))
        case ("printf" | "test", *rest) if "-v" in rest:
            yield None  # Bash evaluates a subscript in the variable's name.
        case ("trap" | "alias", *_):
            yield None
        case (shell, *rest) if shell in _SHELLS:
            operands = [word for word in rest if not (word or "").startswith("-")]
            if any(re.fullmatch(r"-[a-z]*c[a-z]*", word or "") for word in rest):
                yield from operands
            elif not operands or None in operands or "-s" in rest:
                yield None
