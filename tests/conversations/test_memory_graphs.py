"""What a graph member keeps from turn to turn. The agents are real, and their models scripted."""

import base64
import itertools
import operator
import random
from typing import Annotated, TypedDict

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.channels.transcript import TranscriptChannel
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph_swarm import create_handoff_tool, create_swarm
from pydantic import BaseModel

from tests.conversations.chats import Chat, forget_cache, said, stored_bytes
from tests.support.loopback import PROVIDERS, HttpError, Loopback
from victor import Member, SqliteCheckpointer, TeamError, TeamState, answer, approve, requests
from victor.testing import ScriptedModel, call


def look_up(order: int) -> str:
    """Find an order."""
    return f"Order {order} is in Oslo."


def refund(order: int) -> str:
    """Pay an order back."""
    return f"Refunded {order}."


def echo(messages):
    return messages[-1].text


def swarm_of(front, billing):
    handoff = create_handoff_tool(agent_name="billing")
    agents = [
        create_agent(front, [handoff], name="front"),
        create_agent(billing, [refund], name="billing"),
    ]
    return create_swarm(agents, default_active_agent="front").compile()


def test_a_deep_agent_keeps_its_files_until_their_turn_is_removed():
    def write(name):
        return call("write_file", file_path=f"/{name}", content=f"Text of {name}")

    read = [call("read_file", file_path=f"/{name}") for name in "ab"]
    both = lambda messages: messages[-2].text + messages[-1].text  # noqa: E731
    model = ScriptedModel(write("a"), "Wrote a.", write("b"), "Wrote b.", read, both, read, both)
    chat = Chat(Member("deep", agent=create_deep_agent(model)))
    chat.say("Write a.")
    chat.say("Write b.")
    forget_cache()
    messages = chat.say("Read them.")["messages"]
    assert "Text of a" in messages[-1].text
    assert "Text of b" in messages[-1].text
    texts = [[m.text for m in request.messages] for request in model.calls]
    assert all(later[: len(early)] == early for early, later in itertools.pairwise(texts))

    chat.app.update_state(chat.config, {"messages": [RemoveMessage(m.id) for m in messages[2:]]})
    last = chat.say("Read them.")["messages"][-1].text
    assert ("Text of a" in last, "Text of b" in last) == (True, False)


def test_a_swarm_keeps_its_active_agent_and_stores_no_attachment(tmp_path):
    data = base64.b64encode(random.Random(3).randbytes(150_000)).decode()
    image = {"type": "image", "base64": data, "mime_type": "image/png"}
    front = ScriptedModel(call("transfer_to_billing"))
    billing = ScriptedModel("Billing here.", call("refund", order=1), "Paid.", "Bye.")
    with SqliteCheckpointer(tmp_path / "chat.db") as saver:
        member = Member("desk", agent=swarm_of(front, billing), policy={"refund": "ask"})
        chat = Chat(member, saver=saver, state=TeamState)
        chat.say(HumanMessage([{"type": "text", "text": "My bill."}, image]))
        paused = chat.say("Refund it.")
        forget_cache()
        chat.app.invoke(answer(paused, approve(*requests(paused))), chat.config)
        assert chat.say("Thanks.")["result"] == "Bye."
    heard = billing.calls[-1].messages
    assert heard[0].content == [image]
    assert [m.type for m in heard].count("tool") == 2
    assert stored_bytes(tmp_path / "chat.db", "member-%") < 150_000
    assert stored_bytes(tmp_path / "chat.db", "victor.%") < 20_000


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_unfinished_turn_is_told_in_a_form_that_providers_take(provider):
    calls = [call("look_up", order=1), call("refund", order=1)]
    with Loopback(calls, call("look_up", order=2), HttpError(400), "Neither.") as server:
        agent = create_agent(server.model(provider), [look_up, refund], system_prompt="Be brief.")
        chat = Chat(Member("clerk", agent=agent, policy={"refund": "ask"}))
        assert requests(chat.say("Refund order 1."))
        with pytest.raises(TeamError):
            chat.say("No, find order 2.")
        chat.say(SystemMessage("Answer in English."), "What was refunded?")
    server.assert_done()
    last = server.requests[-1]
    for text in (look_up(1), "approval and did not run", look_up(2)):
        assert str(last.messages).count(text) == 1
    assert "in English" in str(last.body.get("system") or last.messages[1])


