"""The shared plan: tasks that start as they become ready, and results that come one by one."""

import asyncio
import json

import pytest

from tests.contract.harness import stop_at_every_write
from tests.contract.stores import open_store
from tests.delegation.rig import (
    ACCEPT,
    OBJECT,
    WAIT,
    WAIT_ALL,
    Run,
    broken,
    charges,
    delegate,
    part,
    plan,
    play,
    remarks,
    saying,
    scripted,
    task,
    team_of,
    told,
)
from tests.support.fleet import until
from victor import Blocked, Limits, Member, answer, approve, requests
from victor.runs import Runs
from victor.streaming.lanes import RunState
from victor.testing import call


def send() -> str:
    """Send it."""
    return "sent"


def gated(id):
    return scripted(id, call("send"), "Sent.", tools=[send], policy={"send": "ask"})


def states(output):
    return {entry["id"]: entry["status"] for entry in output["plan"]}


def handed(lead):
    results = [result for result in told(lead) if isinstance(result, dict) and "results" in result]
    return [[slot["task_id"] for slot in result["results"]] for result in results]


def held(event, reply="done"):
    async def step(messages):
        await event.wait()
        return reply

    return step


def releasing(event, reply):
    async def step(messages):
        event.set()
        return reply

    return step


async def test_a_slow_member_holds_back_neither_other_tasks_nor_the_supervisor():
    go, run = asyncio.Event(), Run()
    tasks = task("slow", "a"), task("first", "b"), task("last", None, "slow", "first")
    more = plan(task("more", "b", "first"))
    lead = scripted("lead", plan(*tasks), WAIT, more, WAIT, releasing(go, WAIT_ALL), "Done.")
    a, b = scripted("a", held(go, "Slowly."), "Last."), scripted("b", "First.", "More.")
    output = await run.go(team_of(lead, a, b))

    assert told(lead)[0] == {"running": ["slow", "first"], "waiting": ["last"]}
    assert handed(lead) == [["first"], ["more"], ["slow", "last"]]
    assert a.model.calls[-1].messages[-1].text == (
        "Do last.\n\n## Result of slow, by a\nSlowly.\n\n## Result of first, by b\nFirst."
    )
    assert (set(states(output).values()), charges(output)) == ({"done"}, (10, 4, 4))
    steps = [e.data["status"] for e in run.of("register") if e.data["id"] == "last"]
    assert steps == ["waiting", "running", "done"]
    assert list(RunState(run.events).plan) == list(states(output))
    assert RunState(run.events).root.usage.as_data() == output["usage"]


@pytest.mark.parametrize("limits", [{"max_batch": 1}, {"limits": Limits(max_parallel=1)}, {}])
async def test_a_member_that_waits_for_a_person_holds_nobody_back(limits):
    tasks = task("ask", "a"), task("then", "b", "ask"), task("one", "b"), task("two", "b", "one")
    lead = scripted("lead", plan(*tasks), WAIT_ALL, "Done.")
    b, run = scripted("b", "One.", "Two.", "Then."), Run()
    team = team_of(lead, gated("a"), b, **limits)

    assert await run.go(team) is None
    assert len(b.model.calls) == 2
    output = await run.go(team, answer(run.state, *map(approve, requests(run.state))))
    assert handed(lead) == [["one", "two", "ask", "then"]]
    assert charges(output) == (8, 5, 4)


async def test_the_plan_goes_on_while_the_supervisor_waits_for_a_person():
    steps = [plan(task("one"), task("two", None, "one")), call("send")], WAIT, "Done."
    lead, a = scripted("lead", *steps, tools=[send], policy={"send": "ask"}), saying("a")
    run, team = Run(), team_of(lead, a)
    await run.go(team)
    assert len(a.model.calls) == 2
    await run.go(team, answer(run.state, *map(approve, requests(run.state))))
    assert (handed(lead), len(a.model.calls)) == ([["one", "two"]], 2)


