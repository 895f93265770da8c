"""What a judge is shown of the candidates' files. Every model is scripted."""

import shutil

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.workspaces.projects import THREAD, gate, team
from victor import Changes, Formation, Member, WorkspaceIsolation, answer, approve, requests
from victor.testing import ScriptedModel, call
from victor.tools import edit_file
from victor.workspaces.review import changed_files, diff_tool


class BestOf(Formation):
    async def run(self, team):
        *solvers, judge = team.members
        tries = await team.gather(team.ask(solver, team.task) for solver in solvers)
        given = {one.member: await changed_files(team, [one]) for one in tries}
        await team.ask(judge, "Choose.", given=given, tools=[diff_tool(team, tries[1:])])
        return tries[1]


def solver(id):
    edits = (call("edit_file", path=path, old=id[1], new=id) for path in ("a.txt", "missing"))
    model = ScriptedModel.by_turn(*edits, "Done.")
    return Member(id, model=model, tools=[edit_file], policy={"edit_file": "allow"})


@pytest.mark.parametrize("isolated", [True, False])
def test_a_judge_sees_each_candidate_and_the_same_after_a_pause(folder, isolated):
    reads = call("read_diff"), call("read_diff", path="../outside")
    model = ScriptedModel.by_turn(*reads, call("gate"), "The second.")
    judge = Member("judge", model=model, tools=[gate], policy={"gate": "ask"})
    workspace = WorkspaceIsolation() if isolated else None
    coordinator = team(folder, BestOf(), solver("x1"), solver("y5"), judge, workspace=workspace)
    app = coordinator.graph(InMemorySaver())
    config = {"configurable": {**THREAD["configurable"], "workspace": str(folder)}}

    paused = app.invoke({"task": "Work."}, config)
    state = app.invoke(answer(paused, *map(approve, requests(paused))), config)

    before, after = ([m.text for m in made.messages] for made in model.calls[-2:])
    assert after[: len(before)] == before
    seen = "\n".join(after)
    assert ("## y5\na.txt (modified, +1 -1)" if isolated else "## y5\na.txt") in seen
    assert "-5\n+y5" in seen
    assert "+x1" not in seen
    assert "missing" not in seen
    if isolated:
        Changes.of(state["team_output"]).apply()
        assert (folder / "a.txt").read_text() == "1\n2\n3\n4\ny5\n"
        shutil.rmtree(folder / ".victor")
        assert app.invoke({"task": "Work."}, config)["result"] == "Done."
