import random
from functools import reduce

from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.graph import add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from victor.members.graph.copies import _add_all


def test_stored_updates_fold_to_what_add_messages_makes_of_them_one_by_one():
    rng = random.Random(1)
    for _ in range(100):
        updates, messages = [], []
        for step in range(25):
            update = [HumanMessage(str(step), id=str(rng.randrange(30))) for _ in range(step % 3)]
            if messages and rng.random() < 0.1:
                id = rng.choice([REMOVE_ALL_MESSAGES, messages[0].id, messages[-1].id])
                update = rng.choice([RemoveMessage(id), [RemoveMessage(id)]])
            elif rng.random() < 0.1:
                update = {"role": "user", "content": "plain", "id": str(rng.randrange(30))}
            updates.append(update)
            messages = add_messages(messages, update)
        assert _add_all([], updates) == reduce(add_messages, updates, [])
