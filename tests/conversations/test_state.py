"""`TeamState` keeps a chat as `MessagesState` does, in linear space. The models are scripted."""

import copy
import json
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Overwrite

from victor import Member, SqliteCheckpointer, TeamState, UnifiedTeamCoordinator
from victor.testing import ScriptedModel

CONFIG = {"configurable": {"thread_id": "chat"}}


def echo_team():
    model = ScriptedModel.always(lambda messages: f"re {messages[-1].text}")
    return UnifiedTeamCoordinator("pipeline", [Member("echo", model=model)])


def one_node(node, saver=None, state=TeamState, **schemas):
    builder = StateGraph(state, **schemas).add_node("node", node).add_edge(START, "node")
    return builder.compile(checkpointer=saver)


def echo(state):
    return {"messages": [("ai", f"re {state['messages'][-1].text}")]}


def say(app, *texts, config=CONFIG):
    for text in texts:
        output = app.invoke({"messages": [("user", text)]}, config)
    return output["messages"]


def texts(messages):
    return [message.text for message in messages]


def echoed(*said):
    return [line for text in said for line in (text, f"re {text}")]


def stored(app, config=CONFIG):
    return app.get_state(config).values["messages"]


@pytest.fixture(params=["sqlite", "postgres"])
def saver(request, tmp_path):
    with ExitStack() as stack:
        if request.param == "sqlite":
            yield stack.enter_context(SqliteCheckpointer(tmp_path / "chat.db"))
        else:
            url = request.getfixturevalue("fresh_postgres_url")
            opened = stack.enter_context(PostgresSaver.from_conn_string(url))
            opened.setup()
            yield opened


ids, words = st.sampled_from("abc"), st.sampled_from(["x", "y", "z"])
a_message = st.one_of(
    words,
    st.tuples(st.just("user"), words),
    st.fixed_dictionaries({"role": st.just("assistant"), "content": words}, optional={"id": ids}),
    st.builds(lambda text, id: HumanMessage(text, id=id), words, ids | st.none()),
    st.builds(lambda text, id: AIMessageChunk(text, id=id), words, ids | st.none()),
    (ids | st.just(REMOVE_ALL_MESSAGES)).map(RemoveMessage),
)
a_write = st.one_of(
    a_message,
    st.lists(a_message, max_size=4),
    st.builds(lambda text: Overwrite([AIMessage(text, id="a")]), words),
)
a_way = st.sampled_from(["input", "node", "update_state"])


def life_of(state, writes, durability):
    """The messages after each write, with the ids that were not given left out."""
    due = []
    app = one_node(lambda _: {"messages": due.pop() if due else []}, InMemorySaver(), state)
    app.invoke({"messages": [HumanMessage("first", id="b")]}, CONFIG)
    for way, write in writes:
        try:
            if way == "update_state":
                app.update_state(CONFIG, {"messages": write}, as_node="node")
                live = stored(app)
            else:
                due[:] = [write] * (way == "node")
                given = {"messages": write if way == "input" else []}
                live = app.invoke(given, CONFIG, durability=durability)["messages"]
        except ValueError as error:
            yield str(error)
            # The thread goes on after a refused write.
            live = app.invoke({"messages": []}, CONFIG, durability=durability)["messages"]
        assert stored(app) == live
        yield [(type(m), m.text, m.id if len(m.id) == 1 else None) for m in live]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(a_way, a_write), max_size=6), st.sampled_from(["sync", "exit"]))
def test_any_writes_leave_what_add_messages_leaves(writes, durability):
    ours, theirs = (
        list(life_of(state, copy.deepcopy(writes), durability))
        for state in (TeamState, MessagesState)
    )
    assert ours == theirs


def test_bytes_are_linear_in_the_turns(tmp_path):
    def size(turns):
        with SqliteCheckpointer(path := tmp_path / f"{turns}.db") as saver:
            say(one_node(echo_team(), saver), *(f"{n} {'word ' * 90}" for n in range(turns)))
        return path.stat().st_size

    short, long = size(20), size(80)
    assert long < 4.4 * short
    assert (long - short) / 60 < 10_000_000 / 500


