"""Each stage works on the output of the one before. Over many items, the stages overlap."""

from dataclasses import dataclass
from typing import Any, ClassVar

from victor.formations.base import Formation, MemberChange, introduce, is_function
from victor.formations.items import each_item
from victor.runtime.assignment import Result, labelled, render
from victor.runtime.briefing import Briefing
from victor.runtime.context import RunContext, runtime_of
from victor.yielding import paced


@dataclass(frozen=True, kw_only=True)
class Pipeline(Formation):
    """Each member works on the output of the one before. The answer is the last one's output.

    Given `items`, it takes each item through every stage, and the stages overlap.

    Args:
        share_task: Whether later stages are told the team's task beside their input. By default
            they are, up to the first function, which may be there to keep something from them.
    """

    takes_items: ClassVar[bool] = True

    share_task: bool | None = None

    def allows(self, change: MemberChange) -> bool:
        return change.keeps_stages

    async def run(self, team: RunContext) -> Result | str:
        briefings = self._briefings(team)
        if team.items is None:
            return await _flow(team, briefings, 0, team.task)
        results = await each_item(team, lambda number, item: _flow(team, briefings, number, item))
        return labelled({f"item {n}": each.text async for n, each in paced(enumerate(results, 1))})

    def _briefings(self, team: RunContext) -> list[Briefing | None]:
        stages = team.members
        if len(stages) == 1:
            return [None]
        # With items, the task is among every stage's instructions already.
        task: str | None = None
        if team.items is None and self.share_task is not False:
            task = runtime_of(team).run.screen(render(team.task))
        briefings: list[Briefing | None] = []
        for index, member in enumerate(stages):
            part = f"You are {introduce(member)}, stage {index + 1} of {len(stages)} in a pipeline."
            if index:
                part += f" Your input is the output of {introduce(stages[index - 1])}."
            later = stages[index + 1 : index + 2]
            briefings.append(
                Briefing(
                    part=part,
                    reader=f"the next stage, {introduce(later[0])}" if later else team.reader,
                    done="Do only your own stage. Reply with its whole output and no remarks.",
                    task=task if index else "",
                    heading="Your input",
                )
            )
            if is_function(member) and not self.share_task:
                task = None
        return briefings


async def _flow(
    team: RunContext, briefings: list[Briefing | None], item: int, value: Any
) -> Result:
    """Take one item through every stage, ahead of later items. Item 0 is the task itself."""
    options: dict[str, Any] = {}
    for stage, (member, briefing) in enumerate(zip(team.members, briefings, strict=True), 1):
        if not item:
            team.report(member.id, f"stage {stage} of {len(team.members)}: {member.id}")
        key = f"item/{item}/{member.id}" if item else member.id
        result = await team.ask(member, value, key=key, priority=item, briefing=briefing, **options)
        value, options = result.value, {"history": (), "after": [result]}
    return result
