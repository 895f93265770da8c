"""YAML as a tree of plain values that know their lines, within limits of size and depth."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML, nodes
from ruamel.yaml.composer import Composer, ComposerError
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning
from ruamel.yaml.reader import ReaderError

from victor.teamfiles.problems import Problem, TeamFileError

LARGEST = 500_000
MOST_VALUES = 50_000
"""Counted with aliases expanded."""
DEEPEST = 64

_TAG = "tag:yaml.org,2002:"
_TYPED = {f"{_TAG}{name}" for name in ("null", "bool", "int", "float")}
_TEXT = {f"{_TAG}{name}" for name in ("str", "timestamp", "value", "merge")}
_TOO_MANY = f"With aliases expanded there are over {MOST_VALUES:,} values."
_TOO_DEEP = f"Values are nested more than {DEEPEST} deep, or an alias holds itself."


@dataclass(frozen=True)
class Node:
    """A value and where it stands. An entry of a mapping stands on the line of its key."""

    file: Path
    line: int | None
    value: Any
    children: dict[Any, Node] = field(default_factory=dict)
    """By key, or by index."""
    key: str = ""

    def at(self, *path: str | int) -> Node:
        """The node at `path`, or the last one on the way that exists."""
        node = self
        for step in path:
            if step not in node.children:
                break
            node = node.children[step]
        return node

    def items(self, key: str) -> list[Node]:
        """The entries of the list at `key`, if a list is there."""
        node = self.children.get(key)
        return list(node.children.values()) if node and isinstance(node.value, list) else []

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def problem(self, message: str) -> Problem:
        return Problem(str(self.file), self.line, message)


def read(file: Path, problems: list[Problem]) -> Node:
    """Adds to `problems` what can be read past, and raises `TeamFileError` for the rest."""
    return _Reader(file, problems).document(text_of(file))


def text_of(file: Path) -> str:
    try:
        if not file.is_file():
            _fail(file, None, "This is not a file." if file.exists() else "There is no such file.")
        if file.stat().st_size > LARGEST:
            _fail(file, None, f"A team file may hold at most {LARGEST:,} bytes.")
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        _fail(file, line, "This is not UTF-8 text. Save the file as UTF-8.")
    except OSError as error:
        _fail(file, None, f"{error.strerror}.")


def _fail(file: Path, line: int | None, message: str) -> NoReturn:
    raise TeamFileError([Problem(str(file), line, message)]) from None


class _Composer(Composer):
    """Stops at the limit, since parsing a dense file to its end takes seconds."""

    count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.count += 1
        if self.count > MOST_VALUES:
            raise ComposerError(problem=_TOO_MANY, problem_mark=parent.start_mark)
        return super().compose_node(parent, index)


class _Reader:
    def __init__(self, file: Path, problems: list[Problem]) -> None:
        self._file = file
        self._problems = problems
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.Composer = _Composer
        self._count = 0

    def document(self, text: str) -> Node:
        try:
            with warnings.catch_warnings(action="ignore", category=YAMLWarning):
                top = self._yaml.compose(text)
        except MarkedYAMLError as error:
            if pasted := re.search(r"^ *(-|\w+:)?\xa0", text, re.MULTILINE):
                line = text.count("\n", 0, pasted.start()) + 1
                _fail(self._file, line, "This line has a non-breaking space. Use a plain one.")
            _fail(self._file, *_syntax(error))
        except ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            _fail(self._file, line, f"YAML does not allow the character U+{error.character:04X}.")
        except RecursionError:
            _fail(self._file, None, _TOO_DEEP)
        # The parser asserts on an unknown %YAML version, and overflows on a wild \U escape.
        except (YAMLError, AssertionError, OverflowError, ValueError) as error:
            _fail(self._file, None, f"This is not valid YAML: {error}.")
        if top is None:
            _fail(self._file, None, "The file is empty. `victor new` writes a starter.")
        return self._node(top, 0)

    def _node(self, source: nodes.Node, depth: int) -> Node:
        line = source.start_mark.line + 1
        self._count += 1
        if self._count > MOST_VALUES:
            _fail(self._file, line, _TOO_MANY)
        if depth > DEEPEST:
            _fail(self._file, line, _TOO_DEEP)
        if source.tag == f"{_TAG}map" and isinstance(source, nodes.MappingNode):
            entries = self._entries(source, depth + 1)
            return Node(self._file, line, {k: n.value for k, n in entries.items()}, entries)
        if source.tag == f"{_TAG}seq" and isinstance(source, nodes.SequenceNode):
            items = [self._node(item, depth + 1) for item in source.value]
            return Node(self._file, line, [item.value for item in items], dict(enumerate(items)))
        if source.tag not in _TEXT | _TYPED or not isinstance(source, nodes.ScalarNode):
            _fail(
                self._file, line, f"Team files have no tags such as {source.tag}. Quote the text."
            )
        return Node(self._file, line, self._scalar(source, line))

    def _scalar(self, source: nodes.ScalarNode, line: int) -> Any:
        try:
            if source.tag in _TEXT:
                # JSON, which is YAML too, writes an emoji as two escapes.
                return source.value.encode("utf-16", "surrogatepass").decode("utf-16")
            return self._yaml.constructor.construct_object(source)
        except (ValueError, LookupError):
            _fail(self._file, line, f"The value {source.value[:40]!r} cannot be read.")

    def _entries(self, source: nodes.MappingNode, depth: int) -> dict[Any, Node]:
        own: dict[Any, Node] = {}
        for name, value in source.value:
            node = self._node(name, depth)
            if not isinstance(name, nodes.ScalarNode):
                _fail(self._file, node.line, "A key must be text. Quote what starts with { or [.")
            key = node.value if isinstance(node.value, str) else name.value
            if key in own:
                message = f"{key!r} is given twice: it is also on line {own[key].line}."
                self._problems.append(node.problem(message))
            own[key] = replace(self._node(value, depth), line=node.line, key=key)
        if merge := own.pop("<<", None):
            for base in merge.children.values() if isinstance(merge.value, list) else [merge]:
                if not isinstance(base.value, dict):
                    _fail(self._file, merge.line, "`<<` takes a mapping, or a list of them.")
                own = base.children | own
        return own


def _syntax(error: MarkedYAMLError) -> tuple[int, str]:
    line, problem = (error.problem_mark or error.context_mark).line + 1, error.problem or ""
    if problem == _TOO_MANY:
        return line, problem
    message = f"This is not valid YAML: {problem or error.context}"
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    if "'\\t'" in problem:
        return line, f"{message}. Indent with spaces."
    if "alias" in message:
        return line, f'{message}. Quote a star, as in "*", unless it refers to an anchor.'
    if problem.startswith("mapping values"):
        return line, f"{message}. Check the indentation, and quote text that holds ': '."
    return line, f"{message}."
