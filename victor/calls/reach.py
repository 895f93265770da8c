"""Finds the tools and models that some code refers to, without running it."""

import gc
import inspect
import logging
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Set
from types import CodeType, FunctionType, ModuleType
from typing import Any

from langchain_core.tools import BaseTool

_MOST_OBJECTS = 200_000
_LEADS_EVERYWHERE = (ModuleType, logging.Logger, CodeType, str, bytes, int, float)
_FRAMEWORKS = {
    *("langchain", "langchain_core", "langgraph", "langsmith", "pydantic", "pydantic_core"),
    *("victor", *sys.stdlib_module_names),
}
"""Their globals hold none of a member's tools, but caches that lead to everybody else's."""


def tools_reached(roots: Iterable[object], wanted: Set[str]) -> set[str]:
    """The names of the tools in or behind `roots`, nearest first, until all `wanted` are found."""
    names: set[str] = set()
    for tool in reached(roots, BaseTool) if wanted else ():
        names.add(vars(tool)["name"])
        if wanted <= names:
            break
    return names


def reached(roots: Iterable[object], wanted: type) -> Iterator[Any]:
    """The instances of `wanted` in or behind `roots`, nearest first."""
    queue, seen = deque[Any](roots), dict[int, object]()
    while queue and len(seen) < _MOST_OBJECTS:
        item = queue.popleft()
        # `isinstance` would wake a lazy proxy, by asking for its class.
        kind = type(item)
        if id(item) not in seen and not issubclass(kind, _LEADS_EVERYWHERE):
            seen[id(item)] = item
            if wanted in kind.__mro__:
                yield item
            queue.extend(_referents(item))


def _referents(item: object) -> Iterator[object]:
    """Of a function's globals, and of the modules and classes there, only what its code names."""
    if type(item) is FunctionType:
        package = str(item.__globals__.get("__name__")).partition(".")[0]
        words = [] if package in _FRAMEWORKS else [*_words(item.__code__)]
        cells = gc.get_referents(*item.__closure__ or ())
        for value in [*cells, *map(item.__globals__.get, words)]:
            yield value
            if issubclass(type(value), ModuleType | type):
                yield from map(vars(value).get, words)
        yield from (item.__defaults__, item.__kwdefaults__)
    elif not issubclass(type(item), type):
        yield from gc.get_referents(item)
        # What an object does is in its class: a tool's `_run`, or a node's `__call__`.
        yield from filter(inspect.isfunction, vars(type(item)).values())


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
