"""A supervisor plans, delegates and synthesises."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from victor.formations.base import Formation, require_member
from victor.journal.records import as_text
from victor.runtime.assignment import Result, TeamTool
from victor.runtime.context import RunContext
from victor.runtime.seat import Seat


class Order(BaseModel):
    member_id: str
    task: str
    reason: str = ""


class Batch(BaseModel):
    assignments: list[Order]


@dataclass(frozen=True, kw_only=True)
class Hierarchical(Formation):
    supervisor: str | None = None
    max_batch: int = 3

    def roles(self, members: Sequence[str]) -> dict[str, str]:
        return {"supervisor": require_member("supervisor", self.supervisor or members[0], members)}

    async def run(self, team: RunContext) -> Result:
        async def delegate(seat: Seat, step: str, batch: Batch) -> str:
            with seat.shift.idle():
                results = await team.gather(
                    team.ask(team.member(o.member_id), o.task, key=f"batch/{step}/{o.member_id}")
                    for o in batch.assignments
                )
            slots = [{"member_id": r.member, "content": r.text} for r in results]
            return as_text({"results": slots})

        tool = TeamTool("delegate", "Hand work to members.", Batch, delegate)
        supervisor = team.member(self.supervisor or team.members[0].id)
        return await team.ask(supervisor, team.task, tools=[tool], one_at_a_time=True)
