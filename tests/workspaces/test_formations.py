"""Whose work each member sees. Every model is scripted."""

import json
import threading

import pytest
from langchain.agents import create_agent

from tests.workspaces.projects import folders, last_result, run, sh, team, worker
from victor import (
    ConfigurationError,
    Formation,
    Limits,
    Member,
    Parallel,
    Reflection,
    TeamError,
    UnifiedTeamCoordinator,
)
from victor.testing import ScriptedModel, call
from victor.tools import read_file, write_file
from victor.workspaces import Changes, Conflict
from victor.workspaces.isolation import WorkspaceIsolation

ONE_AT_A_TIME = Limits(max_parallel=1)


def delegate(*ids):
    return call(
        "delegate", assignments=[{"member_id": id, "task": "Go.", "reason": "r"} for id in ids]
    )


@pytest.mark.parametrize("formation", ["pipeline", "sequential"])
def test_a_later_stage_builds_on_an_earlier_one(repo, formation):
    talker = Member("talker", model=ScriptedModel("Fine."))
    members = worker("x", "echo x > a.txt"), talker, worker("y", "sed s/x/y/ a.txt > t; mv t a.txt")

    _, changes = run(repo, formation, *members)

    assert (repo / "a.txt").read_text() == "1\n2\n3\n4\n5\n"
    assert folders(changes) == ["x", "y"]
    assert (changes.conflicts, changes.apply()) == ([], ["a.txt"])
    assert (repo / "a.txt").read_text() == "y\n"


def test_built_in_tools_work_in_the_members_folder(repo):
    write = ScriptedModel(call("write_file", path="c.txt", content="written"), "Done.")
    read = ScriptedModel(call("read_file", path="c.txt"), "Done.")
    writer = Member("w", model=write, tools=[write_file], policy={"write_file": "allow"})

    _, changes = run(repo, "pipeline", writer, Member("r", model=read, tools=[read_file]))

    assert "written" in read.calls[-1].messages[-1].text
    assert changes.files == ["c.txt"]
    assert not (repo / "c.txt").exists()


def test_a_graph_members_tools_work_in_its_folder(folder):
    agent = create_agent(ScriptedModel(call("sh", command="echo g > g"), "Done."), [sh])
    result, _ = run(folder, "pipeline", Member("g", agent=agent), worker("r", "cat g"))
    assert result == "g\n"
    assert not (folder / "g").exists()


def test_siblings_are_blind_and_their_edits_to_one_file_merge(folder):
    result, changes = run(
        folder,
        Parallel(aggregator="all"),
        worker("x", r"printf 'x\n2\n3\n4\n5\n' > a.txt"),
        worker("y", r"test $(head -1 a.txt) = 1 && printf '1\n2\n3\n4\ny\n' > a.txt"),
        worker("all", "cat a.txt"),
        limits=ONE_AT_A_TIME,
    )
    assert result == "x\n2\n3\n4\ny\n"
    assert (changes.conflicts, list(changes.members)) == ([], ["x", "y"])


@pytest.mark.parametrize(
    ("mend", "left"),
    [("echo both > c", []), ("echo more >> c", [Conflict("c", ("inner/x", "inner/y"))])],
)
def test_a_conflict_is_shown_to_a_later_member_who_may_mend_it(folder, mend, left):
    pair = [worker("x", "echo x > c"), worker("y", "echo y > c")]
    inner = UnifiedTeamCoordinator("parallel", pair, name="inner", limits=ONE_AT_A_TIME)

    result, changes = run(folder, "pipeline", inner, worker("mender", f"cat c; {mend}"))

    assert "\nx\n=======\ny\n" in result
    assert changes.conflicts == left


def test_a_nested_team_starts_from_earlier_work_and_hands_its_own_on(folder):
    pair = [worker("x", "cp c x"), worker("y", "cp c y")]
    inner = UnifiedTeamCoordinator("parallel", pair, name="inner")
    result, changes = run(
        folder, "pipeline", worker("x", "echo c > c"), inner, worker("z", "cat x y")
    )
    assert result == "c\nc\n"
    assert folders(changes) == ["inner-x", "inner-y", "x", "z"]