async def test_a_resume_hands_over_results_in_the_order_in_which_they_came():
    go, run = asyncio.Event(), Run()
    steps = plan(task("one", "a"), task("two", "b")), WAIT, releasing(go, WAIT)
    lead = scripted("lead", *steps, ValueError("Outage."), "Done.")
    team = team_of(lead, scripted("a", held(go)), saying("b"))
    await run.go(team)
    await run.go(team, None)

    assert handed(lead) == [["two"], ["one"]]
    assert lead.model.calls[-1].messages == lead.model.calls[-2].messages


async def test_as_many_tasks_run_at_once_as_a_batch_holds():
    barrier, run = asyncio.Barrier(2), Run()
    lead = scripted("lead", plan(*(task(f"t{n}") for n in range(6))), WAIT_ALL, "Done.")
    await run.go(team_of(lead, *(saying(id, held(barrier)) for id in "abc"), max_batch=2))

    running, most = set(), 0
    for event in run.of("register"):
        (running.add if event.data["status"] == "running" else running.discard)(event.data["id"])
        most = max(most, len(running))
    assert (most, run.state["result"]) == (2, "Done.")


def blocked(task):
    raise Blocked("No password.")


@pytest.mark.parametrize("fails", [broken("a"), Member("a", agent=blocked)])
@pytest.mark.parametrize(
    ("remedy", "ending"),
    [
        ([plan(task("fetch", "b")), WAIT_ALL], "done"),
        ([delegate(b="Do fetch."), WAIT_ALL], "done"),
        (call("waive", delegation_id="fetch", reason="Optional."), "dropped"),
        (call("waive", delegation_id="d1", reason="Optional."), "dropped"),
    ],
)
async def test_what_comes_after_a_failure_waits_for_the_supervisor(fails, remedy, ending):
    tasks = plan(task("fetch", "a"), task("use", "b", "fetch"), task("ship", "b", "use"))
    lead, b = scripted("lead", tasks, WAIT_ALL, "Too early.", remedy, "Done."), saying("b")
    output = await play(lead, fails, b)

    assert told(lead)[1]["waiting"] == ["use", "ship"]
    assert "The task 'fetch' failed" in remarks(lead)[0]
    assert (output["status"], output["failures"]) == ("completed", [])
    assert states(output) == dict.fromkeys(["fetch", "use", "ship"], ending)
    assert (len(b.model.calls), len(output["waivers"])) == ((3, 0) if ending == "done" else (0, 1))


async def test_a_task_that_always_fails_is_not_planned_for_ever():
    output = await play(saying("lead", [plan(task("fetch", "a")), WAIT]), broken("a"))
    assert (output["status"], output["usage"]["delegations"]) == ("failed", 3)


@pytest.mark.parametrize(
    ("tasks", "problem"),
    [
        ([], "at least 1 item"),
        ([task("x"), task("x")], "Two tasks have the id 'x'"),
        ([task("x", "writter")], "Did you mean 'writer'?"),
        ([task("x", "critic")], "'critic' takes no tasks"),
        ([task("fetch"), task("x", None, "fech")], "Did you mean 'fetch'?"),
        ([task("x", None, "y"), task("y", None, "x")], "wait for each other"),
        ([task("x", None, "x")], "wait for each other"),
        ([task("e1")], "reserved"),
    ],
)
async def test_a_bad_plan_starts_nobody_and_costs_nothing(tasks, problem):
    lead = scripted("lead", plan(*tasks), "Done.")
    output = await play(lead, scripted("writer"), scripted("critic", ACCEPT), reviewers=["critic"])
    assert problem in told(lead)[0]
    assert (output["plan"], charges(output)) == ([], (3, 1, 1))


