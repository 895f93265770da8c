"""Delegation with isolated workspaces."""

import pytest

from tests.delegation.rig import (
    ACCEPT,
    OBJECT,
    WAIT_ALL,
    Run,
    delegate,
    plan,
    play,
    remarks,
    saying,
    scripted,
    task,
    team_of,
    told,
)
from victor import Changes, WorkspaceIsolation, answer, approve, requests
from victor.testing import call
from victor.tools import file_tools, read_file, write_file

REVIEW = delegate(critic="Review.")


async def test_with_isolation_everyone_sees_the_work_before_them(tmp_path):
    options = {"tools": [read_file, write_file], "policy": {"write_file": "allow"}}
    reads = [call("read_file", path=f"{id}.txt") for id in "ab"]

    def writer(id, *later):
        write = call("write_file", path=f"{id}.txt", content=f"by {id}")
        return scripted(id, write, "Written.", *later, **options)

    steps = delegate(a="x", b="x"), delegate(a="Read."), reads, REVIEW, "Done."
    lead, a = scripted("lead", *steps, **options), writer("a", reads, "Read.")
    critic, workspace = scripted("critic", reads, ACCEPT, **options), WorkspaceIsolation(tmp_path)
    output = await play(lead, a, writer("b"), critic, reviewers=["critic"], workspace=workspace)

    for member in (a, lead, critic):
        assert all(f"by {id}" in str(told(member)) for id in "ab")
    assert list(Changes.of(output).files) == ["a.txt", "b.txt"]


async def test_with_isolation_a_reviewers_edit_makes_the_others_review_stale(tmp_path):
    fix = call("write_file", path="fix.txt", content="Unreviewed.")
    auditor = scripted("auditor", fix, ACCEPT, tools=[write_file], policy={"write_file": "allow"})
    lead = scripted("lead", "Done.", "Done.")
    options = {"reviewers": ["critic", "auditor"], "workspace": WorkspaceIsolation(tmp_path)}
    output = await play(lead, saying("critic", ACCEPT), auditor, **options)
    assert "has changed since 'critic' accepted" in remarks(lead)[0]
    assert [slot["member_id"] for slot in output["delegations"]] == ["critic", "auditor", "critic"]


async def test_a_batch_reports_the_conflicts_that_stand_also_on_replay(tmp_path):
    def write(content):
        return call("write_file", path="plan.txt", content=content)

    options = {"tools": [write_file], "policy": {"write_file": "allow"}}
    a, b = (scripted(id, write(id), "Written.", "Idle.", **options) for id in "ab")
    steps = delegate(a="x", b="x"), delegate(a="Rest."), write("Mended."), delegate(b="Rest.")
    lead, run = scripted("lead", *steps, "Done.", tools=[write_file]), Run()
    team = team_of(lead, a, b, workspace=WorkspaceIsolation(tmp_path))
    await run.go(team)
    output = await run.go(team, answer(run.state, *map(approve, requests(run.state))))

    first, second, _, third = told(lead)
    clash = {"path": "plan.txt", "members": ["a", "b"]}
    assert first["conflicts"] == second["conflicts"] == [clash]
    assert "conflicts" not in third
    assert not Changes.of(output).conflicts


@pytest.mark.parametrize("isolated", [False, True])
async def test_supervisor_and_reviewer_see_the_changed_files_and_their_diff(tmp_path, isolated):
    tools = [write_file] if isolated else file_tools(tmp_path)
    options = {"tools": tools, "policy": {"write_file": "allow"}}

    def write(name):
        return call("write_file", path=f"{name}.txt", content=f"by {name}\n")

    steps = [plan(task("x", "a"), task("y", "b", "x")), WAIT_ALL], call("read_diff"), "Draft."
    lead = scripted("lead", *steps, write("lead"), ValueError("Outage."), "Done.", **options)
    a, b = (scripted(id, write(id), "Written.", **options) for id in "ab")
    critic = scripted("critic", OBJECT, call("read_diff", path="lead.txt"), ACCEPT)
    workspace, run = WorkspaceIsolation(tmp_path) if isolated else None, Run()
    team = team_of(lead, a, b, critic, reviewers=["critic"], workspace=workspace)
    await run.go(team)
    assert (await run.go(team, None))["status"] == "completed"

    listed = [slot["changed_files"] for slot in told(lead)[1]["results"]]
    assert [[line.split()[0] for line in lines] for lines in listed] == [["a.txt"], ["b.txt"]]
    assert all(f"+by {id}" in told(lead)[2] for id in "ab")
    first, second = (m.text for m in critic.model.calls[-1].messages if m.type == "human")
    assert ("b.txt" in first, "lead.txt" in first, "lead.txt" in second) == (True, False, True)
    assert ("+by lead" in told(critic)[0], "+by a" in told(critic)[0]) == (True, False)
