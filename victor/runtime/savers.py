"""An async face for a checkpointer that may have only blocking methods."""

import functools
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from victor.runtime.bridge import in_thread

_TWINNED = ("get_tuple", "put", "put_writes", "delete_thread", "get_delta_channel_history")


def threaded(saver: BaseCheckpointSaver[Any]) -> BaseCheckpointSaver[Any]:
    """`saver`, with async methods that run its blocking ones in a thread."""
    return _Threaded(saver)


class _Threaded(BaseCheckpointSaver[Any]):
    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        super().__init__(serde=saver.serde)
        self._saver = saver
        for name in _TWINNED:
            method = cast(Callable[..., Any], getattr(saver, name))
            setattr(self, name, method)
            setattr(self, f"a{name}", functools.wraps(method)(functools.partial(in_thread, method)))

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._saver.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Any) -> BaseCheckpointSaver[Any]:
        return _Threaded(self._saver.with_allowlist(extra_allowlist))

    async def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[CheckpointTuple]:
        for saved in await in_thread(lambda: [*self._saver.list(*args, **kwargs)]):
            yield saved
