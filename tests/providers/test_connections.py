"""The real clients' open connections, across event loops and forks. Replies are scripted."""

import json
import os
import subprocess
import sys

from tests.support.loopback import PROVIDERS, Loopback

PROGRAM = """
import asyncio, gc, json, multiprocessing, os, sys
from langchain.chat_models import init_chat_model
from victor import Member, UnifiedTeamCoordinator, VictorError

def team_on(model):
    return UnifiedTeamCoordinator("pipeline", [Member("m", model=model)])

def ask(team, task):
    try:
        output = team.invoke({"task": task})
    except VictorError as error:
        return str(error)
    return [output["result"], output["team_output"]["usage"]["model_calls"]]

async def ask_on_this_loop(team, task):
    output = await team.ainvoke({"task": task})
    gc.collect(1)
    return [output["result"], output["team_output"]["usage"]["model_calls"]]

def in_a_fork(work):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(work()))
    child.start()
    child.join()
    return results.get()

for provider in sys.argv[1:]:
    seen, name = {}, f"{provider}:loopback"
    team = team_on(name)
    seen["loops"] = [asyncio.run(ask_on_this_loop(team, f"loop {n}")) for n in range(2)]
    descriptors = len(os.listdir("/dev/fd"))
    seen["loops"] += [asyncio.run(ask_on_this_loop(team, f"loop {n}")) for n in range(2, 4)]
    seen["leaked"] = len(os.listdir("/dev/fd")) - descriptors
    seen["fork"] = [ask(team, "before"), in_a_fork(lambda: ask(team, "child")), ask(team, "after")]
    model = init_chat_model(name)
    seen["unused"] = in_a_fork(lambda: ask(team_on(model), "child"))
    ask(team_on(model), "before")
    seen["used"] = in_a_fork(lambda: ask(team_on(model), "child"))
    print(json.dumps(seen), flush=True)
"""


def echo(request):
    content = request.messages[-1]["content"]
    return content if isinstance(content, str) else content[0]["text"]


def test_each_loop_and_each_process_has_connections_of_its_own():
    with Loopback(always=echo, keep_alive=True) as server:
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM, *PROVIDERS],
            env=os.environ | server.env,
            capture_output=True,
            text=True,
            timeout=100,
        )

    assert (done.returncode, done.stderr) == (0, "")
    for _, line in zip(PROVIDERS, done.stdout.splitlines(), strict=True):
        seen = json.loads(line)
        assert seen["loops"] == [[f"loop {n}", 1] for n in range(4)]
        assert seen["leaked"] <= 0
        assert seen["fork"] == [["before", 1], ["child", 1], ["after", 1]]
        assert seen["unused"] == ["child", 1]
        assert "called before the process forked" in seen["used"]
