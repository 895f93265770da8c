"""Scripted models that forget tools, answer in prose, repeat themselves, or cannot go on."""

import asyncio
import itertools
import json
import re

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.portfolio.scripts import TASK, declare, portfolio, propose, share, solve, worker
from tests.portfolio.test_formation import CONFIG, RETURN, decisions, probe, prompts, run
from tests.support.loopback import HttpError, Loopback
from victor import Member, TeamError, UnifiedTeamCoordinator, answer, approve, requests
from victor.testing import ScriptedModel, call

ANSWER = share("the cache", answers=True)


def once(steps):
    """For the team's first stint only."""
    return lambda seen: [] if "News" in seen.text else steps


def judged_by(model, *members, teams="ab", **options):
    judge = Member("judge", model=model)
    return portfolio([*members, judge], teams, RETURN, verifier="judge", check=None, **options)


async def test_teams_that_state_the_cause_in_prose_are_reminded_to_share_it():
    def heed(seen):
        return ANSWER(seen) if "call share_finding" in seen.last else "Done."

    steps = ["It is the cache.", heed]
    assert (await portfolio([worker(a=steps, b=steps)], "ab").ainvoke(TASK))[
        "result"
    ] == "the cache"


async def test_the_last_team_is_reminded_if_it_forgot_to_mark_its_answer():
    member = worker(a=[share("the cache"), "So it is the cache.", ANSWER])
    assert (await portfolio([member], "a").ainvoke(TASK))["result"] == "the cache"


async def test_a_nested_team_is_reminded_in_a_further_stint():
    inner = worker(a=lambda seen: [ANSWER] if "A reply is not judged" in seen.text else ["Cache."])
    lab = UnifiedTeamCoordinator("pipeline", [inner], name="lab")
    assert (await portfolio([lab], "a").ainvoke(TASK))["result"] == "the cache"


async def test_each_resume_gives_idle_teams_one_stint_with_their_work_notes_and_evidence():
    record = call("record_evidence", summary="A stale row.", content="id=7")
    member = worker(a=once([declare("Is it stale?"), record, "Look at row 7 next."]))
    app = portfolio([member], "a").graph(InMemorySaver())
    for given, calls in ((TASK, 4), (None, 6), (None, 8)):
        with pytest.raises(TeamError, match="no answer was verified"):
            await app.ainvoke(given, CONFIG)
        assert len(member.model.calls) == calls
    for kept in ("w1 of a (running): Is it stale?", "e1: A stale row.", "Look at row 7 next."):
        assert kept in prompts(member)[-1]


async def test_a_parrot_is_no_independent_support():
    record = call("record_evidence", summary="Hearsay.", content="f1 says so")
    parrot = [declare("again"), record, share("It is the cache.", evidence=["e1"], supports="f1")]
    member = worker(
        a=once([share("It is the cache.", to=["b"])]),
        b=lambda seen: parrot if "f1 was sent" in seen.text else [],
    )
    output, _ = await run(portfolio([member], "ab", RETURN))
    first, second = output["portfolio"]["findings"]
    assert (first["support"], second["evidence"], second["depends_on"]) == ([], ["e1"], ["f1"])


async def test_work_is_handed_over_though_its_team_replied_that_it_waits():
    split = propose("split", "a", "xy", open_work="hand_over")
    member = worker(a=[declare("rows", scope=["db"]), split, "I wait."], x=[ANSWER])
    app = portfolio([member], "a").graph(InMemorySaver())
    (request,) = requests(paused := await app.ainvoke(TASK, CONFIG))
    assert request["args"]["acceptance"] == "It names the cache."
    assert request["args"]["replaces"][0]["approach"] == "try a"
    assert request["args"]["displaces"][0].startswith("w1 of a")
    output = (await app.ainvoke(answer(paused, approve(request)), CONFIG))["team_output"]
    assert output["portfolio"]["decisions"][0]["fates"] == {"w1": "handed to x with its scope"}


async def test_two_methods_on_the_tasks_question_both_go_on_without_a_decider():
    both, asked = asyncio.Barrier(2), []

    async def meet(seen):
        assert '"status":"reserved"' in seen.last
        await both.wait()
        return ANSWER(seen)

    a, b = ([declare(TASK["task"], method=f"Read the {x}."), meet] for x in ("logs", "code"))
    output, shown = await run(portfolio([worker(a=a, b=b)], "ab", decider=asked.append))
    assert (output["status"], asked, shown["Conflicts"][0][1]) == ("completed", [], "compete")


