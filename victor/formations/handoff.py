"""One member has the floor and may pass it to another. It keeps the floor from turn to turn."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel, Field

from victor.errors import ConfigurationError
from victor.formations.base import (
    Formation,
    MemberChange,
    introduce,
    require_member,
    takes_lent_tools,
)
from victor.journal.records import CallEnded
from victor.runtime.assignment import Participant, Refusal, Result, TeamTool
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.briefing import Briefing
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.limits import require_number
from victor.text import nearest

_FLOOR = "floor/"
_HAND_OFF = "Pass the conversation to a colleague, who then answers in your place."


class HandOff(BaseModel):
    to: str = Field(description="The colleague's id.")
    note: str = Field("", description="What is wanted, and what you have found or done already.")


@dataclass(frozen=True, kw_only=True)
class Handoff(Formation):
    """One member has the conversation, and may pass it to another with the tool `hand_off`.

    Whoever has it last gives the answer, and keeps it for the next turn.

    Args:
        start: The id of the member who has it in a new conversation, by default the first.
        max_passes: The most passes in one turn. Whoever has it after that many must answer.

    Raises:
        ConfigurationError: `max_passes` is less than 1.
    """

    start: str | None = None
    max_passes: int = 4

    def __post_init__(self) -> None:
        require_number("max_passes", self.max_passes, 1)

    def roles(self, members: Sequence[str]) -> dict[str, str]:
        if len(members) < 2:
            raise ConfigurationError("A hand-off needs at least two members.")
        return {"start": require_member("start", self.start or members[0], members)}

    def allows(self, change: MemberChange) -> bool:
        return change.named <= {*change.new}

    async def run(self, team: RunContext) -> Result:
        holder = await self._opener(team)
        options: dict[str, Any] = {"remember": True}
        floors = team.details["floor"] = []
        for passes in itertools.count():
            floors.append(holder.id)
            team.report(f"floor/{passes}", f"{holder.id} has the floor")
            tools = []
            if takes_lent_tools(holder):
                team.note(f"{_FLOOR}{passes}", holder.id)
                run = partial(self._hand_off, team, holder, passes)
                tools = [TeamTool("hand_off", _HAND_OFF, HandOff, run, ends_work=True)]
            options |= {"key": f"{passes}/{holder.id}", "briefing": _briefing(team, holder)}
            result = await team.ask(holder, team.task, tools=tools, **options)
            if not (passed := runtime_of(team).noted(f"pass/{passes}")):
                break
            label, note = f"{holder.id} passed this to you", passed["note"] or "(no note)"
            options |= {"given": {label: note}, "follow_on": f"{label}: {note}", "after": [result]}
            holder = team.member(passed["to"])
        return result

    async def _opener(self, team: RunContext) -> Participant:
        """The last holder that is able to pass the floor on. A graph or a team is not."""
        start = team.member(self.start or team.members[0].id)
        if not takes_lent_tools(start):
            raise ConfigurationError(
                f"{start.id!r} is a graph or a team, which cannot be lent `hand_off`. "
                "Name a model or a function as `start`."
            )
        last = runtime_of(team).noted(f"{_FLOOR}0") or await team.last_note(_FLOOR)
        return next((m for m in team.members if m.id == last and takes_lent_tools(m)), start)

    async def _hand_off(
        self,
        team: RunContext,
        holder: Participant,
        passes: int,
        ctx: AssignmentContext,
        step: str,
        call: HandOff,
    ) -> str:
        others = [member.id for member in team.members if member is not holder]
        # The members and the bound may have changed since a call was first answered.
        if (ended := ctx.get(CallEnded, step)) and ended.status != "ok":
            raise Refusal(ended.result)
        if passes >= self.max_passes and not ended:
            raise Refusal("It has been passed on too often. Answer it yourself, as best you can.")
        if call.to not in others:
            raise Refusal(f"{call.to!r} is not a colleague. {nearest(call.to, others)}")
        passed = team.note(f"pass/{passes}", call.model_dump())
        if passed["to"] != call.to:
            raise Refusal(f"You have passed it to {passed['to']} already.")
        return f"Passed to {call.to}."


def _briefing(team: RunContext, holder: Participant) -> Briefing:
    part = f"You are {introduce(holder)}, and the conversation is with you."
    if takes_lent_tools(holder):
        others = "; ".join(introduce(member) for member in team.members if member is not holder)
        part += f" If it is a colleague's job, call hand_off in place of replying: {others}."
    done = "Reply once you have done what was asked, or need to ask something."
    return Briefing(part=part, reader=team.reader, done=done, can_block=False)
