"""The tool with which a member asks the person a question."""

from langchain_core.tools import tool
from langgraph.types import interrupt

from victor.calls.traits import with_traits


@tool("ask_person")
async def _ask(question: str) -> str:
    """Ask the user a question, and wait for the answer.

    Use it for a choice or a fact that only they can give. Make the question complete in itself.
    """
    # This runs only where a member's policy lets every call pass its gate.
    return str(interrupt(question))


ask_person = with_traits(
    _ask,
    idempotent=True,
    read_only=True,
    policy="ask",
    describe=lambda args, _: args["question"],
    decisions=("respond", "reject"),
)
"""The call's request is the question, and a person's response is its result."""
