"""The command as a process: its streams, its signals, and an exit that no tool can hold up."""

import asyncio
import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from victor.cli.output import Exit

_THREADS_PATIENCE = 1.0


def collect_garbage_less_often() -> None:
    """Imports and a long journal make many objects and free none, so collections find nothing."""
    gc.set_threshold(100_000)


def claim_streams() -> None:
    """Keep the real stdout for data. What child processes and C code print goes to stderr."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)


def abandon_threads(code: int) -> None:
    """Python waits for every thread at exit, even that of a tool which will never return."""
    # Nothing more is data, and a write that failed must not be reported again.
    data, sys.stdout = sys.stdout, sys.stderr
    with suppress(OSError):
        data.close()
    # Exit handlers run once the threads have ended, and may take the time that they need.
    atexit.register(_exit_after(_THREADS_PATIENCE, code).cancel)


@contextmanager
def on_interrupt(callback: Callable[[], None], patience: float) -> Iterator[None]:
    """Call back on Ctrl-C and SIGTERM, and exit if the block goes on for `patience` seconds more.

    The callback alone would never run while an async tool blocks the loop.
    """
    loop = asyncio.get_running_loop()
    with ExitStack() as stack:

        def arm(*_: object) -> None:
            stack.callback(_exit_after(patience, Exit.INTERRUPTED).cancel)

        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, callback)
            stack.callback(signal.signal, number, signal.signal(number, arm))
        yield


def _exit_after(seconds: float, code: int) -> threading.Timer:
    """This loses no finished step, since the journal is on disk."""
    timer = threading.Timer(seconds, os._exit, [code])
    timer.daemon = True
    timer.start()
    return timer
