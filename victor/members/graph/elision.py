"""Keeps the messages that a graph member remembers out of its new checkpoints.

They are stored already, in the outer state and in the member's earlier checkpoints. LangGraph would
store them again with each input, and with each list that a subgraph or a hand-off returns.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Command, Overwrite, Send

MARK = "victor-remembered"
"""The id of the message that stands for all those before an assignment's prompt."""


class Elision:
    """`remembered` are the messages that come before the prompt, whose id is `prompt`."""

    def __init__(self, remembered: Sequence[BaseMessage], prompt: str) -> None:
        self._remembered = list(remembered)
        self._prompt = prompt

    def shorten(self, value: Any) -> Any:
        """`value` with a mark in place of the remembered messages, wherever they are unchanged."""
        return with_lists(value, self._shortened)

    def restore(self, value: Any) -> Any:
        return with_lists(value, self._restored)

    def around(self, saver: BaseCheckpointSaver[Any]) -> BaseCheckpointSaver[Any]:
        """A copy of `saver` that shortens what it writes and restores what it reads."""

        def put_writes(config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
            saver.put_writes(config, self.shorten(list(writes)), task_id, task_path)

        async def aput_writes(config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
            await saver.aput_writes(config, self.shorten(list(writes)), task_id, task_path)

        async def aput(config: Any, checkpoint: Any, *more: Any) -> Any:
            values = self.shorten(checkpoint["channel_values"])
            shortened: Any = {**checkpoint, "channel_values": values}
            return await saver.aput(config, shortened, *more)

        def restored(saved: CheckpointTuple | None) -> CheckpointTuple | None:
            if saved is None:
                return None
            checkpoint, writes = self.restore((saved.checkpoint, saved.pending_writes))
            return saved._replace(checkpoint=checkpoint, pending_writes=writes)

        async def aget_tuple(config: Any) -> CheckpointTuple | None:
            return restored(await saver.aget_tuple(config))

        def get_delta_channel_history(**where: Any) -> Any:
            return self.restore(dict(saver.get_delta_channel_history(**where)))

        async def aget_delta_channel_history(**where: Any) -> Any:
            return self.restore(dict(await saver.aget_delta_channel_history(**where)))

        twin = copy.copy(saver)
        vars(twin).update(
            put_writes=put_writes,
            get_tuple=lambda config: restored(saver.get_tuple(config)),
            get_delta_channel_history=get_delta_channel_history,
            aput=aput,
            aput_writes=aput_writes,
            aget_tuple=aget_tuple,
            aget_delta_channel_history=aget_delta_channel_history,
            with_allowlist=lambda allowed: self.around(saver.with_allowlist(allowed)),
        )
        return twin

    def within(self, serde: SerializerProtocol) -> SerializerProtocol:
        """The same for a serialiser, with which a tool's result is recorded."""
        return SimpleNamespace(
            dumps_typed=lambda value: serde.dumps_typed(self.shorten(value)),
            loads_typed=lambda data: self.restore(serde.loads_typed(data)),
        )

    def _shortened(self, messages: list[Any]) -> list[Any]:
        count = len(self._remembered)
        has_prompt = len(messages) > count and getattr(messages[count], "id", "") == self._prompt
        if has_prompt and messages[:count] == self._remembered:
            return [SystemMessage("", id=MARK), *messages[count:]]
        return messages

    def _restored(self, messages: list[Any]) -> list[Any]:
        return [*self._remembered, *messages[1:]] if messages[0].id == MARK else messages


def with_lists(value: Any, change: Callable[[list[Any]], list[Any]]) -> Any:
    """`value` with `change` applied to each list of messages in it."""
    inner = functools.partial(with_lists, change=change)
    match value:
        case [BaseMessage(), *_] if type(value) is list:
            return change(value)
        case list() | tuple() if type(value) in (list, tuple):
            return type(value)(map(inner, value))
        case tuple() if hasattr(value, "_make"):
            return value._make(map(inner, value))
        case dict() if type(value) is dict:
            return {key: inner(item) for key, item in value.items()}
        case Overwrite():
            return Overwrite(inner(value.value))
        case Command():
            return replace(value, update=inner(value.update), goto=inner(value.goto))
        case Send():
            twin = copy.copy(value)
            twin.arg = inner(value.arg)
            return twin
    return value
