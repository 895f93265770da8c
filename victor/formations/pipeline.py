"""Each stage works on the output of the one before. Over many items, the stages overlap."""

from dataclasses import dataclass
from typing import Any, ClassVar

from victor.formations.base import Formation
from victor.formations.items import each_item
from victor.runtime.assignment import Result, labelled
from victor.runtime.context import RunContext


@dataclass(frozen=True)
class Pipeline(Formation):
    takes_items: ClassVar[bool] = True

    async def run(self, team: RunContext) -> Result | str:
        if team.items is None:
            return await _flow(team, 0, team.task)
        results = await each_item(team, lambda number, item: _flow(team, number, item))
        return labelled({f"item {n}": result.text for n, result in enumerate(results, 1)})


async def _flow(team: RunContext, item: int, value: Any) -> Result:
    """Take one item through every stage, ahead of later items. Item 0 is the task itself."""
    options: dict[str, Any] = {}
    for stage, member in enumerate(team.members, 1):
        if not item:
            team.report(member.id, f"stage {stage} of {len(team.members)}: {member.id}")
        key = f"item/{item}/{member.id}" if item else member.id
        result = await team.ask(member, value, key=key, priority=item, **options)
        value, options = result.value, {"history": (), "after": [result]}
    return result
