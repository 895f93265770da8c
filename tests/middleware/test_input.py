"""What `PIIMiddleware` keeps from a model's input stays out of the journal and its events."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware
from langgraph.checkpoint.memory import InMemorySaver

from victor import Member, TeamError, UnifiedTeamCoordinator
from victor.runs import Runs
from victor.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "t"}}
ADDRESS = "someone@example.com"


def look_up() -> str:
    """Find the order."""
    return "order 7"


async def recorded(saver):
    runs = Runs.on(saver)
    return str(
        [((await runs.journal(r)).commits, await runs.history(r)) for r in await runs.list()]
    )


@pytest.mark.parametrize("is_graph", [False, True])
async def test_a_redacted_message_is_in_no_record_and_its_turn_is_remembered(is_graph):
    model, saver = ScriptedModel(call("look_up"), "Found.", "Yes."), InMemorySaver()
    parts = {"model": model, "tools": [look_up], "middleware": [PIIMiddleware("email")]}
    member = Member("m", agent=create_agent(**parts)) if is_graph else Member("m", **parts)
    app = UnifiedTeamCoordinator("pipeline", [member]).graph(saver)
    for text in (f"I am {ADDRESS}.", "Sure?"):
        await app.ainvoke({"messages": [("user", text)]}, CONFIG)

    told = [message.text for message in model.calls[-1].messages]
    assert told == ["I am [REDACTED_EMAIL].", "", "order 7", "Found.", "Sure?"]
    assert "[REDACTED_EMAIL]" in await recorded(saver)
    assert ADDRESS not in await recorded(saver)


async def test_a_blocked_message_is_in_no_record():
    blocking, saver = [PIIMiddleware("email", strategy="block")], InMemorySaver()
    team = UnifiedTeamCoordinator(
        "pipeline", [Member("m", model=ScriptedModel(), middleware=blocking)]
    )
    with pytest.raises(TeamError, match="email"):
        await team.graph(saver).ainvoke({"messages": [("user", ADDRESS)]}, CONFIG)
    assert "blocked" in await recorded(saver)
    assert ADDRESS not in await recorded(saver)
