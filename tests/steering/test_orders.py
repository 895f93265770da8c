import pytest

from tests.steering.rig import TASK, Hold, results, team_of, worker
from victor import (
    ConfigurationError,
    Limits,
    Member,
    Parallel,
    TeamError,
    answer,
    approve,
    requests,
)
from victor.runs import steering
from victor.testing import ScriptedModel, call


async def test_a_stop_cuts_a_model_call_and_the_team_does_not_look_as_if_it_succeeded(rig):
    a, b = Hold(), Hold()
    team = team_of(Member("a", model=ScriptedModel(a.before("no"), "yes")), worker("b", b))
    async with rig.running(team) as run:
        await a.reached.wait()
        await rig.stop("a")
        await rig.until("member_error")
        b.released.set()
        with pytest.raises(TeamError, match="a person stopped it") as raised:
            await run

    assert raised.value.outcome["members"]["b"]["status"] == "completed"
    assert [event.data for event in await rig.events("member_error")] == [{"cause": "stopped"}]
    assert results(await rig.invoke(team, None))["a"] == "yes"
    assert (a.ends, b.ends) == (0, 1)


@pytest.mark.parametrize("name", ["a", "in", "in/a"])
async def test_a_retry_goes_on_beside_the_rest_and_repeats_no_call(rig, name):
    a, b = Hold(), Hold()
    first = worker("a", a) if name == "a" else team_of(worker("a", a), name="in")
    team = team_of(first, worker("b", b), formation=Parallel(min_successes=1))
    async with rig.running(team) as run:
        await a.reached.wait()
        await rig.stop(name)
        await rig.until("member_stop")
        assert not await rig.events("member_error"), "the tool was cut short"
        a.released.set()
        await rig.until("member_error", 1 if name == "a" else 2)
        await rig.send("metres", to=name)
        await rig.retry(name)
        await rig.until("member_completed", 1 if name == "a" else 2)
        b.released.set()
        output = await run

    assert "heard metres" in output["result"]
    assert "No output" not in output["result"]
    assert (a.ends, b.ends) == (1, 1)


async def test_a_retry_inside_a_team_that_is_still_at_work_counts(rig):
    a, b = Hold(), Hold()
    flaky = Member("a", model=ScriptedModel(ValueError("down"), a.before("up")))
    inner = team_of(flaky, worker("b", b), name="in")
    async with rig.running(team_of(inner)) as run:
        await b.reached.wait()
        await rig.until("member_error")
        await rig.retry("in/a")
        await a.reached.wait()
        b.released.set()
        await rig.until("member_completed")
        a.released.set()
        assert "up" in (await run)["result"]

    assert len(await rig.events("member_error")) == 1


async def test_a_supervisor_is_told_of_a_stop_and_a_retry_then_comes_too_late(rig):
    orders = call("delegate", assignments=[{"member_id": "a", "task": "Measure."}])
    a, thinking = Hold(), Hold()
    lead = Member("lead", model=ScriptedModel(orders, thinking.before("done")))
    staff = Member("a", model=ScriptedModel(a.before("no")))
    async with rig.running(team_of(lead, staff, formation="hierarchical")):
        await a.reached.wait()
        await rig.stop("a")
        await thinking.reached.wait()
        assert "a person stopped it" in lead.model.calls[-1].messages[-1].text
        with pytest.raises(ConfigurationError, match="gone on without 'a'"):
            await rig.retry("a")


async def test_a_stop_that_is_posted_to_a_waiting_run_withdraws_the_request(rig):
    hold, other = Hold(), Member("b", model=ScriptedModel("fine"))
    gated = worker("a", hold, policy={"work": "ask"})
    team = team_of(gated, other, formation=Parallel(min_successes=1))
    assert requests(await rig.invoke(team))
    await rig.stop("a")

    assert "No output" in (await rig.invoke(team, None))["result"]
    assert [event.data["type"] for event in await rig.events("request_closed")] == ["withdrawn"]
    assert not hold.reached.is_set()


async def test_a_stopped_function_is_not_built_on_and_its_retry_does_not_run_it_again(rig):
    async def publish(task):
        return await hold.work()

    hold = Hold()
    async with rig.running(team := team_of(publish)) as run:
        await hold.reached.wait()
        await rig.stop("publish")
        await rig.until("member_stop")
        hold.released.set()
        with pytest.raises(TeamError):
            await run

    assert results(await rig.invoke(team, None)) == {"publish": "worked"}
    assert hold.ends == 1


async def test_orders_that_do_not_fit_are_refused(rig):
    gated = worker("a", Hold(), policy={"work": "ask"})
    await rig.invoke(team_of(gated, Member("b", model=ScriptedModel("fine"))))
    for order, member, error in (
        (rig.stop, "b", "not at work"),
        (rig.stop, "", "no member"),
        (rig.retry, "a", "still at work"),
        (rig.retry, "b", "nothing to retry"),
    ):
        with pytest.raises(ConfigurationError, match=error):
            await order(member)


