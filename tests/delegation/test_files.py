"""Delegation with isolated workspaces."""

from tests.delegation.rig import (
    ACCEPT,
    Run,
    delegate,
    play,
    remarks,
    saying,
    scripted,
    team_of,
    told,
)
from victor import Changes, WorkspaceIsolation, answer, approve, requests
from victor.testing import call
from victor.tools import read_file, write_file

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
