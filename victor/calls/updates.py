"""The updates that a model member's tools return in a `Command`, for the graph around the team."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Command

from victor.calls.caller import Caller
from victor.calls.results import UNSTORED, ToolOutput, pack, redacted, unpack
from victor.journal.journal import Journal
from victor.journal.records import CallEnded


def with_updates(output: ToolOutput, returned: Any, caller: Caller) -> ToolOutput:
    """`output`, with the updates in `returned`. Its messages are for the model alone."""
    updates = [
        [key, value]
        for part in (returned if isinstance(returned, list) else [returned])
        if isinstance(part, Command) and isinstance(part.update, Mapping)
        for key, value in part.update.items()
        if key != "messages"
    ]
    if not updates:
        return output
    packed = pack(caller.serde, redacted(updates, caller.secrets), caller.secrets)
    if packed == UNSTORED:
        said = "[The call ran. Its update of the state cannot be stored, and was not kept.]"
        return replace(output, result=said)
    return replace(output, updates=packed)


def state_update(
    journal: Journal, serde: SerializerProtocol, channels: Mapping[str, Any]
) -> dict[str, Any]:
    """All of a run's updates as one. Those of a key with a reducer are combined by it."""
    update: dict[str, Any] = {}
    records = (record for commit in journal.commits for record in commit.records)
    # Of a call that middleware tried again or changed, only the last outcome counts.
    endings = {
        (r.key, str(r.step).partition("#")[0]): r for r in records if isinstance(r, CallEnded)
    }
    for record in endings.values():
        if record.updates:
            for key, value in unpack(serde, record.updates):
                reducer = getattr(channels.get(key), "operator", None)
                update[key] = reducer(update[key], value) if reducer and key in update else value
    return update
