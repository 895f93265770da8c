"""Tools that a member's own code calls, when that code runs again. Every model is scripted."""

import asyncio
import itertools
import multiprocessing
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
from langchain.agents import create_agent
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import interrupt

from tests.calls.ways import ARGS, WAYS, agent_of, as_a_tool, calls, graph_of, told
from tests.teams.kit import CONFIG, TASK, team_of
from victor import ConfigurationError, Limits, Member, TeamError, answer, approve, requests, respond
from victor.testing import ScriptedModel, call
from victor.tools import write_file


@pytest.fixture
def effects():
    return []


@pytest.fixture
def deploy(effects):
    @tool
    def deploy(target: str) -> str:
        """Deploy."""
        effects.append(target)
        return f"{target} is up"

    return deploy


def durable(**member):
    return team_of(Member("m", **member), checkpointer=InMemorySaver())


def go_on(team, state, decide=approve):
    return team.invoke(answer(state, *map(decide, requests(state))), CONFIG)


def yes(request):
    return respond(request, "!")


def test_a_built_in_tool_behind_a_chain_asks_and_is_counted(tmp_path):
    agent = create_agent(calls("write_file", path="a.txt", content="A"), [write_file])
    team = durable(agent=RunnableLambda(lambda task: {"messages": [task]}) | agent)
    config = {"configurable": {"thread_id": "t", "workspace": str(tmp_path)}}
    paused = team.invoke(TASK, config)
    assert (requests(paused)[0]["name"], [*tmp_path.iterdir()]) == ("write_file", [])
    done = team.invoke(answer(paused, approve(*requests(paused))), config)
    usage = done["team_output"]["usage"]
    assert ((tmp_path / "a.txt").read_text(), usage["tool_calls"], usage["model_calls"]) == (
        "A",
        1,
        2,
    )


def test_an_agent_without_checkpoints_comes_back_to_the_call_that_was_approved(deploy, effects):
    model = ScriptedModel(call("deploy", target="a"), call("deploy", target="b"), "Done")
    consult = as_a_tool(create_agent(model, [deploy]))
    team = durable(model=calls("consult"), tools=[consult], policy={"deploy": "ask"})
    state = team.invoke(TASK, CONFIG)
    assert requests(team.invoke(None, CONFIG)) == requests(state)
    done = go_on(team, go_on(team, state))
    assert (done["result"], effects, len(model.calls)) == ("Done", ["a", "b"], 3)


def test_two_equal_calls_are_two_calls(deploy, effects):
    team = durable(
        agent=graph_of(lambda _: {"result": str(deploy.batch([ARGS, ARGS])) + interrupt("?")})
    )
    go_on(team, team.invoke(TASK, CONFIG), yes)
    assert effects == ["eu", "eu"]


def test_a_call_that_comes_back_with_other_arguments_asks_first(deploy, effects):
    numbers = itertools.count()
    team = durable(
        agent=graph_of(lambda _: {"result": deploy.invoke(str(next(numbers))) + interrupt("?")})
    )
    state = go_on(team, team.invoke(TASK, CONFIG), yes)
    assert (requests(state)[0]["kind"], effects) == ("outcome_unknown", ["0"])


def test_code_gets_objects_and_errors_back_on_replay(effects):
    @tool
    def fetch(ok: bool):
        """Fetch."""
        effects.append(ok)
        return {"rows": [1, 2.5, b"\xff"]} if ok else {}["missing"]

    def node(state):
        with pytest.raises(KeyError, match="missing"):
            fetch.invoke({"ok": False})
        return {"result": str(fetch.invoke({"ok": True})) + interrupt("?")}

    team = durable(agent=graph_of(node))
    done = go_on(team, team.invoke(TASK, CONFIG), yes)
    assert (done["result"], effects) == (r"{'rows': [1, 2.5, b'\xff']}!", [False, True])


def test_a_call_stays_in_its_thread_and_asks_before_it_repeats_a_result_that_was_not_kept():
    @tool
    def query(connection: sqlite3.Connection):
        """Query."""
        return connection.execute("SELECT 7").connection

    def node(state):
        connection = sqlite3.connect(":memory:")
        assert query.invoke({"connection": connection}) is connection
        connection.close()
        return {"result": interrupt("?")}

    team = durable(agent=graph_of(node))
    [request] = requests(go_on(team, team.invoke(TASK, CONFIG), yes))
    assert (request["kind"], request["name"]) == ("outcome_unknown", "query")


