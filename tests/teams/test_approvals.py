import asyncio

import pytest
from langgraph.types import Command, interrupt

from tests.teams.kit import CONFIG, TASK, graph_of, says, team_of
from victor import (
    AnswerError,
    ApprovalUnavailableError,
    ConfigurationError,
    Limits,
    Member,
    MemberApprovalPause,
    TeamChangedError,
    TeamError,
    answer,
    approve,
    current_call,
    edit,
    reject,
    requests,
    respond,
)
from victor.journal.inbox import Inbox
from victor.testing import ScriptedModel, call


def resume(app, *decisions):
    return app.invoke(Command(resume={"decisions": list(decisions)}), CONFIG)


def test_a_free_and_a_gated_call_of_one_turn_each_run_once(saver, mail):
    looked = []

    def look():
        looked.append(1)

    model = ScriptedModel([call("look"), call("send_mail", to="a")], "done")
    member = Member("m", model=model, tools=[look, mail.send_mail], policy={"send_mail": "ASK"})
    paused = graph_of(team_of(member), saver).invoke(TASK, CONFIG)
    assert (looked, mail.sent) == ([1], [])
    resume(graph_of(team_of(member), saver), approve(*requests(paused)))
    assert (looked, mail.sent, len(model.calls)) == ([1], ["a"], 2)


def test_a_nested_request_shows_the_whole_path(saver, mail):
    inner = team_of(mail.sender("worker"), name="inner")
    app = graph_of(team_of(says("worker", "draft"), inner), saver)
    [request] = requests(app.invoke(TASK, CONFIG))
    assert request["member"] == "inner/worker"
    assert resume(app, approve(request))["result"] == "sent to a"


def test_all_who_wait_share_one_interrupt_and_any_subset_can_be_answered(saver, mail):
    members = [mail.sender(id, [id]) for id in "abc"]
    app = graph_of(team_of(*members, formation="parallel", limits=Limits(max_parallel=1)), saver)
    [pause] = app.invoke(TASK, CONFIG)["__interrupt__"]
    a, b, c = pause.value["action_requests"]
    assert len(pause.value["review_configs"]) == 3
    assert requests(resume(app, approve(b))) == [a, c]
    assert mail.sent == ["b"]
    output = resume(app, reject(a, "Too early."), respond(c, "I called them."))
    assert mail.sent == ["b"]
    assert "Too early." in output["result"]
    assert "I called them." in output["result"]


def test_an_edit_runs_and_the_model_is_told(saver, mail):
    app = graph_of(mail.team(), saver)
    [request] = requests(app.invoke(TASK, CONFIG))
    result = resume(app, edit(request, to="b"))["result"]
    assert mail.sent == ["b"]
    assert 'changed the arguments to {"to":"b"}' in result


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda r: "no", "changed nothing"),
        (lambda r: True, "changed nothing"),
        (lambda r: {"decisions": [{"type": "approve"}]}, "the id of its request"),
        (lambda r: {"decisions": [{"id": "other", "type": "approve"}]}, "no request 'other'"),
        (lambda r: {"decisions": [{"id": r["id"], "type": "aprove"}]}, "Did you mean 'approve'"),
        (lambda r: {"decisions": [edit(r, copies="many")]}, "does not fit the tool"),
        (lambda r: {"decisions": [edit(r, bcc="x")]}, "no argument 'bcc'"),
        (lambda r: {"decisions": [edit({**r, "name": "shell"})]}, "cannot change the tool"),
    ],
)
def test_a_bad_answer_changes_nothing(saver, mail, build, reason):
    app = graph_of(mail.team(), saver)
    [request] = requests(app.invoke(TASK, CONFIG))
    paused = app.invoke(Command(resume=build(request)), CONFIG)
    assert (requests(paused), mail.sent) == ([request], [])
    assert reason in paused["__interrupt__"][0].value["errors"][0]
    assert resume(app, approve(request))["result"] == "sent to a"


def test_the_helper_refuses_an_answer_to_no_request(saver, mail):
    with pytest.raises(AnswerError, match="No request 'x'"):
        answer(graph_of(mail.team(), saver).invoke(TASK, CONFIG), approve({"id": "x"}))


def test_a_policy_for_no_tool_is_refused(mail):
    with pytest.raises(ConfigurationError, match="Did you mean 'send_mail'"):
        Member("m", model=ScriptedModel(), tools=[mail.send_mail], policy={"send_mial": "ask"})


@pytest.mark.parametrize("policy", ["deny", lambda args: 1 / 0, lambda args: True])
def test_a_denied_or_broken_policy_runs_nothing(mail, policy):
    assert "olicy" in mail.team(policy=policy).invoke(TASK)["result"]
    assert not mail.sent


def test_a_policy_sees_the_arguments_as_the_tool_will(saver, mail):
    model = ScriptedModel(call("send_mail", to="a", copies="500"))
    policy = {"send_mail": lambda args: "ask" if args["copies"] > 100 else "allow"}
    team = team_of(Member("m", model=model, tools=[mail.send_mail], policy=policy))
    assert requests(graph_of(team, saver).invoke(TASK, CONFIG))


