"""HANDOFF: the desk passes a customer to billing, which keeps the conversation.

The models are scripted, so this runs without a key. For real work, write model="openai:MODEL".
"""

from langgraph.checkpoint.memory import InMemorySaver

from victor import Member, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

desk = ScriptedModel(call("hand_off", to="billing", note="Was charged twice."))
billing = ScriptedModel("Which order was it?", "The second charge for order 7 is refunded.")
members = [
    Member("desk", model=desk, description="Greets customers."),
    Member("billing", model=billing, description="Handles payments and refunds."),
]
team = UnifiedTeamCoordinator("handoff", members, checkpointer=InMemorySaver())
for text in ("You charged me twice.", "Order 7."):
    state = team.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": "1"}})
    print(state["team_output"]["floor"], state["result"])
