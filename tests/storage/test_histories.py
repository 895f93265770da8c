"""The cached history of a `DeltaChannel` is what the stock saver reads from the same file."""

import random

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from victor import SqliteCheckpointer, TeamState

CONFIG = {"configurable": {"thread_id": "chat"}}


class Counting(JsonPlusSerializer):
    def loads_typed(self, data):
        self.loaded.append(len(data[1]))
        return super().loads_typed(data)


def chat(saver):
    builder = StateGraph(TeamState).add_node("reply", lambda _: {"messages": [("ai", "Well.")]})
    return builder.add_edge(START, "reply").compile(saver)


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_branches_other_writers_and_a_callers_edits_leave_the_history_true(tmp_path, durability):
    choose, places = random.Random(1), [CONFIG]
    path = tmp_path / "chat.db"
    with SqliteCheckpointer(path) as own, SqliteSaver.from_conn_string(str(path)) as stock:
        cached, plain = chat(own), chat(stock)
        for turn in range(70):
            start = choose.choice(places) if turn % 25 == 24 else CONFIG
            app = plain if turn % 7 == 6 else cached
            output = app.invoke({"messages": [str(turn)]}, start, durability=durability)
            output["messages"][0].additional_kwargs["edited"] = True
            places.append(plain.get_state(CONFIG).config)
            for place in (choose.choice(places), CONFIG) if turn % 10 == 9 else [CONFIG]:
                assert cached.get_state(place).values == plain.get_state(place).values
        own.delete_thread("chat")
        assert len(cached.invoke({"messages": ["anew"]}, CONFIG)["messages"]) == 2


def test_a_turn_reads_only_the_latest_rows(tmp_path):
    serde = Counting()
    serde.loaded = loaded = []
    with SqliteCheckpointer(tmp_path / "chat.db", serde=serde) as saver:
        app, sizes = chat(saver), []
        for turn in range(48):
            loaded.clear()
            app.invoke({"messages": [str(turn)]}, CONFIG)
            sizes.append(sum(loaded))
    assert 0 < max(sizes[32:]) < 1.2 * max(sizes[:16])
