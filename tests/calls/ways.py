"""Every way in which a member can reach a tool. Every model here is scripted.

Each way takes the tool `deploy` and a policy, and gives a member that calls it once, with `target`
alone, and answers with what it was told.
"""

from typing import TypedDict

from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langgraph.graph import START, StateGraph

from victor import Member, Rejected
from victor.testing import ScriptedModel, call

ARGS = {"target": "eu"}
WAYS = {}


def way(build):
    WAYS[build.__name__] = build
    return build


def calls(name, /, **args):
    """A model that makes one call, and then repeats its result."""

    def reply(messages):
        last = messages[-1]
        is_result = last.type == "tool" and not last.text.startswith("Successfully transferred to")
        return last.text if is_result else call(name, **args)

    return ScriptedModel.always(reply)


def agent_of(deploy, **options):
    return create_agent(calls("deploy", **ARGS), [deploy], **options)


def as_a_tool(agent):
    def consult() -> str:
        """Ask another agent."""
        return agent.invoke({"messages": ["Go"]})["messages"][-1].text

    return consult


def told(deploy):
    try:
        return deploy.invoke(ARGS)
    except Rejected as refusal:
        return str(refusal)


class Job(TypedDict):
    task: str
    result: str


def graph_of(node, name="work"):
    return StateGraph(Job).add_node(name, node).add_edge(START, name).compile()


@way
def model_member(deploy, policy):
    return Member("m", model=calls("deploy", **ARGS), tools=[deploy], policy=policy)


@way
def tool_node(deploy, policy):
    return Member("m", agent=agent_of(deploy), policy=policy)


@way
def blocking_node(deploy, policy):
    return Member("m", agent=graph_of(lambda state: {"result": told(deploy)}), policy=policy)


@way
def async_node(deploy, policy):
    async def node(state):
        try:
            return {"result": await deploy.ainvoke(ARGS, {"callbacks": []})}
        except Rejected as refusal:
            return {"result": str(refusal)}

    return Member("m", agent=graph_of(node), policy=policy)


@way
def chain(deploy, policy):
    agent = RunnableLambda(lambda task: {"messages": [task]}) | agent_of(deploy)
    return Member("m", agent=agent, policy=policy)


@way
def function(deploy, policy):
    return Member("m", agent=lambda task: told(deploy), policy=policy)


@way
def step(deploy, policy):
    return Member("m", agent=lambda task, ctx: ctx.step("go", lambda: told(deploy)), policy=policy)


@way
def agent_in_a_tool(deploy, policy):
    return Member("m", model=calls("consult"), tools=[as_a_tool(agent_of(deploy))], policy=policy)


@way
def three_agents_deep(deploy, policy):
    middle = create_agent(calls("consult"), [as_a_tool(agent_of(deploy))], checkpointer=False)
    return Member("m", agent=create_agent(calls("consult"), [as_a_tool(middle)]), policy=policy)


@way
def deep_agent(deploy, policy):
    from deepagents import create_deep_agent

    def reply(messages):
        if messages[-1].type == "tool":
            return messages[-1].text
        if messages[-1].text == "Deploy it.":
            return call("deploy", **ARGS)
        return call("task", description="Deploy it.", subagent_type="general-purpose")

    return Member(
        "m", agent=create_deep_agent(ScriptedModel.always(reply), [deploy]), policy=policy
    )


@way
def supervisor(deploy, policy):
    from langgraph_supervisor import create_supervisor

    def reply(messages):
        said = [m.text for m in messages if m.type == "ai" and m.name == "ops"]
        return said[0] if said else call("transfer_to_ops")

    graph = create_supervisor([agent_of(deploy, name="ops")], model=ScriptedModel.always(reply))
    return Member("m", agent=graph.compile(), policy=policy)


@way
def swarm(deploy, policy):
    from langgraph_swarm import create_handoff_tool, create_swarm

    desk = create_agent(
        calls("transfer_to_ops"), [create_handoff_tool(agent_name="ops")], name="desk"
    )
    graph = create_swarm([desk, agent_of(deploy, name="ops")], default_active_agent="desk")
    return Member("m", agent=graph.compile(), policy=policy)
