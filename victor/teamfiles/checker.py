"""Checks the nodes of a team file, and collects every mistake instead of stopping at one."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from typing import Any, TypeVar, cast, get_origin, get_type_hints

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from victor.errors import ConfigurationError
from victor.teamfiles.document import Node
from victor.teamfiles.problems import Problem, TeamFileError
from victor.teamfiles.references import Modules, located, split
from victor.teamfiles.spec import ENTRIES, alternatives, options_of
from victor.text import nearest, shorten

T = TypeVar("T")

_NEVER_BLANK = ("workspace", "agent", "team", "command", "by", "approvals", "expires")
"""Taken as absent, these would turn off isolation or a condition, or put a model for a check."""
_EXPECTED = {
    "string_type": "text",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "too_short": "a list with at least one entry",
    "tuple_type": "a list",
    "string_pattern_mismatch": "text that matches {pattern}",
    "string_too_long": "text of at most {max_length} characters",
    "string_too_short": "some text",
    "too_long": "a list of at most {max_length} entries",
}


class Checker:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.modules = Modules()

    def report(self, node: Node, message: str) -> None:
        self.problems.append(node.problem(message))

    @contextmanager
    def at(self, node: Node) -> Iterator[None]:
        """Report a `ConfigurationError` as a mistake in `node`, and go on after the block."""
        try:
            yield
        except TeamFileError as error:
            self.problems += error.problems
        except ConfigurationError as error:
            self.report(node, str(error))

    def valid(self, spec: type[BaseModel], node: Node) -> dict[str, Node]:
        """The entries of a mapping that fit `spec`. An optional key left blank counts as absent."""
        entries = {k: n for k, n in node.children.items() if k in spec.model_fields}
        try:
            spec.model_validate(node.value)
        except ValidationError as failure:
            for error in failure.errors():
                entries.pop(next(iter(error["loc"]), None), None)
                if message := _explain(error, spec, node):
                    self.report(node.at(*error["loc"]), message)
        return entries

    def given(self, spec: type[BaseModel], node: Node) -> dict[str, Node]:
        """Like `valid`, without the keys that are null."""
        entries = self.valid(spec, node)
        for key, entry in node.children.items():
            if key in _NEVER_BLANK and key in spec.model_fields and entry.value is None:
                self.report(entry, f"{key!r} is blank. Give it a value, or take the line out.")
        return {key: entry for key, entry in entries.items() if entry.value is not None}

    def choice(self, node: Node, what: str, names: Collection[str]) -> str | None:
        """One of `names`, in whichever letter case it is written."""
        given = _brief(node.value)
        if not isinstance(node.value, str):
            self.report(node, f"A {what} must be a name, not {given}. {nearest('', names)}")
        elif (word := node.value.strip().lower()) in names:
            return word
        else:
            self.report(node, f"There is no {what} {given}. {nearest(word, names)}")
        return None

    def python(self, node: Node, what: str, fits: Callable[[Any], bool]) -> Any:
        """The object that `node` names as `file.py:object`, or None."""
        with self.at(node):
            found = self.modules.find(node.value, node.file.parent)
            if not fits(found):
                raise ConfigurationError(f"{node.value} is not {what}.")
            return found
        return None

    def build(
        self, cls: type[T], node: Node, then: Callable[[T], object] = id, **defaults: Any
    ) -> T | None:
        """The dataclass `cls` from its options in `node`, checked by itself and by `then`.

        Such a class stops at its first mistake. To find the others, it is tried again without the
        option that its message names. What then fails for want of that option goes unreported.
        """
        spec, hints = options_of(cast(type, cls)), get_type_hints(cls)
        before = len(self.problems)
        entries = {k: n for k, n in self.valid(spec, node).items() if k in hints}
        values = {key: self._option(hints[key], entry) for key, entry in entries.items()}
        required = {
            k for k in hints.keys() & spec.model_fields if spec.model_fields[k].is_required()
        }
        while required <= entries.keys():
            try:
                built = cls(**defaults | {key: values[key] for key in entries})
                then(built)
            except ConfigurationError as error:
                blamed, place = _blamed(str(error), entries) or ("", node)
                is_new = all(p.message != str(error) for p in self.problems[before:])
                if len(self.problems) == before or (blamed and is_new):
                    self.report(place, str(error))
                if not entries.pop(blamed, None):
                    break
            else:
                return built if len(self.problems) == before else None
        return None

    def _option(self, hint: Any, node: Node) -> Any:
        if node.key in ENTRIES:
            for entry in node.children.values():
                self.valid(ENTRIES[node.key], entry)
        kinds = [get_origin(kind) or kind for kind in alternatives(hint)]
        if isinstance(node.value, str):
            if Callable in kinds and (str not in kinds or split(node.value)):
                return self.python(node, "a function", callable)
            if any(isinstance(kind, type) and issubclass(kind, PathLike) for kind in kinds):
                return located(node.value, node.file.parent).absolute()
        return node.value


def _blamed(message: str, entries: Mapping[str, Node]) -> tuple[str, Node] | None:
    """The option, and the place in it, whose value or else whose name comes first in `message`."""
    known = {key: (key, node) for key, node in entries.items()} | {
        repr(inner.value): (key, inner)
        for key, node in entries.items()
        for inner in node.walk()
        if isinstance(inner.value, str)
    }
    words = re.findall(r"'[^']*'", message) + re.findall(r"\w+", message)
    return next((known[word] for word in words if word in known), None)


def _explain(error: ErrorDetails, spec: type[BaseModel], node: Node) -> str | None:
    path, kind, value = error["loc"], error["type"], error["input"]
    key = str(path[0]) if path else node.key
    if kind == "extra_forbidden":
        return f"Unknown key {_brief(key)}. {nearest(key.lower(), spec.model_fields)}"
    if kind == "missing":
        hinted = f"Did you mean {key!r}?"
        mistyped = any(nearest(k.lower(), spec.model_fields) == hinted for k in node.value)
        return None if mistyped else f"The key {key!r} is missing."
    if value is None and len(path) == 1 and not spec.model_fields[key].is_required():
        return None
    subject = repr(key) if key else f"A {spec.__name__.lower()}"
    subject = f"Each entry of {subject}" if len(path) > 1 else subject
    expected = _EXPECTED.get(kind, "").format_map(error.get("ctx", {}))
    expected = expected or error["msg"].removeprefix("Input should be ")
    hint = " Put it in quotes." if kind == "string_type" and value is not None else ""
    if kind in ("int_type", "float_type") and isinstance(value, str) and value.isdecimal():
        hint = " Take the quotes off."
    return f"{subject} must be {expected}, not {_brief(value)}.{hint}"


def _brief(value: object) -> str:
    if isinstance(value, dict | list):
        return ("a mapping" if isinstance(value, dict) else "a list") if value else repr(value)
    if isinstance(value, int) and value.bit_length() > 200:
        return "so large a number"
    return "nothing" if value is None else shorten(repr(value), 60)
