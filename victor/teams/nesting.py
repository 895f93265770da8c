"""Teams as members of teams. They share the outer run's journal, limits and requests."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from victor.errors import ConfigurationError
from victor.members.member import Member
from victor.members.structured import as_one_text, name_of, parse
from victor.runtime.assignment import Assignment, Result, render
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.team import TeamRuntime
from victor.teams.definition import TeamDefinition

MOST_MEMBERS = 10_000
DEEPEST = 16

_RESTATE = "Put your team's answer into the form that is asked for. Do no further work on it."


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


def with_middleware(members: Sequence[Member], middleware: Sequence[Any]) -> tuple[Member, ...]:
    """A member's own middleware replaces the team's of the same name."""
    if not isinstance(middleware, list | tuple):
        raise ConfigurationError(f"middleware must be a list, not {middleware!r}.")
    if not middleware:
        return tuple(members)
    if not any(member.model is not None for member in everyone_in(members).values()):
        raise ConfigurationError(
            "The team has no model member, so `middleware` would have no effect."
        )

    def wrapped(path: str, member: Member) -> Member:
        if member.model is None:
            return member
        own = {each.name for each in member.middleware}
        shared = [each for each in middleware if getattr(each, "name", None) not in own]
        return replace(member, middleware=[*shared, *member.middleware])

    return tuple(map_member(member, wrapped, "") for member in members)


async def work_nested(team: TeamDefinition, ctx: AssignmentContext, assignment: Assignment) -> Any:
    output = assignment.output
    is_more_than_task = assignment.given or assignment.role or output
    runtime = TeamRuntime(
        ctx.run,
        limits=team.limits,
        approver=team.approver,
        outer=ctx.team,
        key=ctx.key,
        path=ctx.path,
        scope=ctx.scope,
    )
    runtime.output, task = output, assignment.task
    if is_more_than_task:
        task = as_one_text(assignment, ctx.run.excerpts.cut, briefed=False)
    context = RunContext(runtime, team.members, task)
    for name in ("history", "hooks", "tools", "hints", "labels", "priority", "after", "briefing"):
        runtime.defaults[name] = getattr(assignment, name)
    try:
        with ctx.lease.idle():
            answer = await team.play(context)
            return await _typed(team, context, answer, output) if output else answer
    finally:
        if context.details:
            ctx.team.details.setdefault("teams", {})[ctx.member.id] = context.details


async def _typed(
    team: TeamDefinition, context: RunContext, answer: Any, output: type[BaseModel]
) -> Any:
    """An answer in another form is restated by its author, else by the last member who can."""
    try:
        return parse(output, answer)
    except ValueError:
        able = [member for member in team.members if _has_model(member)]
        if not able:
            raise
    results = [o for o in runtime_of(context).outcomes.values() if isinstance(o, Result)]
    authors = {result.member for result in results if result.key in runtime_of(context).basis}
    member = next((member for member in able if member.id in authors), able[-1])
    given = {"Your team's task": render(context.task), "Your team's answer": render(answer)}
    key = f"as {name_of(output)}/{member.id}"
    result = await context.ask(member, _RESTATE, key=key, given=given, output=output, role="")
    return result.value


def _has_model(member: Member) -> bool:
    """A function cannot be told to restate, and would do its work a second time."""
    if member.team:
        return any(map(_has_model, member.team.members))
    return member.adapter.kind != "function"
