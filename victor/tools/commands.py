"""The shell tool. It bounds a command's time, output and life. It is not a sandbox."""

import asyncio
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool

from victor.calls.traits import with_traits
from victor.environment import command_environment
from victor.runtime.assignment import Refusal
from victor.runtime.bridge import block_on, in_thread
from victor.runtime.limits import require_number
from victor.text import redact
from victor.tools.folder import Folder, Root
from victor.tools.surroundings import working_in

KEPT = 9000
"""Bytes kept of the output's start, and again of its end, where a test run has its verdict."""
_DRAIN_SECONDS = 1.0

# A watcher in the group reads a pipe that only Victor holds. If Victor is killed, the pipe closes
# and the watcher ends the group, so no command runs on beside the resumed run.
_WATCHED = """
exec 3<&0 </dev/null 4>&2 2>/dev/null
(read _ <&3; kill -s KILL 0) &
"$0" -c "$1" 2>&4 3<&- 4>&-
status=$?
kill $! && wait $!
exit $status
"""


def shell_tool(root: Root = None, timeout: float = 120) -> BaseTool:
    """A tool that runs a command for at most `timeout` seconds. It asks first."""
    require_number("The shell's timeout", timeout, 0.001, whole=False)

    async def run(command: str, config: RunnableConfig) -> str:
        folder = await in_thread(Folder.of, config, root)
        status, output = await run_command(command, folder, timeout)
        if status is None:
            raise Refusal(report(status, output, timeout))
        return report(status, output, timeout)

    def shell(command: str, config: RunnableConfig) -> str:
        return block_on(run(command, config))

    description = (
        "Run a shell command in the workspace, with no input, and get its output and exit code. "
        f"It is stopped after {timeout:g} s. Each call starts afresh, and background processes "
        "end with it."
    )
    tool = StructuredTool.from_function(shell, run, description=description)
    return working_in(root, with_traits(tool, policy="ask", describe=_describe))


def _describe(args: dict[str, Any], config: RunnableConfig) -> str:
    return f"$ {args['command']}"


def report(status: int | None, output: str, seconds: float) -> str:
    end = f"Stopped at the time-out of {seconds:g} s" if status is None else f"Exit code {status}"
    return f"{output}[{end}.]"


async def run_command(command: str, folder: Folder, seconds: float) -> tuple[int | None, str]:
    """The exit code, which is None after a time-out, and the output in whole lines."""
    shell = await in_thread(shutil.which, "bash") or "/bin/sh"
    environment = await in_thread(command_environment)
    if folder.copy:
        environment |= await in_thread(folder.copy.environment)
    transport, process = await asyncio.get_running_loop().subprocess_exec(
        _Process,
        *("/bin/sh", "-c", _WATCHED, shell, command),
        stderr=subprocess.STDOUT,
        cwd=folder.root,
        env=environment,
        start_new_session=True,
    )
    try:
        await asyncio.wait([process.exited], timeout=seconds)
        status = transport.get_returncode()
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(transport.get_pid(), signal.SIGKILL)
        try:
            # A daemon that has left the group may hold the pipe open for ever.
            await asyncio.wait([process.closed], timeout=_DRAIN_SECONDS)
        finally:
            transport.close()
    return status, process.output()


class _Process(asyncio.SubprocessProtocol):
    """Unlike `Process.wait`, this sees the exit while a background child holds the pipe."""

    def __init__(self) -> None:
        self.exited: asyncio.Future[None] = asyncio.Future()
        self.closed: asyncio.Future[None] = asyncio.Future()
        self._kept = bytearray()
        self._dropped = 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._kept += data
        self._dropped += max(0, len(self._kept) - 2 * KEPT)
        del self._kept[KEPT:-KEPT]

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)

    def output(self) -> str:
        gap = f"\n[{self._dropped:,} bytes left out.]\n".encode() if self._dropped else b""
        text = redact((self._kept[:KEPT] + gap + self._kept[KEPT:]).decode(errors="replace"))
        return text if not text or text.endswith("\n") else f"{text}\n"
