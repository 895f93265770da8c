import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from tests.teams.kit import CONFIG, TASK, Mail, says, team_of
from victor import (
    Member,
    OutcomeUnknown,
    Rejected,
    StepFailed,
    TeamError,
    answer,
    approve,
    edit,
    idempotent,
    reject,
    requests,
    respond,
)


class Score(BaseModel):
    points: int


def durable(*members):
    return team_of(*members, checkpointer=InMemorySaver())


def decide(team, paused, decision, *args, **kwargs):
    return team.invoke(answer(paused, decision(*requests(paused), *args, **kwargs)), CONFIG)


def test_a_blocking_function_has_steps_approvals_and_questions():
    mail = Mail()

    def clerk(task, ctx):
        ctx.step("first", mail.send_mail, {"to": "a"})
        to = ctx.approve("recipient", {"to": "b"})["to"]
        sent = ctx.step("second", mail.send_mail, {"to": to}, ask=True)
        return f"{sent}, {ctx.ask('sign', 'Signed by?')}"

    team = durable(clerk)
    paused = decide(team, team.invoke(TASK, CONFIG), edit, to="c")
    paused = decide(team, paused, approve)
    assert decide(team, paused, respond, "the desk")["result"] == "sent to c, the desk"
    assert mail.sent == ["a", "c"]


def test_a_rejection_can_be_handled():
    async def clerk(task, ctx):
        try:
            return await ctx.step("send", Mail().send_mail, {"to": "a"}, ask=True)
        except Rejected as rejected:
            return str(rejected)

    team = durable(clerk)
    assert "Not now." in decide(team, team.invoke(TASK, CONFIG), reject, "Not now.")["result"]


def test_a_retry_repeats_only_the_step_whose_error_failed_the_member():
    calls = []

    def flaky(name):
        calls.append(name)
        if calls.count(name) == 1:
            raise OSError(name)
        return name

    async def clerk(task, ctx):
        with pytest.raises(StepFailed):
            await ctx.step("optional", flaky, {"name": "optional"})
        return await ctx.step("needed", flaky, {"name": "needed"})

    team = durable(clerk)
    with pytest.raises(TeamError, match="needed failed: OSError"):
        team.invoke(TASK, CONFIG)
    assert team.invoke(None, CONFIG)["result"] == "needed"
    assert calls == ["optional", "needed", "needed"]


def test_a_key_used_twice_is_an_error():
    def clerk(task, ctx):
        return [ctx.step("same", list) for _ in range(2)]

    with pytest.raises(TeamError, match="'same' is used twice"):
        team_of(clerk).invoke(TASK)


@pytest.mark.parametrize("safe", [False, True])
async def test_a_function_without_steps_is_one_effect(safe):
    entered = asyncio.Event()

    async def deploy(task):
        if not entered.is_set():
            entered.set()
            await asyncio.sleep(60)

    team = durable(idempotent(deploy) if safe else deploy)
    running = asyncio.create_task(team.ainvoke(TASK, CONFIG))
    await entered.wait()
    running.cancel()
    await asyncio.wait([running])
    kinds = [request["kind"] for request in requests(await team.ainvoke(None, CONFIG))]
    assert kinds == ([] if safe else ["outcome_unknown"])


def test_typed_outputs_pass_between_stages():
    def double(score):
        return {"points": score.points * 2}

    team = team_of(says("a", {"points": 2}, output=Score), Member("b", agent=double, output=Score))
    assert team.invoke(TASK)["team_output"]["value"] == {"points": 4}


def test_an_unknown_outcome_names_the_item_that_it_concerns():
    def file(ticket):
        raise OutcomeUnknown("The line went dead.")

    paused = durable(Member("clerk", agent=file)).invoke({"items": ["one", "two"]}, CONFIG)
    endings = [request["description"].splitlines()[-1] for request in requests(paused)]
    assert sorted(endings) == ["Its task: one", "Its task: two"]
