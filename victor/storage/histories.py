"""Spares a long thread the reading and validation of its whole history at every invocation.

LangGraph rebuilds a `DeltaChannel` from the writes of a checkpoint's ancestors. Those are settled
once the checkpoint exists, so what was read for it also holds for all its descendants.
"""

import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, DeltaChannelHistory, get_checkpoint_id
from langgraph.checkpoint.serde.base import SerializerProtocol

_MOST_BYTES = 64 * 2**20
_WRITES_WORTH_CACHING = 16
_CACHED = object()
"""Stands in for a stored value, so that the saver's walk ends at the cached checkpoint."""


@dataclass(frozen=True)
class _Entry:
    checkpoint_id: str
    serde: SerializerProtocol
    """Another serializer may allow other types, and so read the same rows differently."""
    pickled: bytes
    """Each reader needs objects of its own, and unpickling is the fastest way to copy them."""


class HistoryCache:
    """The latest history of the channels that were read most recently. For one thread's use."""

    def __init__(self) -> None:
        self._entries: LRUCache[tuple[str, str, str], _Entry] = LRUCache(
            _MOST_BYTES, lambda entry: len(entry.pickled)
        )

    def read(
        self,
        open_saver: Callable[[SerializerProtocol], BaseCheckpointSaver[Any]],
        serde: SerializerProtocol,
        config: RunnableConfig,
        channels: Sequence[str],
    ) -> Mapping[str, DeltaChannelHistory]:
        """What `open_saver(serde).get_delta_channel_history` returns."""
        place, target = config["configurable"], get_checkpoint_id(config)
        keys = {c: (str(place["thread_id"]), place.get("checkpoint_ns", ""), c) for c in channels}
        entries = {
            channel: entry
            for channel, key in keys.items()
            if (entry := self._entries.get(key)) and entry.serde is serde
        }
        histories = {
            channel: DeltaChannelHistory(seed=_CACHED, writes=[])
            for channel, entry in entries.items()
            if entry.checkpoint_id == target
        }
        histories |= open_saver(_Marking(serde, entries)).get_delta_channel_history(
            config=config, channels=[channel for channel in channels if channel not in histories]
        )
        for channel, history in histories.items():
            is_due = len(history["writes"]) >= _WRITES_WORTH_CACHING
            if history.get("seed") is _CACHED:
                earlier = pickle.loads(entries[channel].pickled)
                earlier["writes"] += history["writes"]
                histories[channel] = earlier
            elif "seed" in history:
                is_due = True
            if is_due and target:
                # A history that cannot be pickled, or is larger than the cache, is read each time.
                with suppress(pickle.PicklingError, AttributeError, TypeError, ValueError):
                    pickled = pickle.dumps(histories[channel], pickle.HIGHEST_PROTOCOL)
                    self._entries[keys[channel]] = _Entry(target, serde, pickled)
        return histories


@dataclass(frozen=True)
class _Marking:
    """A serializer that reads a cached checkpoint as if it held its channel's value."""

    serde: SerializerProtocol
    entries: Mapping[str, _Entry]

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self.serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        value = self.serde.loads_typed(data)
        if isinstance(value, dict) and "channel_values" in value:
            for channel, entry in self.entries.items():
                if value.get("id") == entry.checkpoint_id:
                    value["channel_values"].setdefault(channel, _CACHED)
        return value
