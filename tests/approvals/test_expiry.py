import asyncio

import pytest

from tests.approvals.kit import Ticket, signers, yes
from tests.teams.kit import TASK, team_of
from victor import AnswerError, Ask, Member, Rejected, aresume_due
from victor.testing import ScriptedModel, call
from victor.tools import sleep

MINUTE = Ask(expires=60)


async def test_a_late_answer_is_refused_though_nothing_has_resumed_the_run(saver, mail, clock):
    ticket = await Ticket(mail.team(policy=MINUTE), saver).start()
    deadline, clock.ahead = ticket.request["deadline"], 30
    await ticket.resume()
    assert ticket.request["deadline"] == deadline
    clock.ahead = 61
    with pytest.raises(AnswerError, match="expired at"):
        await ticket.answer(yes("ops-1"))
    await ticket.runs.grant(ticket.run, "sender", "send_mail")
    assert (await ticket.audit())[0]["decision"]["type"] == "expired"
    assert "expired" in (await ticket.resume(yes("ops-1")))["result"]
    assert mail.sent == []


@pytest.mark.parametrize("via", ["api", "grant"])
async def test_an_answer_in_time_counts_however_late_the_resume(via, saver, mail, clock):
    ticket = await Ticket(mail.team(policy=MINUTE), saver).start()
    if via == "api":
        await ticket.answer(yes("ops-1"))
    else:
        await ticket.runs.grant(ticket.run, "sender", "send_mail", by="ops-1")
    clock.ahead = 86400
    await ticket.resume()
    assert (mail.sent, signers(*await ticket.audit())) == (["a"], [("ops-1", via)])


async def test_half_an_approval_expires(saver, mail, clock):
    ticket = await Ticket(mail.team(policy=Ask(approvals=2, expires=60)), saver).start()
    await ticket.answer(yes("ops-1"))
    clock.ahead = 61
    await ticket.resume(yes("ops-2"))
    assert (mail.sent, signers(*await ticket.audit())) == ([], [("ops-1", "api"), (None, "expiry")])


async def test_a_live_run_expires_a_request_that_its_approver_sits_on(clock):
    async def approver(request):
        clock.ahead = 61
        await asyncio.Event().wait()

    async def agent(task, ctx):
        try:
            return await ctx.approve("plan", rule=MINUTE)
        except Rejected as error:
            return str(error)

    output = await team_of(Member("m", agent=agent), approver=approver).ainvoke(TASK)
    assert output["result"] == "Nobody answered plan before its request expired."


async def test_the_sweeper_escalates_and_a_timer_is_no_request(saver, mail, clock):
    heard = []
    model = ScriptedModel.by_turn(call("sleep", seconds=10), call("send_mail", to="a"), "Done.")
    policy = {"send_mail": Ask(expires=60, escalate=Ask(by=["lead"]))}
    member = Member("m", model=model, tools=[sleep, mail.send_mail], policy=policy)
    ticket = await Ticket(team_of(member, on_request=heard.append), saver).start()
    for clock.ahead, resumed in [(11, 1), (40, 0), (75, 1)]:
        assert len(await aresume_due(ticket.app)) == resumed
    assert [notice["rule"].get("by") for notice in heard] == [None, ["lead"]]
    assert [entry["decision"]["type"] for entry in await ticket.audit()] == ["expired", "pending"]
