import asyncio
import os
import sys

import pytest

from victor.errors import ConfigurationError
from victor.runtime.assignment import Refusal
from victor.tools import commands, shell, shell_tool

# A background child that holds the pipe `life` open for as long as it lives.
CHILD = "exec 5>life; sleep 300 & echo up >&5; "


@pytest.fixture
async def life(root):
    """Reads the child's pipe: a line once it is up, and the end once the whole group is dead."""
    os.mkfifo(root / "life")
    pipes = []

    def read():
        if not pipes:
            pipes.append((root / "life").open())
        return pipes[0].readline()

    yield lambda: asyncio.to_thread(read)
    for pipe in pipes:
        pipe.close()


def test_output_and_exit_code_come_from_the_workspace(use, root):
    command = r"pwd -P; cat; printf 'caf\351' >&2; exit 3"
    assert use(shell, command=command) == f"{root.resolve()}\ncaf\ufffd\n[Exit code 3.]"
    assert use(shell, command="sleep 0 & wait") == "[Exit code 0.]"


def test_long_output_keeps_its_start_and_end(use):
    output = use(shell, command="echo first; head -c 5000000 /dev/zero | tr '\\0' x; echo last")
    assert output.startswith("first\n")
    assert output.endswith("last\n[Exit code 0.]")
    assert f"[{5_000_011 - 2 * commands.KEPT:,} bytes left out.]" in output
    assert len(output) < 20_000


def test_keys_are_withheld_and_redacted(use, put, monkeypatch):
    names = ["OPENAI_API_KEY", "HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_BEARER_TOKEN_BEDROCK"]
    for name in names:
        monkeypatch.setenv(name, "made-up-credential")
    monkeypatch.setenv("COLOUR", "green")
    put(".env", "OPENAI_API_KEY=made-up-credential")
    command = f"echo {' '.join(f'${name}' for name in names)} $COLOUR; cat .env"
    assert use(shell, command=command) == "green\nOPENAI_API_KEY=[redacted]\n[Exit code 0.]"


async def test_background_processes_end_with_the_call(config, life):
    call = asyncio.create_task(shell.ainvoke({"command": CHILD + "echo done"}, config))
    assert await life() == "up\n"
    assert await call == "done\n[Exit code 0.]"
    assert await life() == ""


async def test_a_time_out_ends_the_group_and_keeps_the_output(config, life):
    command = f"trap '' TERM; echo begun; {CHILD} wait"
    call = asyncio.create_task(shell_tool(timeout=2).ainvoke({"command": command}, config))
    assert await life() == "up\n"
    with pytest.raises(Refusal, match=r"^begun\n\[Stopped at the time-out of 2 s\.\]$"):
        await call
    assert await life() == ""


async def test_cancelling_ends_the_group(config, life):
    call = asyncio.create_task(shell.ainvoke({"command": CHILD + "wait"}, config))
    assert await life() == "up\n"
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert await life() == ""


async def test_the_group_ends_when_its_caller_is_killed(root, life):
    code = f"from victor.tools import shell; shell.invoke({{'command': {CHILD + 'wait'!r}}})"
    caller = await asyncio.create_subprocess_exec(sys.executable, "-c", code, cwd=root)
    assert await life() == "up\n"
    caller.kill()
    await caller.wait()
    assert await life() == ""


def test_a_time_out_must_be_positive():
    with pytest.raises(ConfigurationError, match="timeout"):
        shell_tool(timeout=0)
