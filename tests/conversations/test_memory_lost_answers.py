"""A team has finished, but its step of the graph has not, so the state never got its answer."""

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.graph import START, StateGraph

from tests.conversations.continuing import CONFIG, Clerk, State, chain, say
from victor import Member, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call


def refund() -> str:
    """Refund the order."""
    return "Refund R-1."


@pytest.fixture
def team():
    """Its second answer says whether it remembers the refund."""
    model = ScriptedModel(
        call("refund"), "Done.", lambda messages: str(any("R-1" in m.text for m in messages))
    )
    return UnifiedTeamCoordinator("pipeline", [Member("clerk", model=model, tools=[refund])])


@pytest.mark.parametrize("durability", ["async", "exit"])
def test_work_in_a_subgraph_that_failed_later_is_remembered(saver, team, durability):
    def audit(state):
        if state["result"] == "Done.":
            raise ConnectionError

    app = chain(chain(team, audit), saver=saver)
    with pytest.raises(ConnectionError):
        app.invoke(say("Refund it."), CONFIG, durability=durability)
    assert app.invoke(say("Did that work?"), CONFIG, durability=durability)["result"] == "True"


def test_work_beside_a_team_that_waited_is_remembered(saver, team):
    other = Clerk().team(policy="ask", keys={"result": None, "team_output": None})
    builder = StateGraph(State).add_node("team", team).add_node("other", other)
    app = builder.add_edge(START, "team").add_edge(START, "other").compile(checkpointer=saver)
    app.invoke(say("Refund it."), CONFIG)
    assert app.invoke(say("Did that work?"), CONFIG)["result"] == "True"


def test_work_before_a_handled_failure_is_remembered(saver, team):
    shipping = Clerk()
    both = chain(team, shipping.team(keys={"result": None}))
    app = chain(both, saver=saver, error_handler=lambda _: {"note": "Sorry."})
    shipping.down = True
    app.invoke(say("Refund it."), CONFIG)
    shipping.down = False
    assert app.invoke(say("Did that work?"), CONFIG)["result"] == "True"


def test_an_answer_that_arrived_and_was_removed_is_forgotten(saver, team):
    app = chain(team, saver=saver)
    answer = app.invoke(say("Refund it."), CONFIG)["messages"][-1]
    input = {"messages": [RemoveMessage(answer.id), HumanMessage("Did that work?")]}
    assert app.invoke(input, CONFIG)["result"] == "False"


def test_an_answer_that_was_rewound_is_forgotten(saver, team):
    app = chain(team, saver=saver)
    app.invoke(say("Refund it."), CONFIG)
    before = next(state for state in app.get_state_history(CONFIG) if state.next == ("node0",))
    assert app.invoke(say("Did that work?"), before.config)["result"] == "False"
