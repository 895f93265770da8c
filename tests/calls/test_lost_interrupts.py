"""A graph without checkpoints returns at an interrupt as if it had finished."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.teams.kit import TASK, Mail, says, team_of
from victor import Member, TeamError
from victor.testing import ScriptedModel, call

ASK = {"messages": [("user", "Send it.")]}


def gated_agent(mail, **options):
    model, gate = ScriptedModel(call("send_mail", to="a"), "Sent."), {"send_mail": True}
    middleware = [HumanInTheLoopMiddleware(gate)]
    return create_agent(model, [mail.send_mail], middleware=middleware, **options)


def result_of(tool):
    member = says("m", call(tool.__name__), lambda messages: str(messages[-1].text), tools=[tool])
    return team_of(member).invoke(TASK)["result"]


def test_the_tool_around_it_reports_an_error():
    mail = Mail()

    def mailer() -> str:
        return gated_agent(mail).invoke(ASK)["messages"][-1].text

    assert "stopped at an interrupt" in result_of(mailer)
    assert not mail.sent


def test_the_chain_around_it_fails():
    chain = RunnableLambda(lambda _: ASK) | gated_agent(Mail())
    with pytest.raises(TeamError, match="stopped at an interrupt"):
        team_of(Member("m", agent=chain)).invoke(TASK)


def test_a_tool_may_answer_a_graph_that_has_a_checkpointer():
    mail = Mail()

    def mailer() -> str:
        agent = gated_agent(mail, checkpointer=InMemorySaver())
        config = {"configurable": {"thread_id": "own"}}
        agent.invoke(ASK, config)
        approval = Command(resume={"decisions": [{"type": "approve"}]})
        return agent.invoke(approval, config)["messages"][-1].text

    assert (result_of(mailer), mail.sent) == ("Sent.", ["a"])