async def test_with_nobody_to_ask_a_proposal_is_refused_and_the_run_goes_on():
    member = worker(
        a=lambda s: [ANSWER] if "Nobody can" in s.text else [propose("split", "a", "xy")]
    )
    output, _ = await run(portfolio([member], "a"))
    assert output["status"] == "completed"
    assert decisions(output) == [("split a into x, y", "denied", "nobody")]


@pytest.mark.parametrize(
    "denial",
    [
        share("It is the database", contradicts="f1"),
        share("It is not the cache", answers=True),
        share("It isn't the cache.", answers=True),
    ],
)
async def test_a_verifier_that_accepts_both_sides_completes_nothing(denial):
    judging, disputed = asyncio.Event(), asyncio.Event()

    async def judge(messages):
        judging.set()
        await disputed.wait()
        return {"accepted": True}

    async def dispute(seen):
        await judging.wait()
        return denial(seen)

    b = [dispute, lambda _: disputed.set() or "Done."]
    member = worker(a=once([share("It is the cache", answers=True)]), b=once(b))
    output, _ = await run(judged_by(ScriptedModel.always(judge), member))
    assert [finding["state"] for finding in output["portfolio"]["findings"]] == ["verified"] * 2
    assert output["status"] == "not_accepted"
    assert "f1 and f2 contradict each other" in output["error"]


async def test_two_busy_teams_can_use_all_calls_and_are_warned_in_time():
    def look(row: int) -> str:
        """Look at a row."""
        return "nothing"

    rows = itertools.count()
    busy = [lambda _: call("look", row=next(rows))] * 200
    member = worker(tools=[look], a=busy, b=busy)
    output = (await portfolio([member], "ab", RETURN).ainvoke(TASK))["team_output"]
    assert (output["usage"]["model_calls"], output["portfolio"]["unallocated"]) == (200, 0)
    for team in "ab":
        own = [sent for sent in member.model.calls if f"team: {team}\n" in sent.messages[1].text]
        warned = ["Share what you have found now" in sent.messages[-1].text for sent in own]
        assert warned[-5:] == [True] * 5
        assert not any(warned[:-15])


async def test_an_invalid_operation_is_stopped_after_three():
    member = worker(a=[share("So.", intent="w9")] * 50)
    output, _ = await run(portfolio([member], "a", RETURN))
    assert (output["status"], len(member.model.calls)) == ("failed", 3)


async def test_an_answer_that_is_repeated_is_judged_once():
    judge = ScriptedModel.always({"accepted": False, "reason": "No."})
    member = worker(a=[ANSWER] * 50)
    output, _ = await run(judged_by(judge, member, teams="a"))
    assert (output["status"], len(member.model.calls), len(judge.calls)) == ("failed", 4, 1)


async def test_nulls_and_a_name_in_place_of_a_list_are_understood():
    sloppy = share("the cache", answers=True, to="b", sources="", supports=None, evidence=None)
    _, shown = await run(portfolio([worker(a=[sloppy])], "ab"))
    assert shown["Findings"][0][-1].startswith("b: ")


async def test_a_team_hears_that_its_answer_fell_and_is_not_asked_to_share_it_again():
    def until_told(seen):
        return "I wait." if "There is news" in seen.last else call("probe")

    first = [share("the clock", answers=True), *[until_told] * 30]
    member = worker(tools=[probe], a=lambda s: [ANSWER] if "That is not it" in s.text else first)
    assert (await portfolio([member], "a").ainvoke(TASK))["result"] == "the cache"
    assert not any("A reply is not judged" in sent for sent in prompts(member))


async def test_evidence_quotes_the_last_call_of_a_tool_for_the_verifier():
    record = call("record_evidence", summary="A probe.", call="probe")
    steps = [call("probe"), record, share("the cache", answers=True, evidence=["e1"])]
    judge = ScriptedModel({"accepted": True})
    await run(judged_by(judge, worker(tools=[probe], a=steps), teams="a"))
    assert "The recorded result of probe({}):\nseen" in judge.calls[0].messages[-1].text


async def test_a_function_still_reads_a_refusal_as_an_outcome():
    async def solver(task, ctx):
        work = {"expected_version": 0, "question": "Why?", "method": "Look."}
        outcome = json.loads(await ctx.use("declare", "declare_work", work))
        return await ctx.use(
            "share", "share_finding", {"claim": outcome["status"], "answers": True}
        )

    assert (await portfolio([solver], check=lambda _: True).ainvoke(TASK))["result"] == "stale"


