import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.portfolio.scripts import TASK, always, declare, portfolio, propose, share, solve, worker
from victor import (
    Limits,
    Member,
    TeamError,
    answer,
    approve,
    reject,
    requests,
)
from victor.portfolio.tables import tables
from victor.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "t"}}
RETURN = {"on_failure": "return"}


async def run(team):
    """The portfolio's report, and its tables by title."""
    streamed = [part async for part in team.astream(TASK, stream_mode=["custom", "values"])]
    shown = tables(action for mode, action in streamed if mode == "custom")
    output = streamed[-1][1]["team_output"]
    assert (
        sum(use["model_calls"] for use in output["portfolio"]["usage"].values())
        == (output["usage"]["model_calls"])
    )
    return output, {table.title: table.rows for table in shown}


def decisions(output):
    return [(d["change"], d["state"], d["decider"]) for d in output["portfolio"]["decisions"]]


def prompts(member):
    return ["\n".join(message.text for message in sent.messages) for sent in member.model.calls]


def probe() -> str:
    """Run an experiment."""
    return "seen"


async def test_a_fixed_portfolio_runs_its_teams_at_once_and_ends_on_a_verified_answer():
    together, met = asyncio.Barrier(2), set()

    async def meet(seen):
        # A team that finishes first may get a further stint, in which it is alone.
        if seen.team not in met:
            met.add(seen.team)
            await together.wait()
        return call("probe")

    member = worker(tools=[probe], a=[meet, *solve("the clock")], b=[meet, *solve()])
    assert (await portfolio([member], "ab", adaptive=False).ainvoke(TASK))["result"] == "the cache"
    assert "propose_change" not in member.model.calls[0].tools


async def test_agreement_is_not_completion():
    def script(seen):
        return [] if "is contradicted. That is not it." in seen.text else solve("the clock")

    with pytest.raises(TeamError, match="no answer was verified") as raised:
        await portfolio([worker(a=script, b=script)], "ab").ainvoke(TASK)
    assert raised.value.status == "not_accepted"
    assert len(raised.value.outcome["portfolio"]["open_questions"]) == 2


async def test_a_person_decides_by_default_while_other_teams_go_on():
    member = worker(
        a=[propose("split", "a", "xy")], b=[declare("logs"), share("Quiet.")], y=solve()
    )
    app = portfolio([member], "ab").graph(InMemorySaver())
    paused = await app.ainvoke(TASK, CONFIG)
    (request,) = requests(paused)
    assert (request["name"], request["args"]["kind"]) == ("apply_change", "split")
    assert len(member.model.calls) == 2 + 3

    output = (await app.ainvoke(answer(paused, approve(request)), CONFIG))["team_output"]
    assert decisions(output) == [("split a into x, y", "applied", "person")]
    (decision,) = output["portfolio"]["decisions"]
    assert decision["resources"] == {"a@1": -48, "x@1": 24, "y@1": 24}
    assert sum("team: a\n" in sent or "team: b\n" in sent for sent in prompts(member)) == 5


async def test_a_rejection_reaches_the_proposer_with_its_reason():
    def script(seen):
        return solve() if "not applied. Too soon." in seen.text else [propose("split", "a", "xy")]

    app = portfolio([worker(a=script)], "a").graph(InMemorySaver())
    paused = await app.ainvoke(TASK, CONFIG)
    done = await app.ainvoke(answer(paused, reject(requests(paused)[0], "Too soon.")), CONFIG)
    assert decisions(done["team_output"]) == [("split a into x, y", "denied", "person")]


async def test_changing_the_goal_takes_a_waiting_proposal_back():
    def script(seen):
        return solve() if "is now: Name it." in seen.text else [propose("split", "a", "xy")]

    saver = InMemorySaver()
    assert requests(await portfolio([worker(a=script)], "a").graph(saver).ainvoke(TASK, CONFIG))
    changed = portfolio([worker(a=script)], "a", acceptance="Name it.").graph(saver)
    done = await changed.ainvoke(None, CONFIG)
    assert decisions(done["team_output"]) == [("split a into x, y", "stale", "")]


async def test_a_decision_waits_while_its_model_is_down():
    member = worker(a=[propose("split", "a", "xy")], x=solve())
    boss = Member("boss", model=ScriptedModel(ValueError("down"), {"accepted": True}))
    app = portfolio([member, boss], "a", decider="boss").graph(InMemorySaver())
    with pytest.raises(TeamError, match="down") as raised:
        await app.ainvoke(TASK, CONFIG)
    assert decisions(raised.value.outcome) == [("split a into x, y", "pending", "")]
    done = await app.ainvoke(None, CONFIG)
    assert decisions(done["team_output"]) == [("split a into x, y", "applied", "boss")]


