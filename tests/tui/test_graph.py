import asyncio
from pathlib import Path
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from tests.tui import office
from tests.tui.looking import press, screen, until
from victor import TeamState, UnifiedTeamCoordinator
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


def abreast(checkpointer, **teams):
    """Each team answers under its own key."""
    built = StateGraph(TypedDict("Both", dict.fromkeys(["task", *teams], str)))
    for name, member in teams.items():
        team = UnifiedTeamCoordinator("pipeline", [member], name=name, keys={"result": name})
        built.add_node(f"{name}_team", team).add_edge(START, f"{name}_team")
    return built.compile(checkpointer=checkpointer)


async def test_two_teams_side_by_side_each_get_their_turn_on_screen(runs, apps):
    mine = abreast(runs.saver, left=office.sender("ops"), right=office.sender("sales"))
    app, watching = await start(apps, mine, {"task": "Tell them."})
    await until(app, "┃ to  ")
    first, second = ("ops", "sales") if "to  ops" in screen(app) else ("sales", "ops")
    press(app, "y")
    await until(app, f"to  {second}")
    assert office.sent() == [first]
    press(app, "y")
    await until(app, lambda: {"left", "right"} <= app.output.keys())
    press(app, "ctrl+q")
    assert await watching == {"task": "Tell them.", "left": "Mail is out.", "right": "Mail is out."}
    assert office.sent() == [first, second]


async def test_an_answer_given_while_another_team_works_is_kept(runs, apps):
    mine = abreast(runs.saver, left=office.sender("ops"), right=office.holder)
    app, watching = await start(apps, mine, {"task": "Tell them."})
    await until(app, "to  ops")
    press(app, "y")
    await until(app, lambda: not any(s.state.requests for s in app.sessions.values()))
    await asyncio.to_thread(Path("go").touch)
    await until(app, lambda: {"left", "right"} <= app.output.keys())
    press(app, "ctrl+q")
    assert (await watching)["right"] == "Held on."
    assert office.sent() == ["ops"]


async def test_the_next_team_does_not_close_a_dialog(runs, apps):
    app, watching = await start(apps, chain(runs.saver, office.slow, office.echo), {"task": "Go."})
    await until(app, "● hold")
    press(app, "question_mark")
    await until(app, "Go to another lane")
    await asyncio.to_thread(Path("go").touch)
    await until(app, lambda: app.output.get("result", "").startswith("Heard"))
    assert "Go to another lane" in screen(app)
    press(app, "escape")
    await until(app, "Heard: Go.")
    press(app, "ctrl+q")
    await watching
