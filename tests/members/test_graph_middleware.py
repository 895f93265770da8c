"""Middleware and callbacks that a user brings along with an agent."""

import asyncio
import gc
import threading
import warnings

import pytest
from langchain.agents.middleware import (
    ModelRetryMiddleware,
    ToolRetryMiddleware,
    wrap_model_call,
    wrap_tool_call,
)
from langchain_core.callbacks import BaseCallbackHandler

from tests.members.graph_rig import BOTH, TASK, Rig, agent, last_result
from victor import Limits, TeamError, UnifiedTeamCoordinator, answer, approve, requests, respond
from victor.testing import call


@pytest.mark.parametrize("outer", [[], [ModelRetryMiddleware(), ToolRetryMiddleware()]])
async def test_middleware_without_async_hooks_runs_and_its_calls_are_gated(tmp_path, outer):
    rig, wrapped = Rig(tmp_path), []

    @wrap_model_call
    def around_model(request, handler):
        wrapped.append("model")
        return handler(request)

    @wrap_tool_call
    def around_tool(request, handler):
        message = handler(request)
        return message.model_copy(update={"content": message.text.upper()})

    def members():
        middleware = [*outer, around_model, around_tool]
        return [agent(rig, BOTH, last_result, middleware=middleware, policy={"send": "ask"})]

    paused = await rig.run(members())
    assert rig.effects == ["look"]
    done = await rig.run(members(), answer(paused, approve(*requests(paused))))
    assert (done["result"], rig.effects, wrapped) == ("SENT", ["look", "a"], ["model"] * 2)
    assert done["team_output"]["usage"]["model_calls"] == 2


async def test_a_refused_model_call_leaves_no_callback_unawaited(tmp_path):
    member = agent(Rig(tmp_path), call("look"), "Done.")
    team = UnifiedTeamCoordinator("pipeline", [member], limits=Limits(max_model_calls=1))
    config = {"callbacks": [BaseCallbackHandler()]}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        with pytest.raises(TeamError, match="max_model_calls"):
            assert [event async for event in team.astream(TASK, config, stream_mode="custom")]
        gc.collect()
    assert [str(w.message) for w in caught if w.category is RuntimeWarning] == []


async def test_cancelling_frees_the_thread_of_a_blocking_middleware(tmp_path):
    rig, began, left = Rig(tmp_path), asyncio.Event(), threading.Event()

    async def hang() -> str:
        """Hang."""
        began.set()
        await asyncio.Event().wait()

    @wrap_tool_call
    def around_tool(request, handler):
        try:
            return handler(request)
        finally:
            left.set()

    members = [agent(rig, call("hang"), last_result, tools=[hang], middleware=[around_tool])]
    running = asyncio.create_task(rig.run(members))
    await began.wait()
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    assert await asyncio.to_thread(left.wait, 30)
    paused = await rig.run(members, None)
    [request] = requests(paused)
    done = await rig.run(members, answer(paused, respond(request, "It worked.")))
    assert (request["kind"], done["result"]) == ("outcome_unknown", "It worked.")
