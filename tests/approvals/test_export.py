import json

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool

from tests.approvals.kit import Ticket, signers, yes
from tests.teams.kit import team_of
from victor import Member, Rejected
from victor.testing import ScriptedModel, call


async def test_denied_calls_are_listed_and_allowed_ones_are_not(saver, mail):
    send = tool(mail.send_mail)

    def code(task):
        try:
            return send.invoke({"to": "c"})
        except Rejected:
            return "refused"

    sender = mail.sender(to="ab", policy=lambda args: "allow" if args["to"] == "a" else "deny")
    team = team_of(sender, Member("code", agent=code, policy={"send_mail": "deny"}))
    entries = await (await Ticket(team, saver).start()).audit()
    assert [(e["member"], e["name"], e["args"], e["decision"]["type"]) for e in entries] == [
        ("sender", "send_mail", {"to": "b"}, "denied"),
        ("code", "send_mail", {"to": "c"}, "denied"),
    ]


async def test_a_graphs_own_review_is_listed_with_its_edit_and_outcome(saver, mail):
    model = ScriptedModel.by_turn(call("send_mail", to="a"), "Done.")
    review = HumanInTheLoopMiddleware({"send_mail": True})
    agent = create_agent(model, [tool(mail.send_mail)], middleware=[review])
    ticket = await Ticket(team_of(Member("m", agent=agent)), saver).start()
    await ticket.resume(yes("ops-1", type="edit", edited_action={"args": {"to": "b"}}))

    [entry] = json.loads(json.dumps(await ticket.audit()))
    assert (entry["args"], entry["decision"]["args"]) == ({"to": "a"}, {"to": "b"})
    assert (signers(entry), entry["outcome"]["result"]) == ([("ops-1", "resume")], "sent to b")