async def test_the_batch_rules_hold_beside_the_plan():
    go = asyncio.Event()
    refused = [delegate(a="Also."), delegate(critic="Review."), delegate(b="1", c="2")]
    refused += [plan(task("slow", "b")), call("waive", delegation_id="slow", reason="Slow.")]
    steps = plan(task("slow", "a")), refused, delegate(b="Beside."), releasing(go, WAIT), "Done."
    lead, critic = scripted("lead", *steps), scripted("critic", ACCEPT)
    members = scripted("a", held(go)), scripted("b", "B."), scripted("c"), critic
    output = await play(lead, *members, reviewers=["critic"], max_batch=2)

    problems = "is at work", "has tasks left", "At most 2", "running already", "nothing to waive"
    assert all(problem in text for problem, text in zip(problems, told(lead)[1:6], strict=True))
    assert (output["status"], output["usage"]["delegations"]) == ("completed", 3)


async def test_a_plan_that_does_not_fit_the_limits_starts_nobody():
    members = scripted("lead", plan(task("x"), task("y")), WAIT_ALL, "Done."), saying("a")
    run = Run()
    output = await run.go(team_of(*members, limits=Limits(max_delegations=1)))
    assert (output["status"], charges(output)) == ("limit_reached", (1, 0, 0))
    output = await run.go(team_of(*members, limits=Limits(max_delegations=2)), None)
    assert (output["status"], charges(output)) == ("completed", (5, 2, 2))


async def test_a_limit_that_is_reached_within_the_plan_stops_the_run_until_it_is_raised():
    lead = scripted("lead", plan(task("x"), task("y")), WAIT_ALL, "Done.")
    a, run = scripted("a", call("send"), "X.", "Y.", tools=[send]), Run()
    output = await run.go(team_of(lead, a, limits=Limits(max_tool_calls=2)))
    assert (output["status"], states(output)) == ("limit_reached", {"x": "done", "y": "waiting"})
    assert (await run.go(team_of(lead, a), None))["status"] == "completed"


async def test_workers_read_the_plan_leave_notes_and_propose_tasks():
    updates = [
        call("update_register", id="use", text="The format changed."),
        call("update_register", id="use", status="resolved"),
        call("update_register", kind="task", text="Mend the docs."),
    ]
    a = scripted("a", call("read_register"), updates, "Fetched.")
    first, adopt = plan(task("fetch", "a"), task("use", "b", "fetch")), plan(task("r3", "b"))
    lead, b = scripted("lead", first, WAIT_ALL, [adopt, WAIT], "Done."), saying("b")
    output = await play(lead, a, b)

    seen = [(e["id"], e["owner"], e["status"], e["after"]) for e in told(a)[0]["entries"]]
    assert seen == [("fetch", "a", "running", []), ("use", "b", "waiting", ["fetch"])]
    assert "done once its owner answers" in told(a)[2]
    assert part(b.model.calls[0].messages[-1]).startswith("Do use.")
    assert "a: The format changed." in b.model.calls[0].messages[-1].text
    assert "Mend the docs." in lead.model.calls[2].messages[-1].text
    assert states(output) == {"fetch": "done", "use": "done", "r3": "done"}


async def test_a_supervisor_that_never_waits_is_handed_the_results_before_it_may_finish():
    lead = scripted("lead", plan(task("x"), task("y", None, "x")), "I will wait.", "Done.")
    output = await play(lead, scripted("a", "Ex.", "Why."))
    assert all(text in remarks(lead)[0] for text in ("Ex.", "Why."))
    assert output["members"]["lead"]["result"] == "Done."


async def test_numbers_serve_as_ids_and_a_function_gets_no_task_by_chance():
    tasks = plan(task(1), task(2), task(3, None, 1))
    output = await play(scripted("lead", tasks, WAIT_ALL, "Done."), broken("deploy"), saying("a"))
    assert {(entry["owner"], entry["status"]) for entry in output["plan"]} == {("a", "done")}


