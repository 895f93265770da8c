import asyncio
import json
import re

import pytest
from langchain.agents.middleware import PIIMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langgraph.graph import START, MessagesState, StateGraph

from tests.delegation.rig import (
    ACCEPT,
    Run,
    charges,
    delegate,
    orders,
    part,
    play,
    saying,
    scripted,
    statuses,
    submit,
    team_of,
    told,
)
from victor import (
    ConfigurationError,
    Hierarchical,
    Limits,
    Member,
    UnifiedTeamCoordinator,
)
from victor.journal.records import Charged, MemberEnded, MemberStarted
from victor.streaming.lanes import RunState
from victor.testing import ScriptedModel, call


async def test_a_batch_overlaps_and_reports_in_the_order_asked():
    barrier, last_is_done = asyncio.Barrier(3), asyncio.Event()

    def worker(id):
        async def reply(messages):
            await barrier.wait()
            if id == "c":
                last_is_done.set()
            await last_is_done.wait()
            return f"{id} did {part(messages[-1])}"

        return saying(id, reply)

    lead, run = scripted("lead", delegate(b="two", a="one", c="three"), "All done."), Run()
    output = await run.go(team_of(lead, *map(worker, "abc")))

    slot = {"status": "completed", "objection_kind": None, "content_truncated": False}
    results = [
        {"delegation_id": "d1", "member_id": "b", "content": "b did two", **slot},
        {"delegation_id": "d2", "member_id": "a", "content": "a did one", **slot},
        {"delegation_id": "d3", "member_id": "c", "content": "c did three", **slot},
    ]
    assert told(lead) == [{"batch_id": "b1", "results": results}]
    assert run.state["result"] == "All done."
    assert charges(output) == (5, 3, 3)
    kinds = [
        type(r) for r in await run.records() if type(r) in (Charged, MemberStarted, MemberEnded)
    ]
    assert kinds == [MemberStarted, Charged, *[MemberStarted] * 3, *[MemberEnded] * 4]
    labels = [dict(event.labels) for event in run.events if event.member == "a"]
    assert len(labels) > 3
    story = [
        e.data.get("text", e.member) for e in run.events if e.kind in ("progress", "member_start")
    ]
    ended = "batch 1: b completed, a completed, c completed"
    assert story == ["lead", "batch 1: b, a, c", "b", "a", "c", ended]
    assert all(label == {"batch_id": "b1", "delegation_id": "d2"} for label in labels)


async def test_the_lanes_count_a_batch_as_the_limits_do():
    lead, run = scripted("lead", delegate(a="one", b="two"), "All done."), Run()
    output = await run.go(team_of(lead, scripted("a", "One."), scripted("b", "Two.")))

    lanes = RunState(run.events)
    assert charges(output) == (4, 2, 2)
    assert lanes.root.usage.as_data() == output["usage"]
    assert lanes.lanes["lead"].usage.as_data() == output["members"]["lead"]["usage"]


class Listening(ScriptedModel):
    """Keeps the tools' descriptions, which `calls` leaves out."""

    offered: list = []  # noqa: RUF012

    def bind_tools(self, tools, **options):
        self.offered.extend(tool["function"] for tool in tools)
        return super().bind_tools(tools, **options)


@pytest.mark.parametrize(
    ("max_batch", "max_parallel", "ceiling", "staff", "size"),
    [(3, 8, "", 5, 3), (9, 4, "", 5, 4), (9, 8, "2", 5, 2), (9, 2, "7", 5, 2), (3, 8, "", 1, 1)],
)
async def test_the_least_bound_sizes_a_batch(
    monkeypatch, max_batch, max_parallel, ceiling, staff, size
):
    monkeypatch.setenv("VICTOR_MAX_PARALLEL", ceiling)
    too_many, enough = (delegate(**{f"m{n}": "Go." for n in range(n)}) for n in (size + 1, size))
    lead = Member("lead", model=Listening(too_many, enough, "Done."))
    members = [saying(f"m{n}", description=f"Knows topic {n}.") for n in range(staff)]
    await play(lead, *members, max_batch=max_batch, limits=Limits(max_parallel=max_parallel))

    description = lead.model.offered[0]["description"]
    assert f"at most {size} in one call" in description
    assert "- m0: Knows topic 0." in description
    assert f"holds 1 to {size} assignments, not {size + 1}" in told(lead)[0]
    assert statuses(lead) == [["completed"] * size]


