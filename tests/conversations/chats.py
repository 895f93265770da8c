"""A chat with a team, as a user's program would hold it."""

import sqlite3
from contextlib import closing

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from victor import UnifiedTeamCoordinator
from victor.memory import conversation, past


class Chat:
    def __init__(self, *members, formation="pipeline", state=MessagesState, saver=None, **options):
        team = UnifiedTeamCoordinator(formation, members, **options)
        builder = StateGraph(state).add_node("team", team).add_edge(START, "team")
        self.app = builder.compile(checkpointer=saver or InMemorySaver())
        self.config = {"configurable": {"thread_id": "chat"}}

    def say(self, *messages, **state):
        messages = [HumanMessage(m) if isinstance(m, str) else m for m in messages]
        return self.app.invoke({"messages": messages, **state}, self.config)


def said(request):
    return "\n".join(message.text for message in request.messages)


def forget_cache():
    """As a new process would have."""
    past._cache.clear()
    conversation._recent.clear()


def stored_bytes(path, namespaces):
    query = """SELECT
        (SELECT total(length(value)) FROM writes WHERE checkpoint_ns LIKE ?1)
        + (SELECT total(length(checkpoint)) FROM checkpoints WHERE checkpoint_ns LIKE ?1)"""
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(query, (namespaces,)).fetchone()[0]