async def test_nobody_is_asked_about_a_change_that_would_widen_a_team():
    into = [{"team": "x", "approach": "x", "members": ["b"]}]
    grab = call("propose_change", expected_version=3, kind="create", why="More.", into=into)

    member = worker("a", a=lambda seen: solve() if "must be among: a" in seen.text else [grab])
    output, _ = await run(portfolio([member, worker("b")]))
    assert decisions(output) == [("create x", "denied", "")]


async def test_a_policy_can_pass_a_decision_to_a_person():
    team = portfolio([worker(a=[propose("split", "a", "xy")])], "a", decider=lambda request: None)
    assert requests(await team.graph(InMemorySaver()).ainvoke(TASK, CONFIG))


async def test_an_unclear_overlap_is_ruled_on_once_and_the_team_goes_on():
    declared, asked = asyncio.Event(), []

    async def second(seen):
        await declared.wait()
        return declare("does the cache hold old rows")(seen)

    def script(seen):
        return (
            [second, share("the cache", answers=True)] if "is distinct" in seen.text else [second]
        )

    first = [declare("does the cache hold stale rows"), lambda _: declared.set() or share("No.")(_)]
    team = portfolio([worker(a=first, b=script)], "ab", decider=lambda r: not asked.append(r))
    _, shown = await run(team)
    assert [request["name"] for request in asked] == ["allow_overlap"]
    assert shown["Conflicts"] == (("c1", "overlap", "b and w1", "allowed", "policy"),)


@pytest.mark.parametrize("how", ["retask", "lease"])
async def test_a_scope_passes_on_only_after_its_old_writer_has_stopped(how):
    writing, challenged, log = asyncio.Event(), asyncio.Event(), []

    async def write(team: str) -> str:
        """Write to the database."""
        log.append(f"{team} starts")
        writing.set()
        await challenged.wait()
        log.append(f"{team} ends")
        return "written"

    async def challenge(seen):
        await writing.wait()
        if how == "lease":
            return declare("mend", scope=["db"])(seen)
        return propose("retask", "a", "a", open_work="stop")(seen)

    async def until_fenced(seen):
        if how == "retask" and "a (draining" not in seen.text:
            return call("read_portfolio")
        challenged.set()
        return "Done."

    def old(seen):
        if "w1 of a (relinquished" not in seen.text:
            return [declare("fill", scope=["db"]), *[call("write", team="old")] * 2]
        return new if how == "retask" else []

    def rival(seen):
        return new if "scope is free" in seen.text else [challenge, *[until_fenced] * 30]

    new = [
        declare("mend", scope=["db"]),
        call("write", team="new"),
        share("the cache", answers=True),
    ]
    member = worker(tools=[write], a=old, b=rival)
    await run(portfolio([member], "ab", lease=0 if how == "lease" else 600, decider=always))
    assert log == ["old starts", "old ends", "new starts", "new ends"]


async def test_a_merged_team_does_not_join_its_members_tools():
    def shell() -> str:
        """Run anything."""
        raise AssertionError("The reader must not reach this.")

    reader = worker(
        "reader", reader=[propose("merge", ["reader", "coder"], "m")], m=[call("shell")]
    )
    coder = worker("coder", tools=[shell], m=solve())
    output, shown = await run(portfolio([reader, coder], decider=always, reserve=1))
    assert output["status"] == "completed"
    assert shown["Teams"][-1][:4] == ("m", "m@1", "active", "reader, coder")
    assert "There is no tool 'shell'" in prompts(reader)[-1]


async def test_a_team_stops_only_when_no_call_is_left_and_a_larger_budget_resumes_it():
    member = worker(
        tools=[probe], a=[*[call("probe")] * 6, *solve()], b=[declare("q"), share("No.")]
    )
    saver = InMemorySaver()
    with pytest.raises(TeamError, match="a ran out of budget on: try a") as raised:
        await portfolio([member], "ab", budget=9).graph(saver).ainvoke(TASK, CONFIG)
    teams = raised.value.outcome["portfolio"]["teams"]
    assert (teams["a"]["spent"], teams["b"]["spent"]) == (6, 3)
    done = await portfolio([member], "ab", budget=30).graph(saver).ainvoke(None, CONFIG)
    assert done["result"] == "the cache"


async def test_the_runs_limit_binds_whatever_the_budget():
    member = worker(tools=[probe], a=[call("probe")] * 50, b=[call("probe")] * 50)
    settings = {"limits": Limits(max_model_calls=7, max_parallel=1), **RETURN}
    output, _ = await run(portfolio([member], "ab", settings, budget=100))
    assert (output["status"], len(member.model.calls)) == ("limit_reached", 7)