@pytest.mark.parametrize(
    ("assignments", "problem"),
    [
        ([], "holds 1 to 3"),
        ([("writer", "x"), ("writer", "y")], "'writer' can take one assignment at a time"),
        ([("coder", "x"), ("writter", "y")], "Did you mean 'writer'?"),
        ([("lead", "x")], "cannot delegate to 'lead'"),
        ([("writer", "x"), ("critic", "y")], "cannot share a batch"),
        ([("coder", "x"), ("writer", " \n")], "assignments.1.task"),
        ([("writer", "x", "d7")], "'d7' is not an open failure"),
        ([("critic", "x", "d1")], "cannot make up for failed work"),
    ],
)
async def test_a_bad_batch_starts_nobody_and_costs_nothing(assignments, problem):
    fields = "member_id", "task", "replaces"
    bad = call("delegate", assignments=[dict(zip(fields, a, strict=False)) for a in assignments])
    lead = scripted("lead", bad, submit("Done.", critic="Review."), "Done.")
    members = scripted("writer"), scripted("coder"), scripted("critic", ACCEPT)
    output = await play(lead, *members, reviewers=["critic"])

    assert problem in told(lead)[0]
    assert told(lead)[1]["batch_id"] == "b1"
    assert charges(output) == (4, 1, 1)


@pytest.mark.parametrize("limit", ["max_delegations", "max_tool_calls"])
async def test_a_batch_is_charged_whole_or_not_at_all(limit):
    members = scripted("lead", delegate(a="1", b="2"), "Done."), saying("a"), saying("b")
    run = Run()
    output = await run.go(team_of(*members, limits=Limits(**{limit: 1})))
    assert (output["status"], charges(output)) == ("limit_reached", (1, 0, 0))

    output = await run.go(team_of(*members, limits=Limits(**{limit: 2})), None)
    assert (output["status"], charges(output)) == ("completed", (4, 2, 2))


async def test_a_member_carries_on_its_own_transcript_and_sees_no_other():
    lead = scripted("lead", [delegate(a="first", b="secret"), delegate(a="second")], "Done.")
    a, run = scripted("a", "one", "two"), Run()
    await run.go(team_of(lead, a, saying("b", "private")))

    assert [part(m) for m in a.model.calls[-1].messages[1:]] == ["first", "one", "second"]
    events = [e.kind for e in run.events if e.member == "a" and e.kind.startswith("member_")]
    assert events == ["member_start", "member_completed"] * 2


async def test_a_worker_is_told_the_task_once_and_no_more_of_it_than_the_supervisor_passes_on():
    async def function(task, ctx):
        return await ctx.use("work", "delegate", orders(a="first"))

    steps = delegate(a="first"), delegate(a="second"), "Done."
    guarded = scripted("lead", *steps, middleware=[PIIMiddleware("email")])
    for lead, counts in ((scripted("lead", *steps), [1, 1]), (guarded, [1, 0]), (function, [0, 0])):
        a = saying("a")
        await Run().go(team_of(lead, a), {"task": "Refund a@example.com."})
        seen = "".join(message.text for message in a.model.calls[-1].messages)
        assert [seen.count("Refund"), seen.count("a@example.com")] == counts


