"""Callbacks that reach the team's loop from wherever a graph runs its nodes."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler

from victor.errors import StoreError
from victor.runtime.bridge import block_on, is_current


class BlockingCall(BaseException):
    """Not an `Exception`, since LangChain would swallow that and let the call go ahead."""


class Hooks(BaseCallbackHandler):
    raise_error = True
    run_inline = True

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()

    def gate(self, work: Callable[..., Coroutine[Any, Any, None]]) -> Any:
        """`work` in the form for which the present caller waits, and whose errors it raises."""

        async def awaited(*args: Any, **kwargs: Any) -> None:
            # A blocking caller hands this to another thread, and holds up the loop meanwhile.
            if not is_current(self._loop):
                raise BlockingCall(
                    "async code in it called a model with invoke(). Await ainvoke()."
                )
            await work(*args, **kwargs)

        def blocking(*args: Any, **kwargs: Any) -> None:
            block_on(work(*args, **kwargs), self._loop)

        return awaited if is_current(self._loop) else blocking

    def tell(self, function: Callable[..., None], *args: Any) -> None:
        """Call `function` on the loop. A failed store shows at the next gate."""

        def call() -> None:
            with suppress(StoreError):
                function(*args)

        if is_current(self._loop):
            call()
        else:
            self._loop.call_soon_threadsafe(call)
