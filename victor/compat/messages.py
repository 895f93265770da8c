"""A LangGraph channel that keeps a conversation in linear space."""

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

from langgraph.channels import BinaryOperatorAggregate, DeltaChannel
from langgraph.graph import add_messages

from victor.compat.check import private

T = TypeVar("T")

_FEWEST_WRITES_PER_SNAPSHOT = 100


@BinaryOperatorAggregate.register
class MessagesChannel(DeltaChannel[Any]):
    """A channel that behaves as `add_messages` does, but stores only each step's writes.

    LangGraph refuses a graph whose schemas give one key unequal channels, so this one passes for
    the channel of `add_messages`, on either side of the comparison.
    """

    operator = staticmethod(add_messages)

    def __init__(self, *_: Any, snapshot_frequency: int = _FEWEST_WRITES_PER_SNAPSHOT) -> None:
        # Only for this reducer does LangGraph give every form of message its id before storing
        # it. Without that, a message written as a tuple would have a new id at each reading.
        reducer = private("langgraph", "langgraph.graph.message:_messages_delta_reducer")
        super().__init__(reducer, list, snapshot_frequency=snapshot_frequency)

    def __eq__(self, other: object) -> bool:
        return getattr(other, "operator", None) is add_messages

    def from_checkpoint(self, checkpoint: Any) -> Self:
        channel = super().from_checkpoint(checkpoint)
        # A snapshot stores the whole list. Their sum is linear if each is four times the last.
        channel.snapshot_frequency = max(_FEWEST_WRITES_PER_SNAPSHOT, 3 * len(channel.value))
        return channel

    def update(self, values: Sequence[Any]) -> bool:
        return self._apply(DeltaChannel.update, values)

    def replay_writes(self, writes: Sequence[Any]) -> None:
        self._apply(DeltaChannel.replay_writes, writes)

    def _apply(self, method: Callable[[Any, Sequence[Any]], T], writes: Sequence[Any]) -> T:
        """Reduce with `_add_all`, as the declared reducer keeps chunks and hides bad removals."""
        exact: DeltaChannel[Any] = DeltaChannel(_add_all).from_checkpoint(self.value)
        returned = method(exact, writes)
        self.value = exact.value
        return returned


def _add_all(messages: Any, writes: Sequence[Any]) -> Any:
    """`add_messages` for each write in turn, with one pass for all writes that remove nothing."""
    batch: list[Any] = []
    for write in writes:
        written = write if isinstance(write, list) else [write]
        # What is not yet a message may turn out to be a removal.
        if any(getattr(message, "type", "remove") == "remove" for message in written):
            messages, batch = add_messages(add_messages(messages, batch), written), []
        else:
            batch += written
    return add_messages(messages, batch)
