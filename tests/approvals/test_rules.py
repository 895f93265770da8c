"""Who may answer, and how many must."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool

from tests.approvals.kit import Ticket, signers, yes
from tests.teams.kit import team_of
from victor import AnswerError, Ask, ConfigurationError, Member, OutcomeUnknown, requests
from victor.calls.shell.rules import ShellRules
from victor.testing import ScriptedModel, call

TWO = Ask(approvals=2)


def member_of_kind(kind, mail, rule):
    model, policy = ScriptedModel.by_turn(call("send_mail", to="a"), "Done."), {"send_mail": rule}
    send = tool(mail.send_mail)
    match kind:
        case "model":
            return mail.sender(policy=rule)
        case "middleware":
            review = HumanInTheLoopMiddleware({"send_mail": True})
            return mail.sender(policy=rule, middleware=[review])
        case "graph":
            return Member("m", agent=create_agent(model, [send]), policy=policy)
        case "inner":
            return Member("m", agent=lambda task: send.invoke({"to": "a"}), policy=policy)
        case "step":
            return Member(
                "m", agent=lambda task, ctx: ctx.step("s", mail.send_mail, {"to": "a"}, ask=rule)
            )
        case "nested":
            return team_of(mail.sender(policy=rule), name="inner")


KINDS = ["model", "middleware", "graph", "inner", "step", "nested"]


@pytest.mark.parametrize("kind", KINDS)
async def test_every_kind_of_member_waits_for_an_escalation_to_two_people(kind, saver, mail, clock):
    rule = Ask(by=["ops-1"], expires=60, escalate=TWO)
    ticket = await Ticket(team_of(member_of_kind(kind, mail, rule)), saver).start()
    first, clock.ahead = ticket.request["id"], 61
    await ticket.resume(yes("ops-1"))
    assert (ticket.request["escalates"], "expired at" in ticket.errors) == (first, True)

    await ticket.resume(yes("lead-1"))
    assert (mail.sent, ticket.request["approved_by"]) == ([], ["lead-1"])
    assert not requests(await ticket.resume(yes("lead-2")))
    expired, approved = await ticket.audit()
    assert (mail.sent, expired["decision"]["type"]) == (["a"], "expired")
    assert signers(approved) == [("lead-1", "resume"), ("lead-2", "resume")]
    assert approved["outcome"].items() >= {"status": "ok", "args": {"to": "a"}}.items()


async def test_nothing_gets_round_two_people(saver, runs, mail):
    team = team_of(mail.sender(policy=TWO), approver=lambda request: yes("ops-1"))
    ticket = await Ticket(team, saver).start()
    await runs.grant(ticket.run, "sender", "send_mail", by="ops-2")
    attempts = {
        "needs the name": {"type": "approve"},
        "must be a name": yes("ops-1 "),
        "approved it already": yes("OPS-1"),
        "'edit' is not": yes("ops-2", type="edit", edited_action={"args": {"to": "b"}}),
        'only an "edit"': yes("ops-2", args={"to": "b"}),
        "'respond' is not": yes("ops-2", type="respond", message="Sent."),
    }
    for reason, decision in attempts.items():
        with pytest.raises(AnswerError, match=reason):
            await ticket.answer(decision)
        await ticket.resume(decision)
        assert (reason in ticket.errors, mail.sent) == (True, [])

    assert await ticket.answer(yes("ops-2", comment="Checked."), via="web") == 0
    await ticket.resume()
    [entry] = await ticket.audit()
    assert (mail.sent, signers(entry)) == (["a"], [("ops-1", "approver"), ("ops-2", "web")])
    assert entry["decision"]["signatures"][1]["comment"] == "Checked."


async def test_only_those_named_answer_and_a_later_one_learns_whose_counted(saver, mail):
    ticket = await Ticket(mail.team(policy=Ask(by=["ops-1", "ops-2"])), saver).start()
    id = ticket.request["id"]
    with pytest.raises(AnswerError, match=r"guest may not answer it. These may: ops-1, ops-2"):
        await ticket.answer({"type": "reject", "by": "guest"})
    await ticket.answer(yes("ops-1"))
    await ticket.answer(yes("ops-1"))
    for _ in ("before the run takes it up", "and after"):
        with pytest.raises(AnswerError, match=r"'approve', by ops-1 at .* through api"):
            await ticket.runs.answer(ticket.run, id, yes("ops-2"))
        await ticket.resume()
    assert mail.sent == ["a"]


async def test_one_rejection_decides_and_the_approval_before_it_stays_on_record(saver, mail):
    ticket = await Ticket(mail.team(policy=TWO), saver).start()
    assert await ticket.answer(yes("ops-1")) == 1
    [entry] = await ticket.audit()
    assert (entry["decision"]["type"], signers(entry)) == ("pending", [("ops-1", "api")])
    await ticket.answer({"type": "reject", "by": "ops-2"})
    with pytest.raises(AnswerError, match="'reject', by ops-2 at"):
        await ticket.answer(yes("ops-3"))
    await ticket.resume()
    [entry] = await ticket.audit()
    assert (mail.sent, [by for by, _ in signers(entry)]) == ([], ["ops-1", "ops-2"])


async def test_of_answers_at_once_each_person_counts_once_and_is_told_so(saver, mail):
    ticket = await Ticket(mail.team(policy=Ask(approvals=3)), saver).start()
    same = [ticket.answer(yes("ops-1")) for _ in range(3)]
    await asyncio.gather(*same, return_exceptions=True)
    assert (await ticket.audit())[0]["decision"]["type"] == "pending"

    names = ["ops-2", "ops-3", "ops-4", "ops-5"]
    told = await asyncio.gather(*(ticket.answer(yes(by)) for by in names), return_exceptions=True)
    counted = {by for by, result in zip(names, told, strict=True) if isinstance(result, int)}
    first, *others = (by for by, _ in signers((await ticket.audit())[0]))
    assert (first, len(others), {*others}) == ("ops-1", 2, counted)


async def test_an_edit_into_a_stricter_rule_is_asked_of_its_people(saver, mail):
    team = mail.team(policy=lambda args: TWO if args["to"] == "all" else "ask")
    ticket = await Ticket(team, saver).start()
    await ticket.resume(yes("ops-1", type="edit", edited_action={"args": {"to": "all"}}))
    await ticket.resume(yes("ops-1"))
    assert (mail.sent, ticket.request["args"]) == ([], {"to": "all"})
    await ticket.resume(yes("ops-2"))
    assert mail.sent == ["all"]


async def test_a_rule_that_was_tightened_meanwhile_holds(saver, mail):
    ticket = await Ticket(mail.team(), saver).start()
    ticket.app = Ticket(mail.team(policy=Ask(by=["lead"])), saver).app
    await ticket.runs.grant(ticket.run, "sender", "send_mail", by="lead")
    await ticket.resume()
    assert (mail.sent, ticket.request["rule"]) == ([], {"by": ["lead"]})
    await ticket.resume(yes("lead"))
    assert mail.sent == ["a"]


async def test_repeating_a_call_takes_two_people_again(saver):
    tries = []

    def pay() -> str:
        tries.append(1)
        raise OutcomeUnknown("The line dropped.")

    model, rule = ScriptedModel.by_turn(call("pay"), "Done."), Ask(approvals=2, expires=60)
    member = Member("m", model=model, tools=[pay], policy={"pay": rule})
    ticket = await Ticket(team_of(member), saver).start()
    await ticket.resume(yes("ops-1"), yes("ops-2"))
    assert (ticket.request["kind"], "deadline" in ticket.request) == ("outcome_unknown", False)
    await ticket.resume(yes("ops-1"))
    assert len(tries) == 1
    await ticket.resume(yes("ops-2"))
    assert (len(tries), ticket.request["kind"]) == (2, "outcome_unknown")


PUSH, DROP = Ask(by=["a", "b"], approvals=2), Ask(by=["a", "b", "c"], expires=5)
BOTH = Ask(by=["a", "b"], approvals=2, expires=5)


@pytest.mark.parametrize(
    ("line", "ruling"),
    [
        ("ls", "allow"),
        ("ls && sudo git -C src push", PUSH),
        ("git $VERB", PUSH),
        ("git push; dropdb shop", BOTH),
        ("bash -c 'git push'", PUSH),
        ("git push 'unclosed", BOTH),
    ],
)
def test_a_command_line_meets_the_rules_of_all_that_it_may_run(line, ruling):
    rules = ShellRules({"ls": "allow", "git push *": PUSH, "dropdb *": DROP})
    assert rules({"command": line}) == ruling


def test_a_command_line_that_nobody_could_approve_is_denied():
    rules = ShellRules({"a": Ask(by=["ops"]), "b": Ask(by=["lead"])})
    assert rules({"command": "a; b"}) == "deny"


@pytest.mark.parametrize(
    "options",
    [
        {"by": "ops"},
        {"by": []},
        {"by": ["ops", "OPS"], "approvals": 2},
        {"approvals": 0},
        {"expires": float("nan")},
        {"escalate": Ask()},
        {"expires": 1, "escalate": "allow"},
    ],
)
def test_conditions_that_cannot_hold_are_refused(options):
    with pytest.raises(ConfigurationError):
        Ask(**options)


async def test_one_name_in_two_unicode_forms_is_one_person(saver, mail):
    ticket = await Ticket(team_of(mail.sender(policy=TWO)), saver).start()
    await ticket.answer(yes("op\u00e9rateur"))
    with pytest.raises(AnswerError, match="needs someone else"):
        await ticket.answer(yes("ope\u0301rateur"))


async def test_an_overruled_resume_is_told_whose_answer_counted_though_the_run_ends(saver, mail):
    ticket = await Ticket(team_of(mail.sender()), saver).start()
    await ticket.answer(yes("ops-1"))
    output = await ticket.resume({"type": "reject", "by": "ops-2"})
    [refusal] = output["team_output"]["refused"]
    assert ("with 'approve', by ops-1" in refusal, mail.sent) == (True, ["a"])