async def test_grounds_reach_a_recipient_whole_and_through_read_more_after_a_resume():
    reasoning, faults = "Because. " * 300 + "The end.", [ValueError("down")]

    def read_on(seen):
        ref, start = re.search(r"ref='(\w+)', start=(\d+)", seen.text).groups()
        return call("read_more", ref=ref, start=int(start))

    def b(seen):
        if "f1 was sent" not in seen.text:
            return []
        late = lambda _: faults.pop() if faults else read_on(seen)  # noqa: E731
        return [call("read_portfolio"), late, ANSWER]

    finding = share("Slow.", reasoning=reasoning, sources=["db.log"], to=["b"])
    member = worker(a=once([declare("Is it slow?", method="Time it."), finding]), b=b)
    app = portfolio([member], "ab").graph(InMemorySaver())
    with pytest.raises(TeamError, match="down"):
        await app.ainvoke(TASK, CONFIG)
    reported = (await app.ainvoke(None, CONFIG))["team_output"]["portfolio"]["findings"][0]
    sent = member.model.calls[-2].messages
    assert all(text in sent[1].text for text in ("Time it.", reasoning, "db.log"))
    assert sent[-1].text.endswith("The end.\nSources: db.log")
    grounds = reported["method"], reported["reasoning"], reported["sources"]
    assert grounds == ("Time it.", reasoning, ["db.log"])


async def test_teams_that_are_blocked_or_refused_by_their_provider_hold_nobody_back():
    with Loopback(always=HttpError(400, "The request is malformed.")) as server:
        members = [
            Member("broken", model=server.model("openai")),
            worker("stuck", stuck=["<blocked>I have no logs.</blocked>"]),
            worker("slow", slow=lambda seen: [ANSWER] if "was resumed" in seen.text else []),
        ]
        app = portfolio(members).graph(InMemorySaver())
        with pytest.raises(TeamError, match=r"malformed.*I have no logs"):
            await app.ainvoke(TASK, CONFIG)
        assert (await app.ainvoke(None, CONFIG))["result"] == "the cache"
    assert "ended early: member 'stuck' failed: it is blocked" in prompts(members[1])[-1]


async def test_a_blocked_verifier_tells_the_team_what_it_lacks():
    def script(seen):
        return [share("the cache, see t.py" if "Which test?" in seen.text else "x", answers=True)]

    judge = ScriptedModel("<blocked>Which test?</blocked>", {"accepted": True})
    output, _ = await run(judged_by(judge, worker(a=script), teams="a"))
    assert (output["status"], output["portfolio"]["answer"]) == ("completed", "f2")


async def test_a_verifier_that_its_provider_refuses_is_asked_again_on_resume():
    with Loopback(HttpError(400, "No such model."), call("Judgement", accepted=True)) as server:
        members = [member := worker(a=[ANSWER]), Member("judge", model=server.model("openai"))]
        app = portfolio(members, "a", verifier="judge", check=None).graph(InMemorySaver())
        with pytest.raises(TeamError, match="No such model") as raised:
            await app.ainvoke(TASK, CONFIG)
        calls = len(member.model.calls)
        assert (await app.ainvoke(None, CONFIG))["result"] == "the cache"
    assert (raised.value.status, len(member.model.calls)) == ("failed", calls)


async def test_a_decider_that_gives_no_verdict_leaves_the_teams_as_they_are():
    member = worker(
        a=lambda s: solve() if "not applied" in s.text else [propose("split", "a", "xy")]
    )
    boss = Member("boss", model=ScriptedModel.always("Sounds good to me."))
    output, _ = await run(portfolio([member, boss], "a", decider="boss"))
    assert (output["status"], decisions(output)[0][1]) == ("completed", "denied")


async def test_intents_and_sharing_can_be_switched_off():
    member = worker(tools=[probe], a=[share("A secret.", to=["b"])], b=[call("read_portfolio")] * 4)
    await run(portfolio([member], "ab", RETURN, intents=False, sharing=False))
    assert not any("A secret." in sent for sent in prompts(member) if "team: b" in sent)
    assert not any("declare_work" in sent for sent in prompts(member))
    assert "declare_work" not in member.model.calls[0].tools
