"""Members work at paths that the team's shape does not name, and portfolios sit in other teams."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.contract.harness import new_thread
from tests.portfolio.scripts import TASK, portfolio, solve, worker
from victor import TeamChangedError, UnifiedTeamCoordinator, requests
from victor.streaming.projector import EventProjector
from victor.testing import call


async def test_a_nested_team_works_for_a_charter_and_a_portfolio_for_another_team():
    lab = UnifiedTeamCoordinator(
        "sequential", [worker("one"), worker("two", a=solve())], name="lab"
    )
    inner = portfolio([lab], "a", {"name": "search"}, budget=8)

    async def twice(team):
        return [(await team.ask(team.members[0], team.task, key=key)).text for key in "12"]

    output = await UnifiedTeamCoordinator(twice, [inner]).ainvoke(TASK)
    assert output["team_output"]["value"] == ["the cache"] * 2


async def test_a_portfolio_has_its_whole_budget_for_each_item_and_reads_no_commit_twice(
    monkeypatch,
):
    told, tell = [], EventProjector.project
    monkeypatch.setattr(
        EventProjector, "project", lambda self, c: told.append(c.seq) or tell(self, c)
    )
    inner = portfolio([worker(a=solve())], "a", budget=3, adaptive=False)
    output = await UnifiedTeamCoordinator("parallel", [inner]).ainvoke(TASK | {"items": [*"pqrs"]})
    assert output["result"].count("the cache") == 4
    assert told == sorted(set(told))


async def test_a_nested_portfolio_leaves_a_quarter_of_an_outer_limit():
    inner = portfolio([worker(a=solve())], "a", {"name": "search"})
    output = (await UnifiedTeamCoordinator("pipeline", [inner]).ainvoke(TASK))["team_output"]
    assert output["teams"]["search"]["portfolio"]["unallocated"] == 75


async def test_a_members_usage_is_that_of_all_its_teams():
    member = worker(a=solve(), b=["Nothing."])
    output = (await portfolio([member], "ab").ainvoke(TASK))["team_output"]
    assert output["members"]["worker"]["usage"] == output["usage"]


async def test_a_tool_for_which_a_team_waits_cannot_be_removed():
    def wipe() -> str:
        """Wipe the disk."""

    saver, config = InMemorySaver(), new_thread()
    member = worker(tools=[wipe], policy={"wipe": "ask"}, a=[call("wipe")])
    assert requests(await portfolio([member], "a").graph(saver).ainvoke(TASK, config))
    with pytest.raises(TeamChangedError, match="'a/worker' no longer has the tool 'wipe'"):
        await portfolio([worker()], "a").graph(saver).ainvoke(None, config)