async def test_a_failed_team_is_tried_again_only_on_resume():
    faults = [ValueError("down")]
    member = worker(a=lambda seen: [faults.pop()] if faults else solve())
    app = portfolio([member], "a").graph(InMemorySaver())
    with pytest.raises(TeamError, match="down"):
        await app.ainvoke(TASK, CONFIG)
    usage = (await app.ainvoke(None, CONFIG))["team_output"]["portfolio"]["usage"]
    assert usage["failed"]["model_calls"] == 1


@pytest.mark.parametrize("blind", [True, False])
async def test_a_verifier_can_be_blind_to_the_producers_reasoning(blind):
    member = worker(a=[declare("q"), share("the cache", answers=True, reasoning="A hunch.")])
    judge = Member("judge", model=ScriptedModel({"accepted": True}))
    await run(portfolio([member, judge], "a", verifier="judge", check=None, blind=blind))
    assert "It names the cache." in prompts(judge)[0]
    assert ("A hunch." in prompts(judge)[0]) != blind


async def test_an_answer_under_dispute_is_judged_again_beside_the_contrary_evidence():
    judging, disputed = asyncio.Event(), asyncio.Event()

    async def judge(messages):
        judging.set()
        await disputed.wait()
        case = messages[-1].text
        holds = "## Claim\nthe cache" not in case or "It fails uncached." not in case
        return {"accepted": holds, "reason": "I looked."}

    async def later(seen):
        await judging.wait()
        return call("record_evidence", summary="A run.", content="It fails uncached.")

    dispute = share("Not the cache.", evidence=["e1"], contradicts="f1")
    b = [declare("q"), later, dispute, lambda _: disputed.set() or "Done."]
    member = worker(a=lambda seen: [] if "News" in seen.text else solve(), b=b)
    members = [member, Member("judge", model=ScriptedModel.always(judge))]
    output, _ = await run(portfolio(members, "ab", RETURN, verifier="judge", check=None))
    states = [finding["state"] for finding in output["portfolio"]["findings"]]
    assert (output["status"], states) == ("not_accepted", ["contradicted", "verified"])


async def test_a_finding_reaches_only_its_recipients():
    member = worker(a=[declare("q"), share("A secret.", to=["b"])], c=[call("read_portfolio")] * 6)
    _, shown = await run(portfolio([member], "abc", RETURN))
    told = {sent.split("team: ")[1][0] for sent in prompts(member) if "A secret." in sent}
    assert (told, shown["Findings"][0][-1]) == ({"a", "b"}, "b: delivered")


async def test_evidence_is_private_until_a_finding_brings_it():
    recorded = asyncio.Event()

    async def peek(seen):
        await recorded.wait()
        return call("read_evidence", id="e1")

    def finding(seen):
        recorded.set()
        return share("the cache", evidence=["e1"], to=["b"], verify=True)(seen)

    a = [declare("q"), call("record_evidence", summary="A log.", content="It says boo."), finding]
    c = [peek, declare("r"), share("Mine.", evidence=["e1"])]
    member = worker(a=lambda seen: [] if "News" in seen.text else a, b=[peek], c=c)
    judge = Member("judge", model=ScriptedModel({"accepted": True}))
    output, _ = await run(portfolio([member, judge], "abc", RETURN, verifier="judge"))
    assert {sent.split("team: ")[1][0] for sent in prompts(member) if "says boo" in sent} == {"b"}
    assert "It says boo." in prompts(judge)[0]
    assert [finding["state"] for finding in output["portfolio"]["findings"]] == ["verified"]


async def test_usage_is_split_by_what_each_call_went_on():
    def script(seen):
        if "News" not in seen.text:
            return []
        replica = [declare("logs", purpose="replicate", of="w1", uses=["f1"]), call("probe")]
        dropped = [declare("clock"), call("probe"), "<blocked>No clock.</blocked>"]
        return [declare("logs"), call("probe"), *replica, share("Quiet."), *dropped]

    def first(seen):
        steps = [declare("logs"), call("probe"), share("Quiet.", to=["b"])]
        return [] if "News" in seen.text else steps

    settings = {"limits": Limits(max_parallel=1), **RETURN}
    output, _ = await run(portfolio([worker(tools=[probe], a=first, b=script)], "ab", settings))
    calls = {use: total["model_calls"] for use, total in output["portfolio"]["usage"].items()}
    assert calls == {
        "independent": 5,
        "replication": 1,
        "repeats": 2,
        "communication": 5,
        "failed": 2,
    }


async def test_teams_of_functions_cannot_go_on_for_ever():
    async def nag(task, ctx):
        finding = {"claim": f"guess {len(task)}", "answers": True}
        return await ctx.use("offer", "share_finding", finding)

    output, _ = await run(portfolio([nag], team=RETURN, budget=5))
    assert len(output["portfolio"]["findings"]) == 5
    assert output["portfolio"]["uncovered"] == ["nag ran out of budget on: nag"]
