"""How alike two pieces of work are. Wording only nominates an overlap: a decider rules on it."""

import posixpath
import re
from collections.abc import Iterable

from victor.portfolio.requests import DeclareWork
from victor.text import digest

_ALIKE = 0.6
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")


def fingerprint(work: DeclareWork) -> str:
    """Equal only for the same question, method, inputs and scope, whatever their spacing."""
    texts = (work.question.casefold(), work.method.casefold(), work.inputs)
    return digest([text.split() for text in texts], sorted(map(_folder, work.scope)))


def words(work: DeclareWork) -> set[str]:
    return set(_WORD.findall(f"{work.question} {work.method}".casefold()))


def likeness(one: DeclareWork, other: DeclareWork) -> float:
    """The share of words in common, or 0 where the two are plainly different work."""
    if one.inputs and other.inputs and one.inputs != other.inputs:
        return 0
    if one.scope and other.scope and not contested(one.scope, other.scope):
        return 0
    mine, theirs = words(one), words(other)
    share = len(mine & theirs) / max(1, len(mine | theirs))
    return share if share >= _ALIKE else 0


def contested(wanted: Iterable[str], held: Iterable[str]) -> list[str]:
    """The wanted artifacts that are, contain or lie inside a held one."""
    taken = tuple(map(_folder, held))
    folders = ((name, _folder(name)) for name in wanted if taken)
    return [
        name
        for name, folder in folders
        if folder.startswith(taken) or any(path.startswith(folder) for path in taken)
    ]


def _folder(name: str) -> str:
    return posixpath.normpath(f"/{name.lstrip('/')}").rstrip("/") + "/"
