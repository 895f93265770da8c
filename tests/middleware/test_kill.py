"""A process that is killed inside a call that middleware retries."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

from langchain.agents.middleware import ToolRetryMiddleware, before_model

from tests.members.graph_rig import Rig, last_result
from victor import Member, answer, requests, respond
from victor.testing import call


def members(rig, *, dies):
    def log(line):
        with rig.path.with_name("log").open("a") as file:
            file.write(f"{line}\n")

    def pay() -> str:
        """Pay."""
        log("pay")
        if rig.path.with_name("log").read_text().count("pay") == 1:
            raise ConnectionError("Declined.")
        if dies:
            os.kill(os.getpid(), signal.SIGKILL)
        return "paid"

    middleware = [before_model(lambda *_: log("hook")), ToolRetryMiddleware(initial_delay=0)]
    model = rig.model(call("pay"), last_result)
    return [Member("m", model=model, tools=[pay], middleware=middleware)]


async def test_a_kill_in_a_retry_repeats_neither_a_try_nor_a_hook(tmp_path):
    command = [sys.executable, "-m", "tests.middleware.test_kill", str(tmp_path)]
    killed = await asyncio.to_thread(subprocess.run, command, cwd=Path(__file__).parents[2])
    assert killed.returncode == -signal.SIGKILL
    rig = Rig(tmp_path)
    paused = await rig.run(members(rig, dies=False), None)
    [request] = requests(paused)
    done = await rig.run(members(rig, dies=False), answer(paused, respond(request, "It went.")))
    assert (request["kind"], done["result"]) == ("outcome_unknown", "It went.")
    assert (tmp_path / "log").read_text().split() == ["hook", "pay", "pay", "hook"]


if __name__ == "__main__":
    rig = Rig(Path(sys.argv[1]))
    asyncio.run(rig.run(members(rig, dies=True)))
