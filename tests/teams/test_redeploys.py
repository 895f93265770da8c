"""A team that changes while its run waits. The models are scripted."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.teams.kit import CONFIG, TASK, Mail, graph_of, says, team_of
from victor import Member, Parallel, TeamChangedError, WorkspaceIsolation, answer, approve, requests
from victor.testing import ScriptedModel, call, replay
from victor.tools import write_file


class Deployment:
    def __init__(self):
        self.saver, self.mail, self.state = InMemorySaver(), Mail(), None

    def member(self, id):
        if id == "sender":
            return self.mail.sender(to=("a", "b"))
        if id == "desk":
            return Member(id, model=ScriptedModel.always(call("hand_off", to="sender")))
        if id == "lead":
            orders = ([{"member_id": id, "task": "Go."}] for id in ("sender", "z"))
            steps = [call("delegate", assignments=each) for each in orders]
            return Member(id, model=ScriptedModel.by_turn(*steps, lambda m: m[-1].text))
        if isinstance(id, tuple):
            return team_of(*map(self.member, id), name="inner")
        return Member(id, agent=lambda task: f"{id}({task})"[-200:])

    def step(self, formation, *ids, input=TASK):
        """Deploy this team, and start the run or approve its request."""
        app = graph_of(team_of(*map(self.member, ids), formation=formation), self.saver)
        given = answer(self.state, approve(*requests(self.state))) if self.state else input
        self.state = app.invoke(given, CONFIG)
        return self.state.get("result")


@pytest.mark.parametrize(
    ("formation", "old", "new", "result"),
    [
        ("pipeline", ["sender"], ["sender", "z"], "z(sent to b)"),
        ("pipeline", ["sender", "x", "y"], ["sender", "z", "x"], "x(z(sent to b))"),
        ("pipeline", ["sender", ("x",)], ["sender", ("y", "z")], "z(y(sent to b))"),
        ("pipeline", [("sender",), "x"], [("sender", "y"), "x"], "x(y(sent to b))"),
        ("sequential", ["sender"], ["sender", "z"], "## z\nz("),
        ("parallel", ["sender"], ["z", "sender"], "## z\nz("),
        ("hierarchical", ["lead", "sender", "unused"], ["lead", "z", "sender"], "z(Go.)"),
        ("handoff", ["desk", "sender", "unused"], ["desk", "z", "sender"], "sent to b"),
    ],
)
def test_a_change_that_no_step_contradicts_goes_on(formation, old, new, result):
    deployment = Deployment()
    deployment.step(formation, *old)
    deployment.step(formation, *new)
    assert result in deployment.step(formation, *new)
    assert deployment.mail.sent == ["a", "b"]


@pytest.mark.parametrize(
    ("formation", "old", "new"),
    [
        ("pipeline", ["sender"], ["z", "sender"]),
        ("pipeline", [("x",), "sender"], [("x", "y"), "sender"]),
        ("parallel", ["x", "sender"], ["sender"]),
        (Parallel(aggregator="sender"), ["x", "sender"], ["x", "y", "sender"]),
        ("hierarchical", ["lead", "sender", "x"], ["lead", "x"]),
        ("consensus", ["x", "sender"], ["x", "sender", "y"]),
        ("handoff", ["desk", "sender", "x"], ["desk", "x"]),
    ],
)
def test_any_other_is_refused_with_the_difference(formation, old, new):
    deployment = Deployment()
    deployment.step(formation, *old)
    with pytest.raises(TeamChangedError, match=r"were \[.* and are now \[.*victor abandon"):
        deployment.step(formation, *new)
    assert not deployment.mail.sent


def test_a_rollback_is_judged_by_what_the_run_has_done_since():
    deployment = Deployment()
    deployment.step("parallel", "sender")
    deployment.step("parallel", "sender", "z")
    with pytest.raises(TeamChangedError, match=r"were \['sender', 'z'\]"):
        deployment.step("parallel", "sender")


def test_a_finished_run_does_not_take_a_further_stage():
    saver, later = InMemorySaver(), says("later", "Never.")
    app = graph_of(team_of(says("a", "A")), saver)
    app.invoke(TASK, CONFIG)
    before = next(s for s in app.get_state_history(CONFIG) if s.next == ("team",))
    with pytest.raises(TeamChangedError):
        graph_of(team_of(says("a"), later), saver).invoke(None, before.config)
    assert not later.model.calls


def test_another_team_with_the_same_members_does_not_inherit_an_approval():
    saver, mail, other = InMemorySaver(), Mail(), Mail()
    ours = graph_of(team_of(mail.sender(), name="staff"), saver)
    click = answer(paused := ours.invoke(TASK, CONFIG), approve(*requests(paused)))
    with pytest.raises(TeamChangedError, match="belongs to the team 'staff'"):
        graph_of(team_of(other.sender(), name="press"), saver).invoke(click, CONFIG)
    ours.invoke(click, CONFIG)
    assert (mail.sent, other.sent) == (["a"], [])


def test_an_isolated_run_does_not_go_on_in_the_users_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = ScriptedModel.by_turn(call("write_file", path="a.md", content="A"), "Done.")
    saver, writer = InMemorySaver(), Member("writer", model=model, tools=[write_file])
    paused = graph_of(team_of(writer, workspace=WorkspaceIsolation()), saver).invoke(TASK, CONFIG)
    assert not replay(team_of(writer), saver).goes_on
    with pytest.raises(TeamChangedError, match="isolated workspaces"):
        graph_of(team_of(writer), saver).invoke(answer(paused, approve(*requests(paused))), CONFIG)
    assert not (tmp_path / "a.md").exists()


async def test_an_unknown_outcome_is_not_lost_with_its_tool():
    async def pay() -> str:
        """Pay."""
        caller.cancel()
        await asyncio.Event().wait()

    def app(*tools):
        model = ScriptedModel.by_turn(call("pay"), "Done.")
        return graph_of(team_of(Member("payer", model=model, tools=tools)), saver)

    saver = InMemorySaver()
    caller = asyncio.ensure_future(app(pay).ainvoke(TASK, CONFIG))
    await asyncio.wait([caller])
    with pytest.raises(TeamChangedError, match="no longer has the tool 'pay'"):
        await app().ainvoke(None, CONFIG)
    assert requests(await app(pay).ainvoke(None, CONFIG))[0]["kind"] == "outcome_unknown"
