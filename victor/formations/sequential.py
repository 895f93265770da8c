"""One after another, each with the task and all earlier outputs."""

from dataclasses import dataclass

from victor.formations.base import Formation, MemberChange, introduce
from victor.runtime.assignment import Result, labelled
from victor.runtime.briefing import Briefing
from victor.runtime.context import RunContext


@dataclass(frozen=True)
class Sequential(Formation):
    """Members work one after another. Each gets the task and all earlier outputs.

    The answer is every output, under its member's id.
    """

    def allows(self, change: MemberChange) -> bool:
        return change.keeps_stages

    async def run(self, team: RunContext) -> str:
        texts: dict[str, str] = {}
        last: list[Result] = []
        for stage, member in enumerate(team.members, 1):
            team.report(member.id, f"stage {stage} of {len(team.members)}: {member.id}")
            briefing = _briefing(team, stage) if len(team.members) > 1 else None
            result = await team.ask(
                member, team.task, given=dict(texts), after=last, briefing=briefing
            )
            last, texts[member.id] = [result], result.text
        return labelled(texts)


def _briefing(team: RunContext, stage: int) -> Briefing:
    member, *later = team.members[stage - 1 : stage + 1]
    earlier = " The outputs of those before you follow the task." if stage > 1 else ""
    return Briefing(
        part=f"You are {introduce(member)}, number {stage} of {len(team.members)} who take the "
        f"task in turn.{earlier}",
        reader=f"{introduce(later[0])}, and {team.reader}" if later else team.reader,
        done="Do only your own part. All outputs are shown together, so repeat none.",
    )