async def test_a_supervisor_gets_the_result_of_a_retry_in_place_of_the_failure(rig):
    orders = call("delegate", assignments=[{"member_id": id, "task": "Measure."} for id in "ab"])
    lead = Member("lead", model=ScriptedModel(orders, lambda messages: messages[-1].text))
    flaky, b = Member("a", model=ScriptedModel((a := Hold()).before("no"), "second try")), Hold()
    async with rig.running(team_of(lead, flaky, worker("b", b), formation="hierarchical")) as run:
        await a.reached.wait()
        await rig.stop("a")
        await rig.until("member_error")
        await rig.retry("a")
        await rig.until("member_retry")
        b.released.set()
        assert "second try" in (result := (await run)["result"])

    assert "stopped" not in result


async def test_a_member_that_waits_on_its_second_try_can_be_stopped_again(rig):
    team = team_of(worker("a", Hold(), policy={"work": "ask"}))
    for input in (TASK, None):
        assert requests(await rig.invoke(team, input))
        await rig.stop("a")
        with pytest.raises(TeamError, match="a person stopped it"):
            await rig.invoke(team, None)


def publisher(hold, published):
    async def publish(item):
        published.append(item)
        return await hold.work()

    return publish


@pytest.mark.parametrize("formation", ["parallel", "pipeline"])
async def test_a_stopped_member_begins_no_further_item_until_the_run_is_resumed(rig, formation):
    hold, published = Hold(), []
    team = team_of(publisher(hold, published), formation=formation, limits=Limits(max_parallel=1))
    async with rig.running(team, {"items": [*"xyz"]}) as run:
        await hold.reached.wait()
        await rig.stop("publish")
        await rig.until("member_stop")
        hold.released.set()
        with pytest.raises(TeamError, match="a person stopped it"):
            await run

    assert published == ["x"]
    assert (await rig.invoke(team, None))["team_output"]["items"] == ["worked"] * 3
    assert published == [*"xyz"]


async def test_a_retry_takes_up_all_the_items_of_a_stopped_member(rig):
    hold, other, published = Hold(), Hold(), []
    team = team_of(publisher(hold, published), worker("b", other), limits=Limits(max_parallel=2))
    async with rig.running(team, {"items": [*"xyz"]}) as run:
        await hold.reached.wait()
        await rig.stop("publish")
        await rig.until("member_stop")
        hold.released.set()
        await rig.until("member_error", 2)
        await rig.retry("publish")
        await rig.until("member_completed", 2)
        other.released.set()
        await run

    assert published == [*"xz"]


async def test_a_stop_holds_although_the_item_that_its_sender_saw_has_ended(rig):
    first, second = Hold(), Hold()
    model = ScriptedModel(first.before("x"), second.before("y"), "z")
    team = team_of(Member("a", model=model), limits=Limits(max_parallel=1))
    async with rig.running(team, {"items": [*"xyz"]}) as run:
        await first.reached.wait()
        earlier = await rig.runs.journal(await rig.runs.find())
        first.released.set()
        await second.reached.wait()
        await steering.order(earlier, "stop", "a")
        with pytest.raises(TeamError, match="a person stopped it"):
            await run

    assert (len(model.calls), second.ends) == (2, 0)


@pytest.mark.parametrize("is_replayed", [False, True])
async def test_a_member_that_was_stopped_among_its_calls_remembers_them(rig, is_replayed):
    def pay(to: str) -> str:
        """Pay."""
        return f"Paid {to}."

    def recall(messages):
        return " | ".join(message.text[:30] for message in messages if message.type == "tool")

    orders = call("delegate", assignments=[{"member_id": "a", "task": "Pay both."}])
    pause = [call("pay", to="lead")] * is_replayed
    lead = ScriptedModel(
        orders,
        *pause,
        call("delegate", assignments=[{"member_id": "a", "task": "Go on.", "replaces": "d1"}]),
        "done",
    )
    model = ScriptedModel([call("pay", to="x"), call("pay", to="y")], recall)
    options = {"tools": [pay], "policy": {"pay": lambda a: "allow" if a["to"] == "x" else "ask"}}
    members = Member("lead", model=lead, **options), Member("a", model=model, **options)
    team = team_of(*members, formation="hierarchical")
    await rig.invoke(team)
    await rig.stop("a")
    if waiting := requests(output := await rig.invoke(team, None)):
        await rig.invoke(team, answer(output, approve(*waiting)))

    assert recall(model.calls[-1].messages) == "Paid x. | This call waited for a person'"