def test_a_nested_team_cannot_have_its_own_workspace(folder):
    inner = team(folder, "pipeline", worker("x"), name="inner")
    with pytest.raises(ConfigurationError, match="outermost"):
        team(folder, "pipeline", inner, workspace=WorkspaceIsolation(folder / "src"))


def test_a_supervisor_and_its_workers_see_each_others_files(repo):
    steps = "echo plan > plan", delegate("x", "y"), "cat x y > sum", delegate("x"), "cat sum x"
    twice = worker("x", "cp plan x", last_result, "cat plan sum >> x")
    members = worker("boss", *steps), twice, worker("y", "cp plan y")

    result, changes = run(repo, "hierarchical", *members)

    assert result == "plan\n" * 6
    assert (changes.files, changes.conflicts) == (["plan", "sum", "x", "y"], [])


def test_a_supervisor_without_tools_passes_work_on(folder):
    boss = Member("boss", model=ScriptedModel(delegate("x"), delegate("y"), "Done."))
    _, changes = run(folder, "hierarchical", boss, worker("x", "echo x > x"), worker("y", "mv x y"))
    assert (changes.files, folders(changes)) == (["y"], ["x", "y"])


def test_the_critic_and_the_check_see_each_draft(folder):
    def draft(task, ctx):
        return sh("echo draft >> c; echo 1 >> build.log; cat build.log", ctx.config)

    def judge(messages):
        return json.dumps({"accepted": False, "feedback": messages[-1].text})

    critic = ScriptedModel.by_turn(call("sh", command="cat c"), judge)
    checked = []

    def check(draft, workspace):
        checked.append((workspace / "c").read_text())
        (workspace / "left-by-check").touch()
        return len(checked) == 2

    members = draft, Member("critic", model=critic, tools=[sh])
    result, changes = run(folder, Reflection(check=check), *members)

    assert checked == ["draft\n", "draft\ndraft\n"]
    assert [request.messages[-1].text for request in critic.calls[1::2]] == checked
    assert result == "1\n1\n", "the generator's ignored files stay between drafts"
    assert (changes.files, folders(changes)) == (["c"], ["critic", "draft"])


def test_items_at_once_have_their_own_folders_which_later_items_reuse(folder):
    together = threading.Barrier(2, timeout=30)

    def make(item, ctx):
        found = sh(f"ls item-* 2>/dev/null; echo {item} > item-{item}", ctx.config)
        together.wait()
        return found or "nothing"

    coordinator = team(folder, "parallel", make, limits=Limits(max_parallel=2))
    state = coordinator.invoke({"items": ["a", "b", "c", "d"]})

    changes = Changes.of(state["team_output"])
    assert state["result"].count("nothing") == 4
    assert changes.files == ["item-a", "item-b", "item-c", "item-d"]
    assert folders(changes) == ["make", "make-2"]


def test_a_failed_members_work_is_kept_apart(folder):
    members = worker("x", "echo x > x"), worker("y", "echo y > y", ValueError("broken"))
    with pytest.raises(TeamError) as failure:
        run(folder, "parallel", *members)
    changes = Changes.of(failure.value.outcome)

    assert (changes.unfinished, changes.apply(force=True)) == (["y"], ["x"])
    assert not changes.is_merged()
    assert changes.apply("y", force=True) == ["y"]
    assert changes.is_merged()


def test_a_formation_may_ask_a_participant_of_its_own(folder):
    class Reader:
        id, description, timeout = "reader", "", None

        async def work(self, ctx, assignment):
            return sh("cat c", ctx.config)

    class WriteThenRead(Formation):
        async def run(self, team):
            written = await team.ask(team.members[0], team.task)
            return await team.ask(Reader(), team.task, after=[written])

    assert run(folder, WriteThenRead(), worker("x", "echo x > c"))[0] == "x\n"