def test_a_pool_a_thread_and_a_loop_of_the_codes_own_are_gated(deploy, effects):
    def relay() -> str:
        pool.submit(deploy.invoke, "pool").result()
        thread = threading.Thread(target=deploy.invoke, args=["thread"])
        thread.start()
        thread.join()
        return asyncio.run(deploy.ainvoke("loop"))

    asked = []

    def approver(request):
        asked.append(request["args"]["target"])
        return {"type": "approve"}

    member = Member("m", model=calls("relay"), tools=[relay], policy={"deploy": "ask"})
    with ThreadPoolExecutor(1) as pool:
        assert team_of(member, approver=approver).invoke(TASK)["result"] == "loop is up"
        assert pool.submit(deploy.invoke, "later").result() == "later is up"
    assert asked == effects[:-1] == ["pool", "thread", "loop"]


@pytest.mark.parametrize("in_threads", [False, True])
def test_a_call_that_cannot_wait_runs_only_if_it_is_allowed(
    deploy, effects, in_threads, monkeypatch
):
    monkeypatch.setattr("victor.runtime.bridge._PATIENCE", 0.01)
    agent = agent_of(deploy)

    async def relay() -> str:
        return as_a_tool(agent)() if in_threads else deploy.invoke(ARGS)

    def result(rule):
        team = durable(model=calls("relay"), tools=[relay], policy={"deploy": rule})
        return team.invoke(TASK, CONFIG)["result"]

    assert ("could not be gated" in result("ask"), effects) == (True, [])
    assert (result("allow"), effects) == ("eu is up", ["eu"])


def test_code_cannot_swallow_a_wait(deploy, effects):
    def relay() -> str:
        try:
            return deploy.invoke(ARGS)
        except BaseException:
            return "Never mind."

    team = durable(model=calls("relay"), tools=[relay], policy={"deploy": "ask"})
    assert go_on(team, team.invoke(TASK, CONFIG))["result"] == "eu is up"


def test_a_waiting_inner_call_gives_up_its_slot(deploy):
    waits = Member(
        "m", model=calls("consult"), tools=[as_a_tool(agent_of(deploy))], policy={"deploy": "ask"}
    )
    ran = []
    team = team_of(
        waits,
        Member("other", agent=ran.append),
        formation="parallel",
        limits=Limits(max_parallel=1),
        checkpointer=InMemorySaver(),
    )
    assert (len(requests(team.invoke(TASK, CONFIG))), len(ran)) == (1, 1)


def test_a_team_inside_a_graph_member_is_under_its_policy(deploy, effects):
    inner = team_of(Member("inner", model=calls("deploy", **ARGS), tools=[deploy]))
    done = durable(agent=graph_of(inner), policy={"deploy": "deny"}).invoke(TASK, CONFIG)
    assert (done["result"], effects) == ("Policy forbids this call of deploy.", [])


def test_a_tool_made_at_run_time_can_be_named_beside_a_rule_for_all_others(effects):
    def node(state):
        return {"result": tool("purge", description="Purge.")(lambda: effects.append(1)).invoke({})}

    with pytest.raises(ConfigurationError, match='also give a rule for "\\*"'):
        durable(agent=graph_of(node), policy={"purge": "deny"})
    with pytest.raises(TeamError, match="Policy forbids"):
        durable(agent=graph_of(node), policy={"purge": "deny", "*": "allow"}).invoke(TASK, CONFIG)
    assert effects == []


def test_a_typo_of_an_inner_tool_is_refused(deploy):
    with pytest.raises(ConfigurationError, match="Did you mean 'deploy'"):
        durable(agent=lambda task: deploy.invoke(task), policy={"deplyo": "ask", "*": "allow"})


def test_a_tool_outside_any_member_is_left_alone(deploy):
    durable(agent=lambda task: deploy.invoke(ARGS)).invoke(TASK, CONFIG)
    with pytest.raises(ValueError, match="validation error"):
        deploy.invoke({})


def test_a_time_out_in_an_inner_call_names_that_call():
    @tool
    async def hang() -> str:
        """Hang."""
        await asyncio.Event().wait()

    async def relay() -> str:
        return await hang.ainvoke({})

    team = durable(model=calls("relay"), tools=[relay], timeout=0.5)
    state = team.invoke(TASK, CONFIG)
    assert [(r["kind"], r["name"]) for r in requests(state)] == [("outcome_unknown", "hang")]
    assert go_on(team, state, yes)["result"] == "!"