@pytest.mark.parametrize("waits", [WAIT_ALL, "I will wait."])
async def test_a_persons_message_ends_a_wait_so_that_the_plan_can_change(waits):
    go, is_waiting, run = asyncio.Event(), asyncio.Event(), Run()

    async def slow(messages):
        await is_waiting.wait()
        await Runs.on(run.saver).send(await Runs.on(run.saver).find(), "Do not ship.")
        await go.wait()
        return "Built."

    drop = call("waive", delegation_id="ship", reason="The user said so.")
    tasks = plan(task("build"), task("ship", None, "build"))
    steps = tasks, releasing(is_waiting, waits), drop, releasing(go, WAIT), "Done."
    lead = scripted("lead", *steps)
    output = await run.go(team_of(lead, scripted("a", slow)))

    assert "Do not ship." in lead.model.calls[2].messages[-1].text
    assert (states(output), run.state["result"]) == ({"build": "done", "ship": "dropped"}, "Done.")


async def test_a_supervisor_that_only_waits_is_stopped():
    output = await play(saying("lead", WAIT), saying("a"))
    assert (output["status"], "No task is running" in output["error"]) == ("failed", True)


async def test_a_failed_supervisor_starts_nothing_more_and_abandons_nobody():
    run, fail = Run(), ValueError("Outage.")

    async def outlast(messages):
        await until(lambda: run.of("turn_error"))
        return "done"

    lead = scripted("lead", plan(task("x"), task("y", None, "x")), fail, WAIT_ALL, "Done.")
    team = team_of(lead, scripted("a", outlast, "Why."))
    output = await run.go(team)
    assert (output["status"], states(output)) == ("failed", {"x": "done", "y": "waiting"})
    assert states(await run.go(team, None)) == {"x": "done", "y": "done"}


async def test_a_nested_team_has_a_plan_of_its_own_each_time_it_is_asked():
    async def head(text, ctx):
        await ctx.use("plan", "plan_tasks", plan(task("x"), task("y", None, "x")).args)
        return len(json.loads(await ctx.use("wait", "wait_for_tasks", {"all": True}))["results"])

    lead = scripted("lead", plan(task("x"), task("y")), WAIT_ALL, "Done.")
    output = await play(lead, team_of(head, saying("a"), name="inner"))
    assert [slot["content"] for slot in told(lead)[1]["results"]] == ["2", "2"]
    assert list(states(output)) == ["x", "y"]
    assert list(states(output["teams"]["inner"])) == ["batch/2/inner/x", "batch/2/inner/y"]


def planned_team(world):
    """Who gets a task is fixed, and the supervisor's script does not depend on timing."""

    def member(id, *steps):
        def reply(messages):
            step = steps[sum(message.type == "ai" for message in messages)]
            return step(messages) if callable(step) else step

        model = world.model(id, reply, by_position=True)
        return Member(id, model=model, tools=[world.act, world.gated], policy={"gated": "ask"})

    def cite(messages):
        id = messages[-1].text.partition("[Call ids: act=")[2].partition("]")[0]
        assert id, "the call's id was lost"
        return call("record_evidence", summary="It ran.", call=id)

    def conclude(messages):
        results = "".join(message.text for message in messages if message.type != "ai")
        return str([results.count(f'"task_id":"{id}"') for id in ("x", "y", "z", "w", "bad")])

    tasks = task("x", "a"), task("y", "b"), task("z", "a", "x", "y"), task("w", "b", "z")
    drop = call("waive", delegation_id="bad", reason="Optional.")
    steps = plan(*tasks), "I will wait.", [plan(task("bad", "c")), WAIT, drop], "Draft.", conclude
    a = member("a", call("act", what="x"), cite, "X.", call("act", what="z"), "Z.")
    b = member("b", call("gated", what="y"), "Y.", call("act", what="w"), "W.")
    c, critic = member("c", "<blocked>No key.</blocked>"), member("critic", OBJECT, ACCEPT)
    return team_of(member("lead", *steps), a, b, c, critic, reviewers=["critic"])


@pytest.mark.exhaustive
async def test_a_plan_survives_a_stop_at_any_write(tmp_path):
    async with open_store("victor", tmp_path / "store.db") as store:
        assert await stop_at_every_write(planned_team, store) > 20
