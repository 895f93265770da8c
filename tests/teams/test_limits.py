import asyncio

import pytest

from tests.teams.kit import CONFIG, TASK, graph_of, says, team_of
from victor import ConfigurationError, Limits, Member, Price, TeamError
from victor.testing import ScriptedModel, call


def look():
    return "seen"


class TooManyRequests(Exception):
    status_code = 429

    class response:
        headers = {"retry-after": "0"}  # noqa: RUF012


def test_a_cap_holds_across_members_and_restarts_until_it_is_raised(saver):
    model = ScriptedModel.by_turn(call("look"), call("look"), "done")

    def app(cap):
        inner = team_of(Member("c", model=model, tools=[look]), name="inner")
        members = [Member(id, model=model, tools=[look]) for id in "ab"]
        limits = Limits(max_model_calls=cap)
        return graph_of(team_of(*members, inner, formation="parallel", limits=limits), saver)

    for input in (TASK, None):
        with pytest.raises(TeamError, match="max_model_calls=5") as stopped:
            app(5).invoke(input, CONFIG)
        assert stopped.value.status == "limit_reached"
        assert stopped.value.outcome["usage"]["model_calls"] == len(model.calls) == 5
    output = app(9).invoke(None, CONFIG)["team_output"]
    assert output["usage"]["model_calls"] == len(model.calls) == 9
    assert [member["usage"]["tool_calls"] for member in output["members"].values()] == [2, 2, 2]


@pytest.mark.parametrize(
    "limit", [{"max_tool_calls": 2}, {"max_tokens": 30}, {"max_cost": 0.01}, {"max_seconds": 0.01}]
)
def test_each_limit_stops_an_endless_member(limit):
    model = ScriptedModel.always(call("look"))
    member = Member("m", model=model, tools=[look], price=Price(99, 99), max_repeats=10**6)
    with pytest.raises(TeamError, match=next(iter(limit))):
        team_of(member, limits=Limits(**limit)).invoke(TASK)


def test_a_nested_teams_own_limit_binds_only_its_members():
    inner = team_of(says("a", "1"), says("b", "2"), limits=Limits(max_model_calls=1), name="inner")
    with pytest.raises(TeamError) as stopped:
        team_of(says("first", "0"), inner).invoke(TASK)
    assert stopped.value.outcome["usage"]["model_calls"] == 2


def test_a_cost_limit_needs_every_price():
    with pytest.raises(ConfigurationError, match="'team/a' has no price"):
        team_of(team_of(says("a")), limits=Limits(max_cost=1))


def test_five_results_are_kept_and_only_the_failed_member_runs_again(saver):
    members = [says(id, id) for id in "abcd"]
    members.append(says("busy", call("look"), TooManyRequests(), "e", tools=[look]))
    members.append(says("broken", ValueError("No."), "f"))
    app = graph_of(team_of(*members, formation="parallel", limits=Limits(max_parallel=2)), saver)
    with pytest.raises(TeamError, match="'broken' failed: ValueError: No") as failed:
        app.invoke(TASK, CONFIG)
    outcome = failed.value.outcome
    assert [member["result"] for member in outcome["members"].values()] == [*"abcde", None]
    assert outcome["usage"]["tool_calls"] == 1
    assert app.invoke(None, CONFIG)["result"].endswith("## broken\nf")
    assert [len(member.model.calls) for member in members] == [1, 1, 1, 1, 3, 2]


@pytest.mark.parametrize(("ceiling", "most"), [("", 3), ("2", 2), ("9", 3)])
async def test_members_past_max_parallel_queue(monkeypatch, ceiling, most):
    monkeypatch.setenv("VICTOR_MAX_PARALLEL", ceiling)
    barrier, active, peaks = asyncio.Barrier(most), set(), []

    async def work(task, ctx):
        active.add(ctx.member)
        await barrier.wait()
        peaks.append(len(active))
        await barrier.wait()
        active.remove(ctx.member)

    members = [Member(f"m{n}", agent=work) for n in range(6)]
    await team_of(*members, formation="parallel", limits=Limits(max_parallel=3)).ainvoke(TASK)
    assert peaks == [most] * 6


async def test_a_slow_model_fails_its_member_at_the_time_out():
    async def hang(messages):
        await asyncio.sleep(60)

    with pytest.raises(TeamError, match=r"time-out of 0\.05 s"):
        await team_of(says("m", hang, timeout=0.05)).ainvoke(TASK)