async def test_long_content_is_cut_inside_whole_json_and_can_be_read_on():
    text = "".join(f'"{n}"\n' for n in range(4000))

    def read_on(messages):
        content = json.loads(messages[-1].text)["results"][0]["content"]
        ref, start = re.search(r"ref='(\w+)', start=(\d+)", content).groups()
        return call("read_more", ref=ref, start=int(start))

    lead = scripted("lead", delegate(a="long", b="short"), read_on, "Done.")
    await play(lead, saying("a", text), saying("b"))

    batch, rest = told(lead)
    assert [slot["content_truncated"] for slot in batch["results"]] == [True, False]
    assert batch["results"][0]["content"].partition("\n[Cut")[0] + rest == text


async def test_one_assignment_repeated_forever_ends_with_its_reason():
    output = await play(saying("lead", delegate(a="Again.")), saying("a"))

    assert (output["status"], charges(output)) == ("failed", (9, 3, 3))
    assert "has had this very task 3 times" in output["error"]


async def test_two_assignments_in_turn_are_bounded_too():
    lead = saying("lead", [delegate(a="Ping."), delegate(a="Pong.")])
    output = await play(lead, saying("a"))
    assert (output["status"], output["usage"]["delegations"]) == ("failed", 7)


async def test_a_task_may_recur_between_new_ones():
    rounds = [[delegate(a=f"Fix bug {n}."), delegate(b="Run the tests.")] for n in range(30)]
    output = await play(scripted("lead", *rounds, "Done."), saying("a"), saying("b"))
    assert (output["status"], output["usage"]["delegations"]) == ("completed", 60)


async def test_any_kind_of_member_can_work():
    graph = StateGraph(MessagesState)
    graph.add_node("say", lambda state: {"messages": [("ai", "from a graph")]})
    members = [
        Member("function", agent=lambda task: task.upper()),
        Member("graph", agent=graph.add_edge(START, "say").compile()),
        team_of(scripted("head", delegate(a="x"), "from a team"), saying("a"), name="team"),
        Member("toolless", model=GenericFakeChatModel(messages=iter(["from a model"]))),
    ]
    batch = delegate(function="hi", graph="x", team="x", toolless="x")
    lead = Member("lead", model=Listening(batch, "Done."))
    output = await play(lead, *members, max_batch=4)

    contents = [slot["content"] for slot in told(lead)[0]["results"]]
    assert contents == ["HI", "from a graph", "from a team", "from a model"]
    assert output["usage"]["delegations"] == 5
    lines = lead.model.offered[0]["description"].splitlines()[-4:]
    assert ["Does not see its earlier" in line for line in lines] == [True, False, True, False]


async def test_one_slot_is_enough_for_nested_supervisors_and_a_person():
    def send() -> str:
        """Send it."""
        return "sent"

    async def approver(request):
        return {"type": "approve"}

    sender = scripted("sender", call("send"), "Sent.", tools=[send], policy={"send": "ask"})
    inner = team_of(scripted("head", delegate(sender="x"), "Inner."), sender, name="inner")
    lead = scripted("lead", delegate(inner="x"), "Done.")
    output = await play(lead, inner, limits=Limits(max_parallel=1), approver=approver)
    assert (output["status"], told(sender)) == ("completed", ["sent"])


@pytest.mark.parametrize(
    ("options", "ids", "problem"),
    [
        ({"max_batch": 0}, "ab", "max_batch must be a whole number"),
        ({"reviewers": "b"}, "ab", "must be a list"),
        ({"reviewers": ["z"]}, "ab", "reviewer 'z' is not a member"),
        ({"reviewers": ["a"]}, "ab", "cannot both supervise and review"),
        ({"supervisor": "z"}, "ab", "supervisor 'z' is not a member"),
        ({}, "a", "nobody to supervise"),
    ],
)
def test_a_team_that_cannot_work_is_refused(options, ids, problem):
    with pytest.raises(ConfigurationError, match=problem):
        UnifiedTeamCoordinator(Hierarchical(**options), [saying(id) for id in ids])


async def test_a_team_cannot_supervise():
    with pytest.raises(ConfigurationError, match="Name a model or a function"):
        await play(UnifiedTeamCoordinator("pipeline", [scripted("a")]), scripted("b"))
