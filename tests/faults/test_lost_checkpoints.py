"""Under `durability="exit"` a graph stores several things as it leaves, and may die among them."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from victor import Member, UnifiedTeamCoordinator
from victor.testing import ScriptedModel


class Dying(InMemorySaver):
    """Stores only the empty checkpoint to which LangGraph attaches a thread's first messages."""

    def put(self, config, checkpoint, metadata, versions):
        if checkpoint["channel_versions"]:
            raise OSError("The process has died.")
        return super().put(config, checkpoint, metadata, versions)


def test_an_empty_checkpoint_does_not_make_the_same_input_a_new_one(monkeypatch):
    model, saver = ScriptedModel("Paid.", "Paid again."), Dying()
    app = UnifiedTeamCoordinator("pipeline", [Member("clerk", model=model)]).graph(saver)
    said, config = {"messages": [("user", "Pay.")]}, {"configurable": {"thread_id": "t"}}
    with pytest.raises(OSError, match="died"):
        app.invoke(said, config, durability="exit")
    assert app.get_state(config).created_at

    monkeypatch.delattr(Dying, "put")
    output = app.invoke(said, config, durability="exit")
    assert (output["result"], len(model.calls)) == ("Paid.", 1)
