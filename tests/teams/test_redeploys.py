"""A team that changes while its run waits. The models are scripted."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.teams.kit import CONFIG, TASK, Mail, graph_of, says, team_of
from victor import Member, Parallel, TeamChangedError, answer, approve, requests
from victor.testing import ScriptedModel, call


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
