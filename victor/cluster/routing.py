"""Gets a run to a worker whose team can continue it, and keeps one name to one team.

Any worker of a team's name may dequeue a run. One that cannot continue it puts it aside, and a
worker with another version of the team then moves it to that version's own queue.
"""

from collections.abc import Mapping

from victor.errors import ConfigurationError
from victor.journal.plain import encode
from victor.postgres.database import OF_RUN, Database, Statement
from victor.postgres.lease import Lease
from victor.teams.unified_coordinator import UnifiedTeamCoordinator
from victor.text import digest

_UNFIT = f"""UPDATE victor_runs SET unfit = array_append(unfit, %s), holder = NULL, token = NULL
    {OF_RUN}"""
_ASIDE = f"SELECT victor_route(thread, id, workflow, '') FROM victor_runs {OF_RUN}"
_PICK_UP = """SELECT victor_route(thread, id, workflow, version) FROM (
        SELECT thread, id, workflow, version FROM victor_runs
        JOIN unnest(%s::text[], %s::text[]) AS mine (queue, version) USING (queue)
        WHERE route IS NOT NULL AND (version <> ALL(unfit) OR stop IS NOT NULL)
        AND NOT EXISTS (SELECT FROM victor_workers WHERE expires > now() AND route = ANY(versions))
        AND (SELECT status FROM dbos.workflow_status WHERE workflow_uuid = workflow) = 'ENQUEUED'
        FOR NO KEY UPDATE OF victor_runs SKIP LOCKED
    ) AS aside"""
_REGISTER = """INSERT INTO victor_teams AS old VALUES (%s, %s, %s)
    ON CONFLICT (queue) DO UPDATE SET name = excluded.name, members = excluded.members
    WHERE old.name = excluded.name AND old.members && excluded.members OR NOT (
        EXISTS (SELECT FROM victor_workers WHERE expires > now() AND old.queue = ANY(teams))
        OR EXISTS (SELECT FROM victor_runs WHERE queue = old.queue AND NOT final
            AND (ending = 'waiting' OR victor_is_due(workflow)))
    )"""


def version_of(name: str, team: UnifiedTeamCoordinator) -> str:
    """Teams of one version can continue the same runs."""
    tools = {path: sorted(m.adapter.tool_names or ()) for path, m in team.everyone.items()}
    return digest(name, encode(team.shape).decode(), tools, bool(team.workspace))


async def register(database: Database, teams: Mapping[str, UnifiedTeamCoordinator]) -> None:
    """Raise `ConfigurationError` if one of the names is in use for a different team."""
    for name, team in teams.items():
        members = [member.id for member in team.members]
        [holder] = await database.run(
            (_REGISTER, (name, team.name, members)),
            ("SELECT name, members FROM victor_teams WHERE queue = %s", [name]),
        )
        if holder != (team.name, members):
            raise ConfigurationError(
                f"In this database, {name} is the team {holder[0]!r} of {', '.join(holder[1])}, "
                f"which has workers or open runs. This one is {team.name!r} of "
                f"{', '.join(members)}. Give it another file name or another database. A new "
                "version of a team keeps its name and at least one of its members."
            )


def put_aside(lease: Lease, version: str) -> list[Statement]:
    """Let go of a run that `version` cannot continue. It stays queued."""
    place = lease.thread, lease.run
    return [lease.fence(), (_UNFIT, (version, *place)), (_ASIDE, place)]


async def pick_up(database: Database, versions: Mapping[str, str]) -> None:
    """Queue for these versions the runs that are aside, or whose version has no worker left."""
    await database.run((_PICK_UP, ([*versions], [*versions.values()])))
