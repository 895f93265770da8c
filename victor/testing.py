"""Test a team without a provider: script its models, or replay a stored run against it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from victor.errors import ConfigurationError
from victor.providers.scripted import Call, Request, ScriptedModel, ScriptError, Step, call

if TYPE_CHECKING:
    from langgraph.checkpoint.base import BaseCheckpointSaver

    from victor.runs.replay import Replay
    from victor.teams.unified_coordinator import UnifiedTeamCoordinator

__all__ = ["Call", "Request", "ScriptError", "ScriptedModel", "Step", "areplay", "call", "replay"]


async def areplay(
    team: UnifiedTeamCoordinator,
    checkpointer: BaseCheckpointSaver[Any],
    *,
    run: str = "",
    thread_id: str | None = None,
) -> Replay:
    """Compare what `team` would do with what a stored run did.

    No model, tool or function member is called, and nothing is written.

    Args:
        team: The team as it is today.
        checkpointer: Where the run is stored.
        run: The run's id, or its beginning.
        thread_id: The run's thread.

    Without `run`, the latest run of a team with this one's name is taken.

    Raises:
        ConfigurationError: There is no such run.
    """
    from victor.runs import Runs
    from victor.runs.replay import replay_journal

    runs = Runs.on(checkpointer)
    found = await runs.list(thread=thread_id, prefix=run)
    if not (found := [each for each in found if run or each.team == team.name]):
        which = f"run {run}" if run else f"run of a team named {team.name!r}"
        where = f"on thread {thread_id!r}" if thread_id else f"in {runs.name}"
        raise ConfigurationError(f"There is no {which} {where}.")
    return await replay_journal(team, await runs.journal(found[0]))


def replay(
    team: UnifiedTeamCoordinator,
    checkpointer: BaseCheckpointSaver[Any],
    *,
    run: str = "",
    thread_id: str | None = None,
) -> Replay:
    """The blocking form of `areplay`, with the same arguments and errors."""
    from victor.runtime.bridge import block_on

    return block_on(areplay(team, checkpointer, run=run, thread_id=thread_id))
