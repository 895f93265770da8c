"""The task of a command: its argument, what is piped in, or both."""

import errno
import io
import select
import sys
import threading
from collections.abc import Sequence

import click

LONGEST_TASK = 10_000_000
PATIENCE = 3.0
"""The seconds that a pipe gets to begin. Many programs leave a child an open pipe and no data."""
_WAITING = "Reading standard input until it ends."


def _read_task(ctx: click.Context, parameter: click.Parameter, given: Sequence[str]) -> str:
    words = [word for word in given if word != "-"]
    if len(words) > 1:
        raise click.UsageError("Put the task in quotes, so that it is one argument.")
    if not given and ctx.params.get("items"):
        return ""
    if not given and sys.stdin.isatty():
        raise click.UsageError("Give the task as an argument, or pipe it in.")
    is_wanted = not words or "-" in given or _has_input()
    piped = _read_input() if is_wanted else ""
    if not words:
        return piped.strip()
    return f"{words[0]}\n\n{piped}" if piped.strip() else words[0]


def _has_input() -> bool:
    stream = sys.stdin.buffer
    if stream.isatty():
        return False
    if stream.seekable():
        # A file that is partly read belongs to a loop around this command.
        return stream.tell() == 0
    if select.select([stream], [], [], PATIENCE)[0]:
        return True
    click.echo(
        f"Nothing came on standard input in {PATIENCE:g} s, so the task goes without it. "
        "Add - after the task to wait for it, or </dev/null not to wait.",
        err=True,
    )
    return False


def _read_input() -> str:
    """A program that has begun to write may pause, so a silence is not taken for the end."""
    notice = threading.Timer(PATIENCE, click.echo, [_WAITING], {"err": True})
    notice.start()
    try:
        data = sys.stdin.buffer.read(LONGEST_TASK + 1)
    except OSError as error:
        if error.errno == errno.EBADF:  # nohup leaves an input that cannot be read.
            return ""
        raise click.UsageError(f"Standard input cannot be read: {error.strerror}.") from error
    finally:
        notice.cancel()
    if len(data) > LONGEST_TASK:
        raise click.UsageError(
            f"A task holds up to {LONGEST_TASK:,} bytes. Put the rest in files that tools can read."
        )
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read().strip("\n")
    except UnicodeDecodeError as error:
        raise click.UsageError(f"The task on standard input is not UTF-8: {error}.") from error


# The task is read before the event loop starts, which would put off Ctrl-C until the input ends.
task_argument = click.argument("task", nargs=-1, metavar="[TASK] [-]", callback=_read_task)
