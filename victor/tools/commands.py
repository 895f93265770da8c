"""The shell tool. It bounds a command's time, output and life."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool

from victor.calls.current import running
from victor.calls.traits import Args, Ruling, Traits, as_tool, declared
from victor.environment import command_environment, secrets_in
from victor.runtime.assignment import Refusal
from victor.runtime.bridge import block_on, in_thread
from victor.runtime.limits import require_number
from victor.text import redact
from victor.tools.folder import Folder, Root
from victor.tools.repository import SECONDS
from victor.tools.sandbox import Sandbox
from victor.tools.surroundings import working_in
from victor.workspaces.git import Git, WorkspaceError

KEPT = 9000
"""Bytes kept of the output's start, and again of its end, where a test run has its verdict."""
_DRAIN_SECONDS = 1.0

# A watcher in the group reads a pipe that only Victor holds. If Victor is killed, the pipe closes
# and the watcher ends the group, so no command runs on beside the resumed run.
_WATCHED = """
exec 3<&0 </dev/null 4>&2 2>/dev/null
(read _ <&3; kill -s KILL 0) &
"$@" 2>&4 3<&- 4>&-
status=$?
kill $! && wait $!
exit $status
"""
_CONFINED = (
    "[This ran in a sandbox: there is no network, .git is read-only, and only the workspace "
    "can be changed.]\n"
)


def shell_tool(root: Root = None, timeout: float = 120) -> BaseTool:
    """Make the tool `shell`, which runs a command. It asks first, unless a rule says otherwise.

    Args:
        root: Where it works if the run has no `workspace`, by default the current folder.
        timeout: Seconds after which a command is stopped.

    Raises:
        ConfigurationError: `timeout` is not a positive number.
    """
    require_number("The shell's timeout", timeout, 0.001, whole=False)

    async def run(command: str, config: RunnableConfig, outside_sandbox: bool = False) -> str:
        status, output = await run_command(command, config, root, timeout)
        if status is None:
            raise Refusal(report(status, output, timeout))
        return report(status, output, timeout)

    def shell(command: str, config: RunnableConfig, outside_sandbox: bool = False) -> str:
        return block_on(run(command, config))

    description = (
        "Run a shell command in the workspace, with no input, and get its output and exit code. "
        f"It is stopped after {timeout:g} s. Each call starts afresh, and background processes "
        "end with it. If a sandbox has stopped a command that you need, set outside_sandbox to "
        "ask a person to run it outside."
    )
    tool = StructuredTool.from_function(shell, run, description=description)
    return working_in(root, declared(as_tool(tool), command_traits("ask", root)))


def command_traits(policy: Ruling, root: Root = None) -> Traits:
    """The traits of a tool or step that gives its argument `command` to `run_command`."""

    def obstacle(args: Args, config: RunnableConfig) -> str | None:
        if args.get("outside_sandbox") not in (None, False, "false"):
            return "the member asks for that"
        return Sandbox(Folder.of(config, root), config).obstacle()

    return Traits(policy=policy, describe=lambda args, _: f"$ {args['command']}", sandbox=obstacle)


def is_sandboxed() -> bool:
    call = running.get(None)
    return bool(call and call.is_sandboxed)


def report(status: int | None, output: str, seconds: float) -> str:
    end = f"Stopped at the time-out of {seconds:g} s" if status is None else f"Exit code {status}"
    return f"{output}{_CONFINED if status != 0 and is_sandboxed() else ''}[{end}.]"


async def run_command(
    command: str, config: RunnableConfig, root: Root, seconds: float
) -> tuple[int | None, str]:
    """The exit code, which is None after a time-out, and the output in whole lines.

    The command is confined if the policy has said so of the call that is running.
    """
    folder = await in_thread(Folder.of, config, root)
    arguments = [await in_thread(shutil.which, "bash") or "/bin/sh", "-c", command]
    environment = await in_thread(command_environment)
    if folder.copy:
        environment |= await in_thread(folder.copy.environment)
    if not is_sandboxed():
        return await _run(arguments, folder, environment, seconds)
    sandbox = await in_thread(Sandbox, folder, config)
    with tempfile.TemporaryDirectory(prefix="victor-sandbox-") as scratch:
        prefix = await in_thread(sandbox.prefix, command, environment, Path(scratch))
        try:
            status, output = await _run([*prefix, *arguments], folder, environment, seconds)
        finally:
            notes = await in_thread(sandbox.disable_new_repositories)
    return status, output + notes


async def _run(
    arguments: Sequence[str], folder: Folder, environment: Mapping[str, str], seconds: float
) -> tuple[int | None, str]:
    transport, process = await asyncio.get_running_loop().subprocess_exec(
        _Process,
        *("/bin/sh", "-c", _WATCHED, "sh", *arguments),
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
    return status, await in_thread(_redacted, process.output(), folder)


def _redacted(output: str, folder: Folder) -> str:
    """`git remote -v` prints the token that a person has put into a remote's URL."""
    urls = ""
    if secrets_in(output):
        with suppress(WorkspaceError):
            git = Git(folder.original.root, seconds=SECONDS)
            urls = git.text("config", "--get-regexp", "url", may_fail=True)
    return redact(output, secrets_in(urls))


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
        text = (self._kept[:KEPT] + gap + self._kept[KEPT:]).decode(errors="replace")
        return text if not text or text.endswith("\n") else f"{text}\n"
