"""A message is in each later request once and in one place, wherever its run was stopped."""

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig

from tests.contract.harness import stop_at_every_write
from tests.steering.rig import heard, repeat, team_of, turns
from tests.steering.test_messages import counting
from victor import Member
from victor.runs import Runs
from victor.testing import call

LONG = pytest.mark.exhaustive
KINDS = ["model", *(pytest.param(kind, marks=LONG) for kind in ("hooks", "graph", "function"))]


@pytest.mark.parametrize("kind", ["victor"])
@pytest.mark.parametrize("member", KINDS)
async def test_a_message_is_read_once_after_a_stop_at_any_write(member, store):
    runs = Runs.on(store.saver)

    def build(world):
        async def act(what: str, config: RunnableConfig) -> str:
            """Change the world, while a person sends a message."""
            [run] = await runs.list(thread=config["configurable"]["thread_id"])
            await runs.send(run, "metres")
            return world.act(what)

        def reply(messages):
            if not turns(messages):
                return call("act", what="it")
            assert heard(messages) == ["metres"]
            return repeat(messages)

        async def function(task, ctx):
            await ctx.step("act", lambda what: act(what, ctx.config), {"what": "it"})
            looks = [await ctx.messages("first"), await ctx.messages("second")]
            assert looks == [["metres"], []]
            return "heard"

        model = world.model("a", reply)
        settings = {
            "model": lambda: {"model": model, "tools": [act]},
            "hooks": lambda: {"model": model, "tools": [act], "middleware": [counting]},
            "graph": lambda: {"agent": create_agent(model, [act])},
            "function": lambda: {"agent": function},
        }
        return team_of(Member("a", **settings[member]()), formation="pipeline")

    assert await stop_at_every_write(build, store) > 4
