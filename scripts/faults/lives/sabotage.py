"""Guards to take out of Victor, one at a time, to show that each check of the audit can fail."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any
from unittest.mock import AsyncMock, patch

from scripts.faults.lives import audit
from scripts.faults.lives.plan import Plan
from victor.journal.waits import Condition
from victor.members.steps import StepWriter
from victor.teams.state import Keys


@dataclass(frozen=True)
class Sabotage:
    harm: str
    violation: str
    patch: AbstractContextManager[Any]
    fate: str = "free"
    """That of a step which a life needs in order to meet the harm."""

    def suits(self, plan: Plan) -> bool:
        """Lives of two turns among model members are the cheapest."""
        is_cheap = plan.turns == 2 and set(plan.workers.values()) == {"model"}
        return is_cheap and plan.steps["1.a.0"] == self.fate


def _first_turn(keys: Any, values: Any, read: Any = Keys.read, **options: Any) -> Any:
    return read(keys, {**values, "messages": values["messages"][:1]}, **options)


SABOTAGES = (
    Sabotage(
        "no call is marked as begun",
        audit.REPEATED,
        patch("victor.calls.execution.ToolExecution._mark", AsyncMock()),
    ),
    Sabotage(
        "one approval counts for two",
        audit.UNASKED,
        patch("victor.journal.inbox._approval_keys", lambda _: []),
        "two people",
    ),
    Sabotage(
        "transcripts leave messages out",
        audit.LOST_MESSAGE,
        patch.object(StepWriter, "messages", lambda *_: []),
    ),
    Sabotage(
        "a waiting run stores no deadline",
        audit.LOST_RUN,
        patch("victor.teams.driver.earliest", lambda _: None),
        "sleep",
    ),
    Sabotage(
        "every turn gets the first input",
        audit.WRONG_RESULT,
        patch.object(Keys, "read", _first_turn),
    ),
    Sabotage(
        "a sleep takes no time",
        audit.EARLY,
        patch.object(Condition, "of_time", lambda when: Condition("", 0.0)),
        "sleep",
    ),
)
