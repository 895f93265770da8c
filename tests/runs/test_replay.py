"""Stored runs against today's team. The models are scripted."""

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from tests.contract.harness import World
from tests.contract.teams import TEAMS
from tests.teams.kit import CONFIG, TASK, Mail, graph_of, says, team_of
from victor import ConfigurationError, Member, Reflection, answer, approve, requests
from victor.testing import ScriptedModel, call, replay


@pytest.mark.parametrize("name", TEAMS)
def test_an_unchanged_team_replays_alike_and_touches_nothing(name):
    world, saver = World(), InMemorySaver()
    app = graph_of(TEAMS[name](world), saver)
    state = app.invoke(TASK, CONFIG)
    while True:
        before = len(world.log), repr(saver.writes)
        assert replay(TEAMS[name](world), saver).differences == []
        assert (len(world.log), repr(saver.writes)) == before
        if not (waiting := requests(state)):
            break
        state = app.invoke(answer(state, *map(approve, waiting)), CONFIG)


def send_mail(to: int) -> str:
    """Send a mail."""


@pytest.mark.parametrize(
    ("changes", "first", "goes_on"),
    [
        ({"model": "openai:needs-a-key"}, None, True),
        ({"instructions": "Be brief."}, "sender at sender: it would be given other instr", True),
        ({"policy": {"send_mail": "allow"}}, 'send_mail({"to":', True),
        ({"policy": {"send_mail": "deny"}}, "would be refused", False),
        ({"tools": [send_mail]}, "it would be given other tools", False),
        ({"tools": [], "policy": {}}, "no longer has the tool 'send_mail'", False),
    ],
)
def test_the_first_difference_is_reported(changes, first, goes_on, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    mail, saver = Mail(), InMemorySaver()
    graph_of(mail.team(), saver).invoke(TASK, CONFIG)
    settings = {"model": ScriptedModel(), "tools": [mail.send_mail], "policy": {"send_mail": "ask"}}
    found = replay(team_of(Member("sender", **settings | changes)), saver, thread_id="t")
    assert first in str(found.first) if first else found.first is None
    assert (found.goes_on, mail.sent) == (goes_on, [])


def test_a_graph_members_call_is_judged_by_todays_policy():
    mail, saver = Mail(), InMemorySaver()
    agent = create_agent(ScriptedModel(call("send_mail", to="a"), "Sent."), [mail.send_mail])
    graph_of(team_of(Member("a", agent=agent)), saver).invoke(TASK, CONFIG)
    found = replay(team_of(Member("a", agent=agent, policy={"send_mail": "ask"})), saver)
    assert "would ask first" in str(found.first)
    assert mail.sent == ["a"]


def test_a_formation_that_takes_another_path_cannot_go_on():
    def formation(key, wording):
        async def both(team):
            await team.ask(team.members[0], wording, key=key)
            return await team.ask(team.members[1], team.task)

        return both

    def team(*args):
        return team_of(says("a", "A"), Mail().sender(), formation=formation(*args))

    graph_of(team("one", "Look."), saver := InMemorySaver()).invoke(TASK, CONFIG)
    assert (
        str(replay(team("one", "See."), saver).first)
        == "a at one: it would be given another prompt"
    )
    moved = replay(team("two", "Look."), saver)
    assert (moved.goes_on, moved.first.text) == (False, "it would not be given this work")


def test_a_finished_run_that_would_now_fail_is_reported():
    def team(drafts):
        check = Reflection(check=lambda draft: draft == "B", max_drafts=drafts)
        return team_of(says("w", "A", "B"), formation=check)

    graph_of(team(2), saver := InMemorySaver()).invoke(TASK, CONFIG)
    assert "none of 1 drafts" in str(replay(team(1), saver).differences[-1])
    with pytest.raises(ConfigurationError, match="no run of a team named 'other'"):
        replay(team_of(says("w"), name="other"), saver)
