"""How alike two pieces of work are. Wording only nominates an overlap: a decider rules on it."""

import posixpath
import re
from collections.abc import Iterable

from victor.portfolio.requests import Approach, DeclareWork, ProposeChange
from victor.text import digest

_ALIKE = 0.6
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_CONTRACTED = re.compile("n['\u2019]t\\b")


def fingerprint(work: DeclareWork) -> str:
    """Equal only for the same question, method, inputs and scope, whatever their spacing."""
    texts = (work.question.casefold(), work.method.casefold(), work.inputs)
    return digest([text.split() for text in texts], sorted(map(_folder, work.scope)))


def words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def gist(approach: Approach) -> str:
    """Equal for approaches in the same words, whatever their case and punctuation."""
    return " ".join(_WORD.findall(approach.approach.casefold())) or approach.approach


def signature(change: ProposeChange, before: Iterable[str], goal_version: int) -> str:
    """Equal for proposals that differ only in their argument and in the new teams' names."""
    into = sorted((gist(new), new.share, new.members) for new in change.into)
    return digest(sorted(before), into, change.open_work, sorted({*change.cites}), goal_version)


def likeness(one: DeclareWork, other: DeclareWork) -> float:
    """The share of their questions' words in common, or 0 where those are plainly different."""
    if one.inputs and other.inputs and one.inputs != other.inputs:
        return 0
    if one.scope and other.scope and not contested(one.scope, other.scope):
        return 0
    mine, theirs = words(one.question), words(other.question)
    share = len(mine & theirs) / max(1, len(mine | theirs))
    return share if share >= _ALIKE else 0


def methods_differ(one: DeclareWork, other: DeclareWork) -> bool:
    """Whether each method has a word that the other lacks, beyond how their questions differ."""
    reworded = words(one.question) ^ words(other.question)
    mine, theirs = words(one.method) - reworded, words(other.method) - reworded
    return bool(mine - theirs and theirs - mine)


def denies(one: str, other: str) -> bool:
    """Whether two English claims are the same words, but for a "not" in one of them."""
    mine, theirs = (_WORD.findall(_CONTRACTED.sub(" not", c.casefold())) for c in (one, other))
    short, long = sorted((mine, theirs), key=len)
    return "not" in long and long[: long.index("not")] + long[long.index("not") + 1 :] == short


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
