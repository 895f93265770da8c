"""Every way to reach a tool, by every rule, by every way of calling a team, has the same outcome.

A kill inside the call leaves the store as it was at that moment. So each cell copies the store from
inside the tool and resumes the copy, and a few repeat that with a real SIGKILL.
"""

import copy
import multiprocessing
import os
import signal
import socket
import threading

import pytest
import uvicorn
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from mcp.server import MCPServer as Server

from tests.calls.ways import ARGS, WAYS, model_member
from victor import (
    SqliteCheckpointer,
    UnifiedTeamCoordinator,
    answer,
    approve,
    edit,
    reject,
    requests,
    respond,
)
from victor.calls.traits import with_traits
from victor.tools import MCPServer

pytestmark = pytest.mark.filterwarnings("ignore:create_react_agent has been moved")

CONFIG = {"configurable": {"thread_id": "t"}}
TASK = {"task": "Go"}
SECRET = "sk-0123456789abcdef"
RULES = {
    "allow": {"deploy": "allow"},
    "ask": {"deploy": "ask"},
    "deny": {"deploy": "deny"},
    "function": {"deploy": lambda args: "ask" if args["live"] else "allow"},
    "default": {},
}


class World:
    def __init__(self):
        self.reset()

    def reset(self):
        self.effects, self.saver, self.at_kill = [], InMemorySaver(), None

    def deploy(self, target: str, live: bool = True) -> str:
        """Deploy."""
        self.effects.append((target, live))
        self.at_kill = InMemorySaver()
        for name in ("storage", "writes", "blobs"):
            setattr(self.at_kill, name, copy.deepcopy(getattr(self.saver, name)))
        return f"{target} is up, with {SECRET}"


@pytest.fixture(scope="module")
def world():
    return World()


@pytest.fixture(scope="module")
def mcp_server(world):
    server = Server("ops")
    server.tool()(world.deploy)
    web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=web.run, args=([listener],))
        thread.start()
        yield MCPServer(url=f"http://127.0.0.1:{listener.getsockname()[1]}/mcp")
        web.should_exit = True
        thread.join()


@pytest.fixture(params=[*WAYS, "mcp"])
def member_under(request, world, monkeypatch):
    """The tool asks by default, as a built-in tool or a server's does."""
    monkeypatch.setenv("OPS_API_KEY", SECRET)
    if request.param == "mcp":
        return lambda policy: model_member(request.getfixturevalue("mcp_server"), policy)
    return lambda policy: WAYS[request.param](with_traits(world.deploy, policy="ask"), policy)


def invoked(graph, input):
    return graph.invoke(input, CONFIG)


def streamed(graph, input):
    parts = [*graph.stream(input, CONFIG, stream_mode=["values", "custom", "messages"])]
    assert SECRET not in str([part for mode, part in parts if mode == "custom"])
    return [part for mode, part in parts if mode == "values"][-1]


def traced(graph, input):
    return graph.invoke(input, {**CONFIG, "callbacks": [BaseCallbackHandler()]})


def only_request(state, kind):
    [request] = requests(state)
    assert (request["kind"], request["name"], request["args"]) == (kind, "deploy", ARGS)
    return request


@pytest.mark.parametrize("rule", RULES)
def test_every_cell_has_the_same_outcome(world, member_under, rule):
    team = UnifiedTeamCoordinator("pipeline", [member_under(RULES[rule])])
    for run in (invoked, streamed, traced):
        world.reset()
        graph = team.graph(world.saver)
        state = run(graph, TASK)
        if rule == "deny":
            assert (state["result"], world.effects) == ("Policy forbids this call of deploy.", [])
            continue
        if rule != "allow":
            assert world.effects == []
            state = run(graph, answer(state, approve(only_request(state, "approval"))))
        assert (state["result"], world.effects) == ("eu is up, with [redacted]", [("eu", True)])

        graph = team.graph(world.at_kill)
        state = run(graph, None)
        state = run(graph, answer(state, respond(only_request(state, "outcome_unknown"), "Up.")))
        assert (state["result"], world.effects) == ("Up.", [("eu", True)])


def test_every_way_takes_every_decision(world, member_under):
    team = UnifiedTeamCoordinator("pipeline", [member_under({})])

    def decided(saver, input, kind, decide):
        state = invoked(team.graph(saver), input)
        world.effects.clear()
        done = invoked(team.graph(saver), answer(state, decide(only_request(state, kind))))
        return done["result"], world.effects

    world.reset()
    said, effects = decided(InMemorySaver(), TASK, "approval", lambda r: edit(r, target="us"))
    assert ("us is up" in said, effects) == (True, [("us", True)])
    said, effects = decided(InMemorySaver(), TASK, "approval", lambda r: reject(r, "Not now."))
    assert ("Not now." in said, effects) == (True, [])
    assert decided(InMemorySaver(), TASK, "approval", lambda r: respond(r, "Up.")) == ("Up.", [])

    decided(world.saver, TASK, "approval", approve)
    killed, twin = world.at_kill, copy.deepcopy(world.at_kill)
    said, effects = decided(killed, None, "outcome_unknown", reject)
    assert ("may have taken effect" in said, effects) == (True, [])
    assert decided(twin, None, "outcome_unknown", approve)[1] == [("eu", True)]


def team_that_logs(way, log, *, dies):
    @tool
    def deploy(target: str) -> str:
        """Deploy."""
        with log.open("a") as file:
            file.write(target)
        return os.kill(os.getpid(), signal.SIGKILL) if dies else "Again."

    return UnifiedTeamCoordinator("pipeline", [WAYS[way](deploy, {})])


def die_in_the_call(way, folder):
    team = team_that_logs(way, folder / "log", dies=True)
    invoked(team.graph(SqliteCheckpointer(folder / "project.db")), TASK)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("way", ["blocking_node", "chain", "agent_in_a_tool", "deep_agent"])
def test_a_real_kill_leaves_the_inner_call_unknown(way, tmp_path):
    child = multiprocessing.get_context("fork").Process(
        target=die_in_the_call, args=(way, tmp_path)
    )
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    with SqliteCheckpointer(tmp_path / "project.db") as saver:
        graph = team_that_logs(way, tmp_path / "log", dies=False).graph(saver)
        state = invoked(graph, None)
        done = invoked(graph, answer(state, respond(only_request(state, "outcome_unknown"), "Up.")))
    assert (done["result"], (tmp_path / "log").read_text()) == ("Up.", "eu")