def test_without_a_checkpointer_an_unanswered_request_is_an_error(mail):
    with pytest.raises(ApprovalUnavailableError, match="send_mail, which did not run"):
        graph_of(mail.team()).invoke(TASK)
    assert not mail.sent


async def test_the_approver_is_asked_while_siblings_work(mail):
    asked, sent = asyncio.Event(), asyncio.Event()

    async def approver(request):
        asked.set()
        return {"type": "approve"}

    async def sibling(task):
        await asked.wait()
        await sent.wait()
        return "saw it"

    async def send():
        sent.set()

    member = says("m", call("send"), "done", tools=[send], policy={"send": "ask"})
    output = await team_of(member, sibling, formation="parallel", approver=approver).ainvoke(TASK)
    assert "saw it" in output["result"]


def test_an_approver_that_declines_or_fails_leaves_the_request_to_the_interrupt(saver, mail):
    async def approver(request):
        return None if request["member"] == "a" else 1 / 0

    team = team_of(mail.sender("a"), mail.sender("b"), formation="parallel", approver=approver)
    paused = graph_of(team, saver).invoke(TASK, CONFIG)
    assert (len(requests(paused)), mail.sent) == (2, [])
    assert "ZeroDivisionError" in paused["__interrupt__"][0].value["errors"][0]


async def test_a_grant_covers_one_members_tool_until_it_is_withdrawn(saver, mail):
    config = {"configurable": {"thread_id": "t", "victor_run": "r"}}
    inbox = Inbox(saver.pages("t"), "r")
    app = team_of(mail.sender("a", "12"), mail.sender("b", "34")).graph(saver)
    await inbox.set_grant("a", "send_mail", True)
    await inbox.set_grant("b", "send_mail", True)
    await inbox.set_grant("b", "send_mail", False)
    [request] = requests(await app.ainvoke(TASK, config))
    assert (mail.sent, request["member"]) == (["1", "2"], "b")


def test_a_tool_can_pause_for_approval_or_an_answer(saver):
    def pay(amount: int):
        try:
            if "refund" not in current_call().approved:
                raise MemberApprovalPause("refund", {"amount": amount})
        except Exception:
            return "swallowed"
        return f"{current_call().approved['refund']} to {interrupt('Which account?')}"

    member = says("m", call("pay", amount=5), lambda m: str(m[-1].text), tools=[pay])
    app = graph_of(team_of(member), saver)
    [approval] = requests(app.invoke(TASK, CONFIG))
    [question] = requests(resume(app, edit(approval, amount=3)))
    assert question["description"] == "Which account?"
    assert resume(app, respond(question, "savings"))["result"] == "{'amount': 3} to savings"


def test_a_model_that_repeats_a_rejected_call_is_stopped(mail):
    async def approver(request):
        return {"type": "reject", "message": "Never."}

    model = ScriptedModel.always(call("send_mail", to="a"))
    member = Member("m", model=model, tools=[mail.send_mail], policy={"*": "ask"})
    with pytest.raises(TeamError, match=r"repeated send_mail.* 3 times in vain"):
        team_of(member, approver=approver).invoke(TASK)
    assert "Never." in model.calls[1].messages[-1].text
    assert (len(model.calls), mail.sent) == (3, [])


@pytest.mark.parametrize(
    ("changed", "difference"),
    [
        (lambda m: team_of(says("first", "x"), m.sender("mailer")), "are now .'first', 'mailer'"),
        (lambda m: team_of(m.sender(), says("first", "x")), "are now .'sender', 'first'"),
        (lambda m: team_of(says("first"), m.sender(), formation="parallel"), "was pipeline"),
        (lambda m: team_of(says("first"), says("sender")), "no longer has the tool 'send_mail'"),
    ],
)
def test_a_changed_team_is_refused_and_the_run_is_intact(saver, mail, changed, difference):
    app = graph_of(team_of(says("first", "x"), mail.sender()), saver)
    [request] = requests(app.invoke(TASK, CONFIG))
    with pytest.raises(TeamChangedError, match=difference):
        resume(graph_of(changed(mail), saver), approve(request))
    assert not mail.sent
    reworded = team_of(says("first"), mail.sender(instructions="New."), limits=Limits())
    assert resume(graph_of(reworded, saver), approve(request))["result"] == "sent to a"


def test_a_tightened_policy_overrides_an_approval(saver, mail):
    [request] = requests(graph_of(mail.team(), saver).invoke(TASK, CONFIG))
    output = resume(graph_of(mail.team(policy="deny"), saver), approve(request))
    assert (output["result"], mail.sent) == ("Policy forbids this call of send_mail.", [])


def test_a_loosened_policy_does_not_run_a_call_that_waits(saver, mail):
    graph_of(mail.team(), saver).invoke(TASK, CONFIG)
    assert requests(graph_of(mail.team(policy="allow"), saver).invoke(None, CONFIG))
    assert not mail.sent
