import pytest

from tests.contract.harness import stop_at_every_write
from tests.contract.stores import open_store
from victor import BestOf, ConfigurationError, Member, TeamError, UnifiedTeamCoordinator
from victor.testing import ScriptedModel
from victor.tools import write_file

TASK = {"task": "Name it."}


def says(id, *replies):
    return Member(id, model=ScriptedModel(*replies))


def broken(task):
    raise ValueError("No.")


def test_the_judge_picks_among_those_that_pass():
    def judge(task, ctx):
        assert ctx.assignment.given == {"Candidate 1": "one", "Candidate 2": "two"}
        return {"candidate": 2, "reason": "Later."}

    members = [says("a", "one"), says("b", "three"), broken, says("c", "two"), judge]
    formation = BestOf(check=lambda text: len(text) == 3 or "Too long.")
    output = UnifiedTeamCoordinator(formation, members).invoke(TASK)
    details = {"winner": "c", "reason": "Later.", "refused": {"b": "Too long."}}
    assert output["result"] == "two"
    assert output["team_output"].items() >= details.items()


def test_a_lone_survivor_needs_no_judge_and_none_is_no_result():
    def team(wanted):
        members = [says("a", "one"), says("b", "two"), says("judge")]
        return UnifiedTeamCoordinator(BestOf(check=lambda text: text == wanted), members)

    assert team("two").invoke(TASK)["result"] == "two"
    with pytest.raises(TeamError, match="not_accepted"):
        team("three").invoke(TASK)


def test_members_that_would_share_their_files_are_refused():
    writers = [Member(id, model=ScriptedModel(), tools=[write_file]) for id in "ab"]
    with pytest.raises((ConfigurationError, TeamError), match="workspace: isolated"):
        UnifiedTeamCoordinator("bestof", [*writers, says("judge")]).invoke(TASK)
    with pytest.raises(ConfigurationError, match="needs a judge"):
        UnifiedTeamCoordinator("bestof", writers)


@pytest.mark.exhaustive
async def test_it_survives_a_stop_at_any_write(tmp_path):
    def build(world):
        judge = world.member("judge", lambda messages: {"candidate": 2})
        critic = world.member("critic", lambda messages: {"accepted": True})
        members = [world.member("a", gate=True), world.member("b"), critic, judge]
        return UnifiedTeamCoordinator(BestOf(critic="critic"), members)

    async with open_store("memory", tmp_path) as store:
        assert await stop_at_every_write(build, store) > 8
