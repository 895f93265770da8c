"""Teams as members of teams. They share the outer run's journal, limits and requests."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from victor.errors import ConfigurationError
from victor.members.member import Member
from victor.members.structured import json_request, parse
from victor.runtime.assignment import Assignment
from victor.runtime.context import RunContext
from victor.runtime.seat import Seat

if TYPE_CHECKING:
    from victor.teams.unified_coordinator import UnifiedTeamCoordinator

MOST_MEMBERS = 10_000
DEEPEST = 16


def everyone_in(members: Sequence[Member]) -> dict[str, Member]:
    everyone: dict[str, Member] = {}
    for member in members:
        inner = member.agent.everyone if member.team else {}
        if member.team and member.agent.workspace:
            raise ConfigurationError(
                f"The nested team {member.id!r} has a workspace. Set it on the outermost team."
            )
        everyone |= {member.id: member} | {f"{member.id}/{p}": m for p, m in inner.items()}
        if len(everyone) > MOST_MEMBERS or any(path.count("/") + 2 > DEEPEST for path in inner):
            raise ConfigurationError(
                f"A team holds up to {MOST_MEMBERS:,} members in all, up to {DEEPEST} teams deep."
            )
    return everyone


def map_member(member: Member, change: Callable[[str, Member], Member], prefix: str) -> Member:
    path = prefix + member.id
    if member.team:
        return replace(member, agent=member.agent.map_members(change, f"{path}/"))
    return change(path, member)


async def work_nested(team: UnifiedTeamCoordinator, seat: Seat, assignment: Assignment) -> Any:
    context = RunContext(
        seat.run,
        team.members,
        _task(seat, assignment),
        history=assignment.history,
        limits=team.limits,
        approver=team.approver,
        seat=seat,
    )
    for name in ("tools", "hints", "labels", "priority", "after"):
        context.defaults[name] = getattr(assignment, name)
    try:
        with seat.shift.idle():
            answer = await team.play(context)
    finally:
        if context.details:
            seat.team.details.setdefault("teams", {})[seat.member.id] = context.details
    return parse(assignment.output, answer) if assignment.output else answer


def _task(seat: Seat, assignment: Assignment) -> Any:
    """A team has no instructions, so whatever a model would be told goes into its task."""
    output = assignment.output
    if not (assignment.given or assignment.role or output):
        return assignment.task
    form = f"For the final answer, {json_request(output)}" if output else ""
    return "\n\n".join(
        filter(None, [assignment.role, assignment.prompt(seat.run.excerpts.cut), form])
    )
