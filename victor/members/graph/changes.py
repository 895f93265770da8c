"""What one assignment changed in a graph member's state, read from its checkpoints."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    RemoveMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BinaryOperatorAggregate, DeltaChannel, LastValue
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from victor.journal.pages import store_errors
from victor.journal.plain import as_text, plain
from victor.journal.records import CallStarted, Delivered, Requested, Sent
from victor.members.graph.copies import Graph
from victor.members.graph.elision import MARK
from victor.members.steps import Records, end_of_call, ending_remark
from victor.runtime.mail import worded
from victor.text import shorten

NOT_KEPT = frozenset({"messages", "task", "result", "structured_response", "__root__", "__end__"})
"""The keys of an assignment and of its answer, which must not pass for the next one's."""

_SHOWN = 2000


@dataclass(frozen=True)
class StateChanges:
    values: Mapping[str, Any]
    """The last value of each key that was written, or the last snapshot of a `DeltaChannel`."""
    writes: Mapping[str, Sequence[Any]]
    """What was written to a `DeltaChannel` after that."""
    messages: Sequence[BaseMessage]
    """The final list. It has a mark for the remembered messages, unless it has rewritten them."""


async def read_changes(
    saver: BaseCheckpointSaver[Any], config: RunnableConfig, graph: Graph, prompt: str
) -> StateChanges | None:
    """None if the namespace in `config` has no checkpoint. `prompt` is the prompt's id."""
    with store_errors():
        if (saved := await saver.aget_tuple(config)) is None:
            return None
        stored, written = saved.checkpoint["channel_values"], saved.checkpoint["channel_versions"]
        keys = [key for key in ("messages", *kept_keys(graph)) if key in written]
        deltas = [key for key in keys if key not in stored]
        histories = await saver.aget_delta_channel_history(config=saved.config, channels=deltas)
    values = {key: stored[key] for key in keys if key in stored}
    values |= {key: history["seed"] for key, history in histories.items() if "seed" in history}
    writes = {key: history["writes"] for key, history in histories.items()}
    reader: DeltaChannel[Any] = DeltaChannel(lambda known, new: _added(known, new, prompt))
    channel = reader.from_checkpoint(values.pop("messages", []))
    channel.replay_writes(writes.pop("messages", []))
    # Format 1 may hold a pointer to a `TranscriptChannel` here, in place of the list.
    messages = channel.get() if isinstance(channel.get(), list) else []
    return StateChanges(values, writes, convert_to_messages(messages))


def kept_keys(graph: Graph) -> list[str]:
    """The keys that LangGraph would keep between two invocations on one thread."""
    lasting = (LastValue, BinaryOperatorAggregate, DeltaChannel)
    return [k for k, c in graph.channels.items() if isinstance(c, lasting) and k not in NOT_KEPT]


def _added(messages: Sequence[Any], updates: Sequence[Any], prompt: str) -> list[BaseMessage]:
    """As `add_messages`, but the removal of a remembered message stays in the list."""
    by_id: dict[object, BaseMessage] = {}
    for update in (list(messages), *updates):
        new = convert_to_messages(update if isinstance(update, list) else [update])
        if any(message.id == prompt for message in new) and new[0].id != MARK:
            # A subgraph returns its whole list, in which it has changed a remembered message.
            by_id.clear()
        for message in new:
            if message.id == REMOVE_ALL_MESSAGES:
                by_id.clear()
            elif isinstance(message, RemoveMessage) and message.id in by_id:
                del by_id[message.id]
            else:
                by_id[message.id or object()] = message
    return [*by_id.values()]


def concluded(messages: Sequence[BaseMessage], run: Records, key: str) -> Iterator[BaseMessage]:
    """`messages` with a result for every call, and with word of an assignment that was cut short.

    The journal knows how calls ended that the graph had no time to store, or that a subgraph made,
    and what a person said to a node that never ended.
    """
    calls = _calls_in(run, key)
    answered = {m.tool_call_id for m in messages if isinstance(m, ToolMessage)}
    for message in messages:
        yield message
        if not isinstance(message, AIMessage):
            continue
        for call in (*message.tool_calls, *message.invalid_tool_calls):
            made = call["name"], plain(call["args"])
            step = next((step for step, known in calls.items() if known == made), "")
            calls.pop(step, None)
            if call["id"] not in answered:
                ended = end_of_call(run, key, step or "unknown")
                yield ToolMessage(
                    as_text(ended.result),
                    tool_call_id=call["id"],
                    name=call["name"],
                    status="success" if ended.status == "ok" else "error",
                )
    if remark := ending_remark(run, key):
        stored = Counter(str(message.text) for message in messages)
        yield from map(HumanMessage, (Counter(_told_in(run, key)) - stored).elements())
        others = [
            f"You also called {name}({shorten(as_text(args), _SHOWN)}): "
            + shorten(as_text(end_of_call(run, key, step).result), _SHOWN)
            for step, (name, args) in calls.items()
        ]
        yield HumanMessage("\n".join([remark, *others]))


def _told_in(run: Records, key: str) -> Iterator[str]:
    for record in run.records:
        if record.key == key and isinstance(record, Delivered):
            sent = run.get(Sent, "", record.id)
            yield from [worded(sent.text)] if sent else ()


def _calls_in(run: Records, key: str) -> dict[str, tuple[str, Any]]:
    """By step, the name and the arguments of each call, as the graph made it."""
    calls: dict[str, tuple[str, Any]] = {}
    for record in run.records:
        if record.key == key and isinstance(record, Requested) and record.call:
            calls.setdefault(record.call, (record.question.name, record.question.args))
        elif record.key == key and isinstance(record, CallStarted) and record.name:
            calls.setdefault(str(record.step), (record.name, record.args))
    return calls
