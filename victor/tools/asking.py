"""The tool with which a member asks the person a question."""

from langgraph.types import interrupt

from victor.calls.traits import with_traits
from victor.runtime.assignment import Refusal


async def _ask_person(question: str) -> str:
    """Ask the user a question, and wait for the answer, which may take long.

    Use it for a choice or a fact that only they can give. Make the question complete in itself,
    and name any options.
    """
    if not question.strip():
        raise Refusal("The question is empty.")
    return str(interrupt(question))


ask_person = with_traits(_ask_person, idempotent=True, read_only=True).model_copy(
    update={"name": "ask_person"}
)
