"""The one event type."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True, kw_only=True)
class RenderAction:
    """An event: something that happened in a team.

    Attributes:
        kind: What happened, such as "token" or "tool_end". Ignore the kinds that you do not know.
        team: The outermost team's name.
        run: The run's id.
        at: When, in Unix time.
        seq: Numbers a run's recorded events from 1, the same live and in history. It is 0 for the
            others, such as tokens.
        member: A path such as `research/worker`, or empty for the team itself.
        key: Tells one member's assignments apart, as `draft/2/critic` does.
        turn: Which of the assignment's model calls it belongs to.
        attempt: A new attempt at a turn replaces the tokens of the last one.
        text: The token, reply, result or reason, by `kind`.
        data: Details, by `kind`. `docs/streaming.md` lists them.
        labels: The formation's, such as `batch_id` and `delegation_id`.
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
