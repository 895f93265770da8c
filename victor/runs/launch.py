"""One entry into a job's run, through a graph with its team as the only node."""

import copy
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphDrained
from langgraph.graph import START, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.runtime import RunControl

from victor.errors import TeamError
from victor.journal.pages import open_pages
from victor.memory.past import answer_id
from victor.memory.turns import task_id
from victor.runs.job import Job
from victor.runs.turns import earlier_turns
from victor.streaming.actions import RenderAction
from victor.teams.schema import TeamState
from victor.teams.state import Keys
from victor.teams.unified_coordinator import UnifiedTeamCoordinator


async def events(
    team: UnifiedTeamCoordinator,
    saver: BaseCheckpointSaver[Any],
    job: Job,
    control: RunControl | None = None,
    attended: bool = False,
) -> AsyncGenerator[RenderAction]:
    """`team_end` says how the run ended, so an ending is no error here."""
    team = copy.copy(team)
    team.keys = Keys()
    own: dict[str, Any] = {
        "victor_run": job.id,
        "victor_labels": job.labels,
        "workspace": job.folder,
    }
    own |= {"victor_attended": attended}
    config: RunnableConfig = {"configurable": {"thread_id": job.thread, **own}}
    turns = await earlier_turns(open_pages(saver, job.thread), job)
    earlier = [message for turn in turns for message in _messages(*turn)]

    async def work(state: TeamState, config: RunnableConfig) -> Any:
        # The earlier turns go around the graph's state, which would store them again each time.
        return await team.ainvoke({**state, "messages": [*earlier, *state["messages"]]}, config)

    builder = StateGraph(TeamState).add_node("team", work).add_edge(START, "team")
    graph: Any = builder.compile(checkpointer=saver, name=team.name)
    stream = graph.astream(_input(job), config, stream_mode="custom", control=control)
    with suppress(TeamError, GraphDrained):
        async with aclosing(cast(AsyncGenerator[object], stream)) as written:
            async for event in written:
                if isinstance(event, RenderAction) and event.run == job.id:
                    yield event


def _input(job: Job) -> dict[str, Any]:
    """The whole state, so that starting, resuming and forking are one and the same call."""
    messages: list[BaseMessage] = [RemoveMessage(REMOVE_ALL_MESSAGES)]
    if job.follows or job.history:
        messages.append(HumanMessage(job.task, id=task_id(job.id)))
        return {"task": "", "items": None, "messages": messages}
    return {"task": job.task, "items": list(job.items) or None, "messages": messages}


def _messages(task: str, answer: str, run: str | None = None) -> list[BaseMessage]:
    """An earlier turn, with the ids by which members find their work in its run."""
    asked = HumanMessage(task, id=run and task_id(run))
    return [asked, AIMessage(answer, id=run and answer_id(run))]
