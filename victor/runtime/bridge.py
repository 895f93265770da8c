"""The crossings between blocking code and the async core."""

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import os
import queue
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_THREADS = 4096
_PATIENCE = 0.5
_starting = threading.Lock()


def block_on(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None) -> T:
    """Run `work` on `loop` and wait for it. Ctrl-C cancels it, and waits for it to tidy up.

    The default loop lives as long as the process, because provider clients keep connections that
    belong to the loop on which they were opened.
    """
    loop = loop or background_loop("loop")
    if is_current(loop):
        work.close()
        raise RuntimeError("A blocking call from async code would hang. Await its async form.")
    tasks: list[asyncio.Task[T]] = []
    done: concurrent.futures.Future[asyncio.Task[T]] = concurrent.futures.Future()

    def start() -> None:
        tasks.append(loop.create_task(work))
        tasks[0].add_done_callback(done.set_result)

    loop.call_soon_threadsafe(start)
    try:
        finished = done.result()
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        done.result()
        raise
    return finished.result()


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    """The loop of this name, which runs in a thread of its own for as long as the process."""
    with _starting:
        return _background_loop(os.getpid(), name)


def serving(
    work: Callable[[Callable[[Callable[[], Any]], Awaitable[Any]]], Coroutine[Any, Any, T]],
    loop: asyncio.AbstractEventLoop,
) -> T:
    """Run `work(here)` on `loop` and wait for it. `here(function)` calls back into this thread."""
    jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()

    async def here(function: Callable[[], Any]) -> Any:
        result: concurrent.futures.Future[Any] = concurrent.futures.Future()
        jobs.put((result, contextvars.copy_context(), function))
        return await asyncio.wrap_future(result)

    done = asyncio.run_coroutine_threadsafe(work(here), loop)
    done.add_done_callback(lambda _: jobs.put(None))
    for result, context, function in iter(jobs.get, None):
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(context.run(_call, function, (), {}))
            except BaseException as error:
                result.set_exception(error)
    return done.result()


async def on_loop(work: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
    """Await `work` on `loop`, which may be that of another thread."""
    if is_current(loop):
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def is_held_up(loop: asyncio.AbstractEventLoop, thread: int) -> bool:
    """Whether `loop`, which runs in `thread`, may be waiting for the caller, and cannot serve it.

    Async code does that by a blocking call, which it makes itself or hands to other threads.
    """
    if threading.get_ident() == thread:
        return True
    responded = threading.Event()
    loop.call_soon_threadsafe(responded.set)
    while not responded.wait(_PATIENCE):
        if sys._current_frames()[thread].f_globals["__name__"] == "threading":
            return not responded.wait(_PATIENCE)
    return False


def is_current(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Like `asyncio.to_thread`, whose pool of a few threads would cap `max_parallel` unseen."""
    call = functools.partial(contextvars.copy_context().run, _call, function, args, kwargs)
    return await asyncio.get_running_loop().run_in_executor(_threads(os.getpid()), call)


async def call_user(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, whether blocking or async, without holding up the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await in_thread(function, *args, **kwargs)
    return await result if inspect.isawaitable(result) else result


def _call(function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
    try:
        return function(*args, **kwargs)
    except StopIteration as error:
        # An asyncio future cannot hold this one, and would never complete.
        raise RuntimeError("The function raised StopIteration.") from error


# Both are cached by process id, since threads do not survive a fork.
@functools.cache
def _threads(pid: int) -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(_MOST_THREADS, "victor")


@functools.cache
def _background_loop(pid: int, name: str) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            # Raised in a task, these also stop its loop, which other callers share.
            with suppress(KeyboardInterrupt, SystemExit):
                loop.run_forever()

    threading.Thread(target=serve, name=f"victor-{name}", daemon=True).start()
    return loop
