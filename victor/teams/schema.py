"""The state that has every key of a team."""

from collections.abc import Mapping
from typing import Annotated, Any

from langchain_core.messages import AnyMessage
from langgraph.channels import EphemeralValue

# Before Python 3.12, Pydantic reads only this `TypedDict`, and `MessagesState` mixes with no other.
from typing_extensions import TypedDict

from victor.compat.messages import MessagesChannel


class TeamState(TypedDict, total=False):
    """A graph state with every key that a team reads or writes. Extend it with your own.

    Attributes:
        task: Read. What the team is to do.
        items: Read by `Parallel`, `Pipeline` and custom formations. A list to work through.
        messages: Read when there is no `task`: the last human message is the task. The team's
            answer is appended.
        result: Written. The answer, as text.
        team_output: Written. The outcome as plain data, with `status`, `members` and `usage`.
    """

    task: str
    items: list[Any]
    messages: Annotated[list[AnyMessage], MessagesChannel]
    result: str
    team_output: dict[str, Any]


def renamed_state(names: Mapping[str, str | None]) -> type[Any]:
    """`TeamState` with each key under its name in `names`, or left out where that is None."""
    # An outcome lasts until the next input, so that none shows beside a later turn's pause.
    hints = TeamState.__annotations__ | {
        "result": Annotated[str, EphemeralValue],
        "team_output": Annotated[dict[str, Any], EphemeralValue],
    }
    renamed = {key: hints[name] for name, key in names.items() if key}
    return TypedDict("TeamState", renamed, total=False)  # type: ignore[operator,no-any-return]
