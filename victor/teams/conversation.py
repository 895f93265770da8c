"""What a run's members are told of the conversation that it belongs to."""

from collections.abc import Sequence

from langchain_core.messages import BaseMessage, HumanMessage

from victor.journal.content import attachments_of
from victor.journal.journal import Journal


async def open_conversation(
    journal: Journal, place: str, messages: Sequence[BaseMessage]
) -> Sequence[BaseMessage]:
    """The history of the run in `journal`, whose task is the last human one of `messages`.

    `place` names the team's node, the same way in every turn of a thread. This is called at each
    entry into the run, before any member starts.
    """
    for index in reversed(range(len(messages))):
        if (message := messages[index]).type == "human":
            if index < len(messages) - 1:
                # Earlier nodes have worked on the request, which is put again after their work.
                return messages
            media = attachments_of(message.content)
            return [*messages[:index], *([HumanMessage(media)] if media else [])]
    return []