def test_snapshots_grow_rarer_as_the_chat_grows():
    app = one_node(echo, saver := InMemorySaver())
    app.invoke({"messages": ["old"] * 299}, CONFIG)
    say(app, *map(str, range(110)))
    checkpoints = [saved.checkpoint for saved in saver.list(CONFIG)]
    whole = [each for each in checkpoints if "messages" in each["channel_values"]]
    assert len({each["channel_versions"]["messages"] for each in whole}) == 1
    assert texts(stored(app))[300:] == echoed(*map(str, range(110)))


def test_a_thread_that_was_stored_with_add_messages_goes_on(saver):
    before = say(one_node(echo, saver, MessagesState), "one", "two")
    app = one_node(echo_team(), saver)
    assert stored(app) == before
    after = say(app, "three", "four")
    assert (after[:4], texts(after[4:])) == (before, echoed("three", "four"))
    assert stored(app) == stored(one_node(echo, saver, MessagesState)) == after


def test_going_back_and_editing_keep_each_branch_whole(saver):
    app = one_node(echo_team(), saver)
    say(app, "one")
    earlier = app.get_state(CONFIG).config
    latest = say(app, "two", "three")
    tip = app.get_state(CONFIG).config

    branch = say(app, "other", config=earlier)
    assert texts(branch) == echoed("one", "other")
    edits = [RemoveMessage(branch[0].id), AIMessage("edited", id=branch[1].id), ("ai", "added")]
    app.update_state(CONFIG, {"messages": edits})
    assert texts(say(app, "last")) == ["edited", *echoed("other"), "added", *echoed("last")]
    assert (stored(app, tip), stored(app, earlier)) == (latest, latest[:2])


@pytest.mark.parametrize("turns", [3, 50, 53])
def test_a_pruned_thread_and_its_copy_keep_every_message(tmp_path, turns):
    with SqliteCheckpointer(tmp_path / "chat.db") as saver:
        app = one_node(echo, saver)
        whole = say(app, *map(str, range(turns)))
        saver.prune(["chat"])
        saver.copy_thread("chat", "copy")
        for thread in ("chat", "copy"):
            after = say(app, thread, config={"configurable": {"thread_id": thread}})
            assert (after[:-2], texts(after[-2:])) == (whole, echoed(thread))


@pytest.mark.parametrize("keys", [{}, {"messages": "chat", "items": None}])
def test_the_state_has_a_json_schema(keys):
    app = UnifiedTeamCoordinator("pipeline", [echo], keys=keys).graph()
    for schema in (app.get_input_jsonschema(), app.get_output_jsonschema()):
        assert schema["properties"]["task"]["type"] == "string"
        assert "HumanMessage" in json.dumps(schema["properties"][keys.get("messages", "messages")])


class TeamFirst(TeamState, MessagesState):
    pass


class TeamLast(MessagesState, TeamState):
    pass


def reads_team_state(state: TeamState):
    return echo(state)


def reads_messages_state(state: MessagesState):
    return echo(state)


MIXES = {
    "inherits team first": lambda s: one_node(echo_team(), s, TeamFirst),
    "inherits team last": lambda s: one_node(echo_team(), s, TeamLast),
    "plain input and output": lambda s: one_node(
        echo_team(), s, input_schema=MessagesState, output_schema=MessagesState
    ),
    "team input and output": lambda s: one_node(
        echo_team(), s, MessagesState, input_schema=TeamState, output_schema=TeamState
    ),
    "plain node": lambda s: one_node(reads_messages_state, s),
    "team node": lambda s: one_node(reads_team_state, s, MessagesState),
    "plain subgraph": lambda s: one_node(one_node(echo_team(), state=MessagesState), s),
    "team subgraph": lambda s: one_node(echo_team().graph(), s, MessagesState),
}


@pytest.mark.parametrize("mix", MIXES)
def test_the_state_mixes_with_messages_state(mix):
    app = MIXES[mix](InMemorySaver())
    messages = say(app, "one", "two")
    assert texts(messages) == echoed("one", "two")
    assert stored(app) == messages
    assert "messages" in app.get_input_jsonschema()["properties"]