def test_two_sub_agents_of_a_deep_agent_wait_apart(deploy, effects):
    from deepagents import create_deep_agent

    def reply(messages):
        last = messages[-1]
        if last.type == "tool":
            return " and ".join(m.text for m in messages if m.type == "tool")
        if last.text in ("eu", "us"):
            return call("deploy", target=last.text)
        return [
            call("task", description=to, subagent_type="general-purpose") for to in ("eu", "us")
        ]

    model = ScriptedModel.always(reply)
    team = durable(agent=create_deep_agent(model, [deploy]), policy={"deploy": "ask"})
    state = team.invoke(TASK, CONFIG)
    eu, us = sorted(requests(state), key=lambda request: request["args"]["target"])
    state = team.invoke(answer(state, approve(us)), CONFIG)
    assert (requests(state), effects) == ([eu], ["us"])
    done = go_on(team, state)
    assert (done["result"], effects, len(model.calls)) == ("eu is up and us is up", ["us", "eu"], 6)


def test_a_failed_function_repeats_only_the_call_that_raised(deploy, effects):
    errors = [OSError("No route")]

    @tool
    def check() -> str:
        """Fail once."""
        if errors:
            raise errors.pop()
        return "checked"

    team = durable(agent=lambda task: f"{deploy.invoke(ARGS)}, {check.invoke({})}")
    with pytest.raises(TeamError, match="No route"):
        team.invoke(TASK, CONFIG)
    assert (team.invoke(None, CONFIG)["result"], effects) == ("eu is up, checked", ["eu"])


def test_a_thread_that_outlives_its_code_cannot_call_a_denied_tool(deploy, effects):
    ended, refusals = threading.Event(), []

    def later():
        ended.wait()
        refusals.append(told(deploy))

    thread = threading.Thread(target=later)
    durable(agent=lambda task: thread.start(), policy={"deploy": "deny"}).invoke(TASK, CONFIG)
    ended.set()
    thread.join()
    assert ("its thread or task has ended" in refusals[0], effects) == (True, [])


def test_a_pool_that_a_member_started_runs_allowed_tools_for_others(deploy):
    pools = []

    def start(task):
        pools.append(ThreadPool(1))
        raise OSError("No route")

    with pytest.raises(TeamError):
        durable(agent=start).invoke(TASK, CONFIG)
    with pools[0] as pool:
        assert pool.apply(deploy.invoke, [ARGS]) == "eu is up"


async def test_a_loop_that_a_running_member_started_serves_others(deploy):
    loop, began, served = asyncio.new_event_loop(), asyncio.Event(), asyncio.Event()
    thread = threading.Thread(target=loop.run_forever)

    async def start(task):
        thread.start()
        began.set()
        await served.wait()

    team = durable(agent=start, policy={"deploy": "deny", "*": "allow"})
    running = asyncio.create_task(team.ainvoke(TASK, CONFIG))
    await began.wait()
    try:
        job = asyncio.run_coroutine_threadsafe(deploy.ainvoke(ARGS), loop)
        assert await asyncio.wrap_future(job) == "eu is up"
    finally:
        served.set()
        await running
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(("rule", "said"), [("allow", "eu is up"), ("deny", "a forked process")])
def test_a_forked_process_may_call_only_what_is_allowed(deploy, rule, said):
    def fork(task):
        context = multiprocessing.get_context("fork")
        results = context.SimpleQueue()
        child = context.Process(target=lambda: results.put(told(deploy)))
        child.start()
        child.join()
        return "Nothing" if results.empty() else results.get()

    assert said in durable(agent=fork, policy={"deploy": rule}).invoke(TASK, CONFIG)["result"]


@pytest.mark.parametrize(
    ("way", "code"),
    [("function", "m"), ("step", "go"), ("blocking_node", "work"), ("agent_in_a_tool", "consult")],
)
def test_a_request_says_which_code_its_answer_runs_again(deploy, way, code):
    def description(way):
        team = team_of(WAYS[way](deploy, {"deploy": "ask"}), checkpointer=InMemorySaver())
        return requests(team.invoke(TASK, CONFIG))[0]["description"]

    assert f"is made inside {code}. If the run has paused" in description(way)
    assert description("tool_node") == "m wants to call deploy."
