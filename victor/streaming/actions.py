"""The one event type."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True, kw_only=True)
class RenderAction:
    """Something that happened in a team. `docs/streaming.md` lists the kinds and their `data`.

    `member` is a path such as `research/worker`, or empty for the team itself. `key` tells apart
    the assignments of one member. A new `attempt` at a `turn` replaces the tokens of the last one.
    `seq` numbers a run's recorded events from 1, the same live and in history. A token's is 0.
    """

    kind: str
    team: str
    run: str
    at: float
    seq: int = 0
    member: str = ""
    key: str = ""
    turn: int = 0
    attempt: int = 0
    text: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
