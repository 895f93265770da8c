import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from tests.tui import office
from tests.tui.looking import press, until
from victor import TeamState
from victor.errors import ConfigurationError
from victor.tui import awatch, graph, watch

CONFIG = {"configurable": {"thread_id": "mine"}}


@pytest.fixture
def apps(monkeypatch):
    """The apps that `awatch` opens, without a terminal."""
    made = []

    class Headless(graph.GraphApp):
        async def run_async(self):
            made.append(self)
            return await super().run_async(headless=True, size=(100, 30))

    monkeypatch.setattr(graph, "GraphApp", Headless)
    return made


def chain(checkpointer, *nodes):
    steps = [(f"node{n}", node) for n, node in enumerate(nodes)]
    built = StateGraph(TeamState).add_sequence(steps).add_edge(START, "node0")
    return built.compile(checkpointer=checkpointer)


async def start(apps, *args):
    watching = asyncio.create_task(awatch(*args, CONFIG))
    await asyncio.sleep(0)
    await until(apps[-1], lambda: apps[-1].session)
    return apps[-1], watching


@pytest.mark.parametrize("store", ["own", "memory"])
async def test_a_graph_with_two_teams_across_a_quit(runs, apps, store):
    saver = runs.saver if store == "own" else InMemorySaver()
    mine = chain(saver, office.mail, office.echo, lambda state: {"result": state["result"] + "!"})
    app, watching = await start(apps, mine, {"task": "Tell them."})
    await until(app, "to  ops")
    press(app, "y")
    await until(app, "to  sales")
    press(app, "ctrl+q")
    await watching
    assert office.sent() == ["ops"]

    app, watching = await start(apps, mine, None)
    await until(app, "to  sales")
    press(app, "y")
    await until(
        app, lambda: app.output["result"].endswith("!") if "result" in app.output else False
    )
    await until(app, "Heard: Tell them.")
    press(app, "q")
    assert (await watching)["result"] == "Heard: Tell them.!"
    assert office.sent() == ["ops", "sales"]


def test_an_error_before_any_team_is_raised(apps):
    with pytest.raises(KeyError, match="missing"):
        watch(chain(InMemorySaver(), lambda state: state["missing"]), {"task": "x"}, CONFIG)


def test_a_graph_without_a_checkpointer_is_refused():
    with pytest.raises(ConfigurationError, match="checkpointer="):
        watch(chain(None, office.echo), {"task": "x"}, CONFIG)
