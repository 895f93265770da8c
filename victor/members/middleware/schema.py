"""The keys that middleware adds to an agent's state, and how an update changes each."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin, get_type_hints

from langchain.agents.middleware.types import OmitFromSchema
from langgraph.channels import BaseChannel, BinaryOperatorAggregate, EphemeralValue, UntrackedValue
from langgraph.errors import EmptyChannelError
from langgraph.types import Overwrite

_BUILT_IN = {"messages", "jump_to", "structured_response"}


class Schema:
    def __init__(self, schemas: Sequence[type]) -> None:
        hints = {
            key: hint
            for schema in schemas
            for key, hint in get_type_hints(schema, include_extras=True).items()
            if key not in _BUILT_IN
        }
        self.keys = hints.keys()
        self.inputs: set[str] = set()
        """The keys that the graph around the team may fill."""
        self.untracked: set[str] = set()
        """The keys that last for one assignment, and may hold what cannot be stored."""
        self._channels: dict[str, BaseChannel[Any, Any, Any]] = {}
        for key, hint in hints.items():
            *marks, kind = _unwrapped(hint)
            if not any(isinstance(mark, OmitFromSchema) and mark.input for mark in marks):
                self.inputs.add(key)
            for mark in marks:
                if mark is UntrackedValue or mark is EphemeralValue:
                    self.untracked.add(key)
                elif isinstance(mark, BaseChannel):
                    self._channels[key] = mark
                elif callable(mark) and not isinstance(mark, type):
                    self._channels[key] = BinaryOperatorAggregate(kind, mark)

    def initial(self) -> dict[str, Any]:
        """A key with a reducer begins as the empty value of its type, as in a graph."""
        values = {}
        for key, channel in self._channels.items():
            with suppress(EmptyChannelError):
                values[key] = channel.get()
        return dict(copied(values))

    def update(self, values: dict[str, Any], key: str, value: Any) -> None:
        """A key that no middleware declares is ignored, as in a graph."""
        if isinstance(value, Overwrite):
            value = copied(value.value)
        elif key in self._channels and key in values:
            channel = self._channels[key].from_checkpoint(values[key])
            channel.update([value])
            value = channel.get()
        if key in self.keys:
            values[key] = value


def copied(value: Any) -> Any:
    """With containers of its own, so that a hook that changes one in place leaves `value` be."""
    if type(value) is dict:
        return {key: copied(item) for key, item in value.items()}
    if type(value) is list:
        return [copied(item) for item in value]
    return set(value) if type(value) is set else value


def _unwrapped(hint: Any) -> Iterator[Any]:
    """The marks on a type, and then the type."""
    while get_origin(hint) in (Annotated, Required, NotRequired):
        hint, *marks = get_args(hint)
        yield from marks
    yield hint
