"""Whose files each member of a portfolio sees in an isolated workspace."""

import asyncio
from pathlib import Path

import pytest
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver

from tests.contract.harness import new_thread
from tests.portfolio.scripts import TASK, always, declare, portfolio, propose, share, solve, worker
from victor import Changes, Member, TeamError, WorkspaceIsolation
from victor.testing import ScriptedModel, call


def listing(folder):
    return " ".join(sorted(path.stem for path in Path(folder).glob("*.txt")))


@pytest.fixture
def settings(tmp_path):
    return {"workspace": WorkspaceIsolation(tmp_path)}


@pytest.fixture
def seen():
    """By name, the files that were there when `touch` wrote that one."""
    return {}


@pytest.fixture
def touch(seen):
    def touch(name: str, config: RunnableConfig) -> str:
        """Write a file."""
        folder = config["configurable"]["workspace"]
        seen[name] = listing(folder)
        Path(folder, f"{name}.txt").write_text(name)
        return "written"

    return touch


def writes(name):
    return call("touch", name=name)


async def test_a_team_keeps_its_own_files_and_never_gets_its_rivals(settings, touch, seen):
    def a(told):
        if "News" in told.text:
            return [writes("a2"), *solve()]
        return [writes("a1"), declare("logs"), share("Noisy.", to=["b"])]

    def b(told):
        reply = [writes("b"), declare("rows"), share("Clean.", to=["a"])]
        return reply if "Noisy." in told.text else []

    await portfolio([worker(tools=[touch], a=a, b=b)], "ab", settings).ainvoke(TASK)
    assert seen == {"a1": "", "b": "", "a2": "a1"}


@pytest.mark.parametrize("open_work", ["finish", "hand_over"])
async def test_a_new_team_starts_from_the_files_of_the_one_it_replaces(
    settings, touch, seen, open_work
):
    def until_displaced(told):
        return "Done." if "a (draining" in told.text else call("read_portfolio")

    a = [writes("a"), propose("split", "a", "xy", open_work=open_work), *[until_displaced] * 30]
    member = worker(tools=[touch], a=a, y=[writes("y"), *solve()])
    await portfolio([member], "a", settings, decider=always).ainvoke(TASK)
    assert seen == {"a": "", "y": "a"}


async def test_the_verifier_sees_the_producers_files_alone_also_after_a_resume(
    settings, touch, seen
):
    judged, faults = asyncio.Event(), [ValueError("down")]

    def judge(messages):
        is_right = "## Claim\nthe cache" in messages[1].text
        if messages[-1].type != "tool":
            return writes(f"judged {is_right}")
        judged.set()
        return {"accepted": is_right, "reason": "I looked."}

    async def later(_):
        await judged.wait()
        return writes("b")

    def check(claim):
        if claim == "the cache" and faults:
            raise faults.pop()

    def a(told):
        return [] if "News" in told.text else [writes("a"), *solve("the clock")]

    members = [
        worker(tools=[touch], a=a, b=[later, *solve()]),
        Member("judge", model=ScriptedModel.always(judge), tools=[touch]),
    ]
    app = portfolio(members, "ab", settings, verifier="judge", check=check).graph(InMemorySaver())
    with pytest.raises(TeamError, match="down"):
        await app.ainvoke(TASK, config := new_thread())
    await app.ainvoke(None, config)
    assert (seen["judged False"], seen["judged True"]) == ("a", "b")
    last = members[1].model.calls[-1]
    assert ("## Changed files\nb.txt" in last.messages[1].text, "read_diff" in last.tools) == (
        True,
        True,
    )


async def test_a_check_gets_the_answers_files_and_they_can_be_applied_alone(
    settings, touch, tmp_path
):
    together = asyncio.Barrier(2)

    async def meet(told):
        await together.wait()
        return declare(told.team)(told)

    b = [writes("b"), meet, share("Mended.", answers=True)]
    member = worker(tools=[touch], a=[writes("a"), meet], b=b)
    team = portfolio([member], "ab", settings, check=lambda _, workspace: listing(workspace) == "b")
    output = (await team.ainvoke(TASK))["team_output"]
    Changes.of(output).apply(output["portfolio"]["answered_by"])
    assert listing(tmp_path) == "b"
