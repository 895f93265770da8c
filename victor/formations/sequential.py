"""One after another, each with the task and all earlier outputs."""

from dataclasses import dataclass

from victor.formations.base import Formation
from victor.runtime.assignment import Result, labelled
from victor.runtime.context import RunContext


@dataclass(frozen=True)
class Sequential(Formation):
    async def run(self, team: RunContext) -> str:
        texts: dict[str, str] = {}
        last: list[Result] = []
        for stage, member in enumerate(team.members, 1):
            team.report(member.id, f"stage {stage} of {len(team.members)}: {member.id}")
            last = [await team.ask(member, team.task, given=dict(texts), after=last)]
            texts[member.id] = last[0].text
        return labelled(texts)
