"""One entry into a job's run, through a graph with its team as the only node."""

import copy
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphDrained
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.runtime import RunControl

from victor.errors import TeamError
from victor.runs.job import Job
from victor.streaming.actions import RenderAction
from victor.teams.state import Keys
from victor.teams.unified_coordinator import UnifiedTeamCoordinator


async def events(
    team: UnifiedTeamCoordinator,
    saver: BaseCheckpointSaver[Any],
    job: Job,
    control: RunControl | None = None,
) -> AsyncGenerator[RenderAction]:
    """`team_end` says how the run ended, so an ending is no error here."""
    team = copy.copy(team)
    team.keys = Keys()
    config: RunnableConfig = {
        "configurable": {"thread_id": job.thread, "victor_run": job.id, "workspace": job.folder}
    }
    stream = team.graph(saver).astream(_input(job), config, stream_mode="custom", control=control)
    with suppress(TeamError, GraphDrained):
        async with aclosing(cast(AsyncGenerator[object], stream)) as written:
            async for event in written:
                if isinstance(event, RenderAction) and event.run == job.id:
                    yield event


def _input(job: Job) -> dict[str, Any]:
    """The whole state, so that starting, resuming and forking are one and the same call."""
    messages: list[BaseMessage] = [RemoveMessage(REMOVE_ALL_MESSAGES)]
    for task, answer in job.history:
        messages += HumanMessage(task), AIMessage(answer)
    if job.history:
        return {"task": "", "items": None, "messages": [*messages, HumanMessage(job.task)]}
    return {"task": job.task, "items": list(job.items) or None, "messages": messages}
