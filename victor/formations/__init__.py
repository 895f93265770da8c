"""How a team divides its work: one file a formation."""

import inspect
from collections.abc import Awaitable, Callable
from enum import StrEnum, auto
from typing import Any, TypeAlias

from victor.errors import ConfigurationError
from victor.formations.base import Custom, Formation
from victor.formations.best_of import BestOf
from victor.formations.consensus import Consensus
from victor.formations.handoff import Handoff
from victor.formations.hierarchical import Hierarchical
from victor.formations.parallel import Parallel
from victor.formations.pipeline import Pipeline
from victor.formations.reflection import Reflection
from victor.formations.sequential import Sequential
from victor.runtime.context import RunContext
from victor.text import nearest

__all__ = [
    "BUILT_IN",
    "BestOf",
    "Consensus",
    "Formation",
    "FormationLike",
    "Handoff",
    "Hierarchical",
    "Parallel",
    "Pipeline",
    "Reflection",
    "Sequential",
    "TeamFormation",
    "as_formation",
]


class TeamFormation(StrEnum):
    """Names for the built-in formations with their default options. A plain string works too."""

    SEQUENTIAL = auto()
    PIPELINE = auto()
    PARALLEL = auto()
    HIERARCHICAL = auto()
    CONSENSUS = auto()
    REFLECTION = auto()
    HANDOFF = auto()


FormationLike: TypeAlias = str | Formation | Callable[[RunContext], Awaitable[Any]]

BUILT_IN: dict[str, type[Formation]] = {
    kind.__name__.lower(): kind
    for kind in (
        Sequential,
        Pipeline,
        Parallel,
        Hierarchical,
        Consensus,
        Reflection,
        Handoff,
        BestOf,
    )
}


def as_formation(formation: FormationLike) -> Formation:
    if isinstance(formation, Formation):
        return formation
    if isinstance(formation, str):
        name = formation.strip().lower()
        if name not in BUILT_IN:
            raise ConfigurationError(f"There is no formation {name!r}. {nearest(name, BUILT_IN)}")
        return BUILT_IN[name]()
    if inspect.iscoroutinefunction(formation):
        return Custom(formation)
    raise ConfigurationError(
        f"{formation!r} is not a formation. Give a TeamFormation, its name, an object such as "
        "Consensus(quorum=2), or an async function."
    )
