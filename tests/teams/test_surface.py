"""A team among the things that a LangChain user already has."""

import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import FakeListLLM, GenericFakeChatModel, ParrotFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import Tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from tests.teams.kit import CONFIG, TASK, graph_of, says, team_of
from victor import ConfigurationError, Member, TeamError, answer, approve, requests
from victor.testing import ScriptedModel, call


def approved(paused):
    return answer(paused, *map(approve, requests(paused)))


class Recording(ScriptedModel):
    options: list

    def _take(self, messages, options):
        self.options.append(options)
        return super()._take(messages, options)


def test_a_wrapped_model_gets_its_tools_and_keeps_its_settings(mail):
    model = Recording(ValueError(), call("send_mail", to="a"), "Sent.", options=[])
    wrapped = model.bind(temperature=0.5).with_retry(wait_exponential_jitter=False)
    team = team_of(Member("m", model=wrapped, tools=[mail.send_mail]))
    assert (team.invoke(TASK)["result"], mail.sent) == ("Sent.", ["a"])
    assert [(o["temperature"], len(o["tools"])) for o in model.options] == [(0.5, 2)] * 3


def test_a_members_tools_replace_those_that_its_model_was_bound_to(mail):
    def other():
        """Not the member's."""

    model = ScriptedModel("Done.")
    team_of(Member("m", model=model.bind_tools([other]), tools=[mail.send_mail])).invoke(TASK)
    assert model.calls[0].tools == ["send_mail", "read_more"]


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: RunnableLambda(list) | m])
def test_a_model_without_tool_calling_can_judge_and_is_refused_tools_up_front(wrap, mail):
    model = wrap(GenericFakeChatModel(messages=iter(['{"accepted": true}'])))
    writer = says("writer", "draft")
    with pytest.raises(ConfigurationError, match=r"'m' has tools.*bind_tools"):
        team_of(writer, Member("m", model=model, tools=[mail.send_mail])).invoke(TASK)
    team = team_of(writer, Member("m", model=model), formation="reflection")
    assert team.invoke(TASK)["result"] == "draft"


def test_a_model_may_reply_with_another_kind_of_message():
    assert team_of(Member("m", model=ParrotFakeChatModel())).invoke(TASK)["result"] == TASK["task"]


def test_a_model_that_returns_no_message_is_told_from_a_chat_model():
    with pytest.raises(TeamError, match=r"returned a str.*chat model"):
        team_of(Member("m", model=FakeListLLM(responses=["Hi."]))).invoke(TASK)


def test_the_traceback_leads_to_a_fault_in_ones_own_model():
    def my_own_code(messages):
        raise KeyError("choices")

    with pytest.raises(TeamError) as failed:
        team_of(says("m", my_own_code)).invoke(TASK)
    assert "in my_own_code" in "".join(traceback.format_exception(failed.value))


def test_a_tool_of_one_string_runs():
    model = ScriptedModel(call("shout", __arg1="hi"), lambda messages: messages[-1].text)
    member = Member("m", model=model, tools=[Tool("shout", str.upper, "Shout.")])
    assert team_of(member).invoke(TASK)["result"] == "HI"


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: Member("m", model=create_agent(ScriptedModel())), "agent="),
        (lambda: type(team_of(says("a")))("pipeline", says("a")), "must be a list"),
        (lambda: team_of(*[create_agent(ScriptedModel())] * 2), r"Member\('name', agent="),
        (lambda: team_of(says("a")).invoke("Go"), "'task': "),
    ],
)
def test_a_mistake_names_its_fix(mistake, fix):
    with pytest.raises(ConfigurationError, match=fix):
        mistake()


def test_what_earlier_nodes_added_after_the_request_reaches_the_team():
    found = [
        AIMessage("", tool_calls=[{"name": "find", "args": {}, "id": "1"}]),
        ToolMessage("It began at noon.", tool_call_id="1", name="find"),
    ]
    editor = says("editor", "Edited.")
    nodes = [
        ("find", lambda state: {"messages": found}),
        ("write", team_of(says("writer", "A draft."))),
        ("edit", team_of(editor)),
    ]
    app = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "find").compile()
    app.invoke({"messages": "Announce it."})
    seen = [message.text for message in editor.model.calls[0].messages]
    assert seen == ["Announce it.", "[find] It began at noon.", "A draft.", "Announce it."]


def in_pool(team):
    def node(state, config):
        with ThreadPoolExecutor() as pool:
            return pool.submit(team.invoke, state, config).result()

    return node


@pytest.mark.parametrize("wrap", [lambda team: RunnableLambda(dict) | team, in_pool])
def test_a_team_pauses_at_the_end_of_a_chain_and_in_another_thread(mail, wrap):
    app = graph_of(wrap(mail.team()), InMemorySaver())
    assert app.invoke(approved(app.invoke(TASK, CONFIG)), CONFIG)["result"] == "sent to a"


@pytest.mark.parametrize(
    "pause",
    [
        lambda app: app.invoke(TASK, CONFIG, version="v2"),
        lambda app: [*app.stream(TASK, CONFIG)][-1],
        lambda app: [*app.stream(TASK, CONFIG, version="v2", stream_mode="values")][-1],
        lambda app: [*app.stream(TASK, CONFIG, version="v2", stream_mode="updates")][-1],
        lambda app: app.invoke(TASK, CONFIG) and app.get_state(CONFIG),
    ],
    ids=["v2", "updates", "v2 values", "v2 updates", "state"],
)
def test_the_helpers_read_a_pause_in_each_of_its_forms(mail, pause):
    app = graph_of(mail.team(), InMemorySaver())
    assert app.invoke(approved(pause(app)), CONFIG)["result"] == "sent to a"


async def test_a_bare_agent_and_a_model_resume_on_the_async_postgres_saver(
    fresh_postgres_url, mail
):
    async def run(input):
        model = ScriptedModel.by_turn(call("send_mail", to="b"), "Sent.")
        gate = HumanInTheLoopMiddleware({"send_mail": True})
        agent = create_agent(model, [mail.send_mail], middleware=[gate], name="agent")
        async with AsyncPostgresSaver.from_conn_string(fresh_postgres_url) as saver:
            await saver.setup()
            team = team_of(mail.sender(), agent, formation="parallel")
            return await graph_of(team, saver).ainvoke(input, CONFIG)

    paused = await run(TASK)
    done = await run(Command(resume={"decisions": [*map(approve, requests(paused))]}))
    assert (sorted(mail.sent), done["team_output"]["usage"]["model_calls"]) == (["a", "b"], 4)
