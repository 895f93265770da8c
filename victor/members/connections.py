"""Keeps a model's connections on the event loop, and in the process, that opened them.

A provider's client keeps connections alive between calls. On another loop they fail, and in a
forked child they carry the child's replies to the parent.
"""

import asyncio
import inspect
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import Any

from victor.errors import ConfigurationError

_closers: dict[int, AsyncGenerator[None, None]] = {}
"""Held apart from the team, so that a client is not collected before its loop can close it."""

_called: defaultdict[int, weakref.WeakValueDictionary[int, object]] = defaultdict(
    weakref.WeakValueDictionary
)
"""By process id, the users' own clients that were called there. A forked child inherits them."""


class ModelPerLoop:
    """A model that Victor builds, once for each event loop. `unused` serves the first one."""

    def __init__(self, unused: Any, build: Callable[[], Any], *, closes: bool) -> None:
        self._unused = unused
        self._build = build
        self._closes = closes
        self._models: dict[tuple[int, asyncio.AbstractEventLoop], Any] = {}
        self._releases: dict[object, Callable[[], object]] = {}
        self._lock = threading.Lock()

    def get(self) -> Any:
        place = os.getpid(), asyncio.get_running_loop()
        if place not in self._models:
            with self._lock:
                for ended in [other for other in self._models if other[1].is_closed()]:
                    del self._models[ended]
                    self._releases.pop(ended)()
                model, self._unused = self._unused or self._build(), None
                self._models[place] = model
                self._releases[place] = weakref.finalize(self, _closers.pop, id(model), None)
            if self._closes:
                _close_with_loop(model)
        return self._models[place]


class SharedModel:
    """A model that the user built. `client` is the part of it that holds connections, if any."""

    def __init__(self, model: Any, client: object | None) -> None:
        self._model = model
        self._client = client

    def get(self) -> Any:
        if (client := self._client) is not None:
            own = _called[os.getpid()]
            if any(id(client) in called for called in [*_called.values()] if called is not own):
                raise ConfigurationError(
                    f"This {type(client).__name__} was called before the process forked, so its "
                    "connections are the parent's. Build the model after the fork, or name it by "
                    "a string such as 'openai:MODEL'."
                )
            own[id(client)] = client
        return self._model


def _close_with_loop(model: Any) -> None:
    """Have the running loop close the model's clients when it ends, or when they are released.

    An asynchronous generator is the one thing that asyncio finishes on its own loop in both cases.
    """

    async def closer() -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            for part in [*vars(model).values()]:
                if inspect.iscoroutinefunction(close := getattr(part, "close", None)):
                    await close()

    generator = _closers[id(model)] = closer()
    with suppress(StopIteration):
        generator.asend(None).send(None)