def test_what_a_subgraph_did_before_an_outage_is_remembered():
    front = ScriptedModel(call("transfer_to_billing"))
    billing = ScriptedModel(call("refund", order=7), ValueError("Down."), "It did.")
    chat = Chat(Member("desk", agent=swarm_of(front, billing)))
    with pytest.raises(TeamError):
        chat.say("Refund order 7.")
    chat.say("Did that work?")
    assert "Refunded 7." in said(billing.calls[-1])


def test_a_summary_lasts_only_while_what_it_sums_up_does():
    model, summaries = (
        ScriptedModel.always("Noted."),
        ScriptedModel.always(lambda m: f"Sum {echo(m)}"),
    )
    middleware = SummarizationMiddleware(summaries, trigger=("messages", 5), keep=("messages", 1))
    chat = Chat(Member("clerk", agent=create_agent(model, middleware=[middleware])))
    for text in ("My secret is plum.", "Two", "Three", "Four"):
        messages = chat.say(text)["messages"]
    assert (len(summaries.calls), len(model.calls[-1].messages)) == (1, 4)
    assert "plum" in said(model.calls[-1])
    chat.app.update_state(chat.config, {"messages": [RemoveMessage(m.id) for m in messages[:2]]})
    chat.say("Five")
    assert "plum" not in said(model.calls[-1])
    assert "Three" in said(model.calls[-1])


class Basket(BaseModel):
    size: int = 0


class Till(TypedDict, total=False):
    task: str
    customer: str
    tags: Annotated[list, operator.add]
    seen: Annotated[list, operator.add]
    basket: Basket
    result: str


def test_a_graph_gets_the_shared_keys_and_keeps_its_own_but_no_old_answer():
    class Shop(MessagesState):
        customer: str
        tags: list
        private: str

    states = []

    def serve(state):
        states.append(state)
        basket = Basket(size=state.get("basket", Basket()).size + 1)
        return {"seen": [state["task"]], "basket": basket, "tags": ["own"], "result": "Served."}

    till = StateGraph(Till).add_node(serve).add_edge(START, "serve").compile()
    chat = Chat(Member("till", agent=till), state=Shop)
    chat.say("One", customer="c1", tags=["new"], private="x")
    forget_cache()
    chat.say("Two", customer="c2")
    own = {"seen": ["One"], "basket": Basket(size=1)}
    assert states[1] == {"task": "Two", "customer": "c2", "tags": ["new"], **own}


def test_a_supervisors_graph_keeps_its_calls_between_assignments():
    def delegate(task):
        return call("delegate", assignments=[{"member_id": "clerk", "task": task}])

    boss = ScriptedModel(
        delegate("Find it."), delegate("Again."), "Found.", delegate("More."), "Ok"
    )
    model = ScriptedModel(call("look_up", order=1), "Oslo.", "Still Oslo.", "Oslo yet.")
    members = Member("boss", model=boss), Member("clerk", agent=create_agent(model, [look_up]))
    chat = Chat(*members, formation="hierarchical")
    chat.say("Where?")
    chat.say("Sure?")
    assert [said(request).count(look_up(1)) for request in model.calls] == [0, 1, 1, 1]
    assert said(model.calls[-1]).startswith(said(model.calls[-2]))


@pytest.mark.parametrize(
    "kind",
    [list, Annotated[list, operator.add], Annotated[list, TranscriptChannel]],
    ids=["plain", "added", "transcript"],
)
def test_any_kind_of_messages_key_keeps_the_conversation(kind):
    def count(state):
        return {"messages": [AIMessage(str(len(state["messages"])))]}

    class State(TypedDict):
        messages: kind

    graph = StateGraph(State).add_node("count", count).add_edge(START, "count").compile()
    chat = Chat(Member("counter", agent=graph))
    assert [chat.say(text)["messages"][-1].text for text in "abc"] == ["1", "3", "5"]


def test_an_entrypoint_is_given_what_it_saved_in_the_last_turn():
    @entrypoint()
    def basket(item, *, previous=None):
        items = [*(previous or []), item.split()[-1]]
        return entrypoint.final(value=" and ".join(items), save=items)

    chat = Chat(Member("basket", agent=basket))
    chat.say("tea")
    chat.say("milk")
    forget_cache()
    assert chat.say("jam")["messages"][-1].text == "tea and milk and jam"
