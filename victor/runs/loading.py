"""The team that a job names, with the job's own choices on top."""

import copy
from dataclasses import fields, replace
from pathlib import Path

from victor.errors import ConfigurationError
from victor.members.member import Member
from victor.runs.job import DEMO, Job
from victor.runtime.limits import Limits
from victor.teamfiles import load_team
from victor.teams.unified_coordinator import UnifiedTeamCoordinator
from victor.text import nearest


def load(job: Job) -> UnifiedTeamCoordinator:
    if not Path(job.folder).is_dir():
        raise ConfigurationError(
            f"Run {job.id} works in {job.folder}, which is gone. Move it back, or link it there."
        )
    if job.team == DEMO:
        from victor.runs.demo import demo_team

        return adapt(demo_team(job), job)
    # Errors name the file as the user wrote it, where that still finds it.
    reference = job.team if Path(job.folder) == Path.cwd() else str(Path(job.folder, job.team))
    return adapt(load_team(reference, model=job.model), job)


def adapt(team: UnifiedTeamCoordinator, job: Job) -> UnifiedTeamCoordinator:
    """A copy of `team` with the job's limits and instructions."""
    names = [field.name for field in fields(Limits)]
    models = [path for path, member in team.everyone.items() if member.model is not None]
    for what, given, known in (
        ("limit", job.limits, names),
        ("model member", job.instructions, models),
    ):
        for name in given:
            if name not in known:
                raise ConfigurationError(f"There is no {what} {name!r}. {nearest(name, known)}")
    if job.items and not team.formation.takes_items:
        raise ConfigurationError(f"A {team.kind} team takes no items. Put them in the task.")

    def instruct(path: str, member: Member) -> Member:
        text = job.instructions.get(path)
        return member if text is None else replace(member, instructions=text)

    team = copy.copy(team)
    # With no graph around the team to route a failure, it is better left to be resumed.
    team.on_failure = "raise"
    team.limits = replace(team.limits or Limits(), **job.limits)  # type: ignore[arg-type]
    if job.without:
        team.formation = replace(team.formation, **{job.without: False})
    return team.map_members(instruct)
