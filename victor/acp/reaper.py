"""Ends a process with all that it has started. As a script, it does so once its input closes.

Only Victor holds the other end of that input, so it closes when Victor is killed.
"""

import os
import signal
import sys
from contextlib import suppress


def end_tree(leader: int) -> None:
    """Agents run each command in a process group of its own, so theirs is not enough."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGSTOP)
    try:
        import psutil

        with suppress(psutil.Error):
            for child in psutil.Process(leader).children(recursive=True):
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(os.getpgid(child.pid), signal.SIGKILL)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGKILL)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    end_tree(int(sys.argv[1]))
