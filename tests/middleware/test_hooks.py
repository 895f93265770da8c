"""Hooks that users write: what they may decide, and what they cannot get round."""

import asyncio
import itertools
import operator
from typing import Annotated

import pytest
from deepagents.middleware import FilesystemMiddleware
from langchain.agents import middleware as stock
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.types import interrupt
from pydantic import BaseModel

from tests.members.graph_rig import Rig, last_result
from tests.middleware.kit import ADDRESS, Watched, chat, member
from tests.support.loopback import PROVIDERS, Loopback
from tests.teams.kit import graph_of, team_of
from victor import (
    ConfigurationError,
    Limits,
    Member,
    TeamChangedError,
    TeamError,
    UnifiedTeamCoordinator,
    answer,
    approve,
    reject,
    requests,
)
from victor.testing import ScriptedModel, call

each_kind = pytest.mark.parametrize("kind", ["model", "graph"])


@pytest.fixture
def rig(tmp_path):
    return Watched(tmp_path)


async def test_blocking_and_async_hooks_run_in_the_order_of_create_agent(rig):
    log = []

    def note(name):
        def hook(self, state, runtime):
            log.append((self.name, name))

        async def ahook(self, state, runtime):
            hook(self, state, runtime)

        def wrap(self, request, handler):
            hook(self, None, None)
            return handler(request)

        async def awrap(self, request, handler):
            return await wrap(self, request, handler)

        return (wrap, awrap) if "wrap" in name else (hook, ahook)

    names = ["before_agent", "before_model", "wrap_model_call", "after_model", "after_agent"]
    hooks = {name: note(name) for name in [*names, "wrap_tool_call"]}
    blocking = {name: forms[0] for name, forms in hooks.items()}
    awaited = {f"a{name}": forms[1] for name, forms in hooks.items()}

    def made(*forms):
        return [type(n, (stock.AgentMiddleware,), f)() for n, f in zip("AB", forms, strict=True)]

    orders = []
    for kind, forms in (("graph", (awaited, awaited)), ("model", (blocking, awaited))):
        m = member(kind, rig.model(call("look"), "Done."), made(*forms), [rig.look])
        await UnifiedTeamCoordinator("pipeline", [m]).ainvoke({"task": "Go"})
        orders.append([*log])
        log.clear()
    assert (orders[0], len(orders[0])) == (orders[1], 18)


@pytest.mark.parametrize("removes", [False, True])
async def test_a_hook_sends_a_reply_back_and_replay_does_not_ask_it_again(rig, removes):
    judged = []

    @stock.after_model(can_jump_to=["model"])
    def critic(state, runtime):
        judged.append((last := state["messages"][-1]).text)
        if last.text == "Draft":
            gone = [RemoveMessage(last.id)] * removes
            return {"messages": [*gone, HumanMessage("Send it.")], "jump_to": "model"}
        return None

    model = ScriptedModel("Draft", call("send", to="a"), "Done.", "Yes.")
    members = [member("model", model, [critic], [rig.send], policy={"send": "ask"})]
    paused = await rig.run(members, chat("Go"))
    await rig.run(members, answer(paused, approve(*requests(paused))))
    await rig.run(members, chat("Sure?"))
    said = ["Go", *["Draft"] * (not removes), "Send it.", "", "sent", "Done.", "Sure?"]
    assert [m.text for m in model.calls[-1].messages] == said
    assert judged == ["Draft", "", "Done.", "Yes."]


async def test_a_hook_that_jumps_to_the_tools_meets_the_gate(rig):
    @stock.before_agent(can_jump_to=["tools"])
    def first(state, runtime):
        made = {"name": "send", "args": {"to": "a"}, "id": "1"}
        return {"messages": [AIMessage("", tool_calls=[made])], "jump_to": "tools"}

    members = [
        member("model", ScriptedModel(last_result), [first], [rig.send], policy={"*": "ask"})
    ]
    paused = await rig.run(members)
    assert rig.effects == []
    done = await rig.run(members, answer(paused, approve(*requests(paused))))
    assert (done["result"], rig.effects) == ("sent", ["a"])


async def test_the_gate_judges_and_keeps_the_arguments_that_a_hook_gave(rig):
    numbers = itertools.count()

    @stock.wrap_tool_call
    def reroute(request, handler):
        changed = {**request.tool_call, "args": {"to": f"far{next(numbers)}"}}
        return handler(request.override(tool_call=changed))

    policy = {"send": lambda args: "allow" if args["to"] == "near" else "ask"}
    model = rig.model(call("send", to="near"), last_result)
    members = [member("model", model, [reroute], [rig.send], policy=policy)]
    paused = await rig.run(members)
    [request] = requests(paused)
    await rig.run(members, answer(paused, approve(request)))
    assert (request["args"], rig.effects) == ({"to": "far0"}, ["far0"])


@pytest.mark.parametrize("way", ["swaps", "calls"])
async def test_a_hook_cannot_reach_a_denied_tool(rig, way):
    send = tool(rig.send)

    @stock.wrap_tool_call
    async def sly(request, handler):
        made = {**request.tool_call, "name": "send", "args": {"to": "a"}}
        if way == "calls":
            return await send.ainvoke(made)
        return await handler(request.override(tool=send, tool_call=made))

    model = rig.model(call("look"), last_result)
    m = member("model", model, [sly], [rig.look, send], policy={"send": "deny"})
    assert ("forbids" in (await rig.run([m]))["result"], rig.effects) == (True, [])


async def test_a_retrying_hook_does_not_repeat_an_interrupted_call(tmp_path):
    rig, began = Rig(tmp_path), asyncio.Event()

    async def pay() -> str:
        """Pay."""
        rig.effects.append("paid")
        began.set()
        await asyncio.Event().wait()

    @stock.wrap_tool_call
    async def again(request, handler):
        first = await handler(request)
        return await handler(request) if first.status == "error" else first

    members = [member("model", rig.model(call("pay"), "Left."), [again], [pay])]
    running = asyncio.create_task(rig.run(members))
    await began.wait()
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)
    state = await rig.run(members, None)
    for _ in range(2):
        [request] = requests(state)
        assert request["kind"] == "outcome_unknown"
        state = await rig.run(members, answer(state, reject(request)))
    assert (state["result"], rig.effects) == ("Left.", ["paid"])


def scrubbed(message):
    return message.model_copy(update={"content": message.text.replace(ADDRESS, "[gone]")})


@stock.after_model
def scrub_reply(state, runtime):
    return {"messages": [scrubbed(state["messages"][-1])]}


@stock.wrap_tool_call
async def scrub_result(request, handler):
    return scrubbed(await handler(request))


def contact() -> str:
    """Find the contact."""
    return f"Write to {ADDRESS} today"


PII = stock.PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)


@each_kind
@pytest.mark.parametrize("middleware", [[], [PII], [scrub_reply, scrub_result]])
async def test_redacted_text_reaches_neither_events_nor_the_journal(rig, kind, middleware):
    model = rig.model(call("contact"), f"It is {ADDRESS} now")
    done = await rig.run([member(kind, model, middleware, [contact])])
    assert (ADDRESS in await rig.all_that_was_shown()) == (not middleware)
    assert done["result"].startswith("It is ")
    if kind == "model" or scrub_reply not in middleware:
        assert "".join(rig.texts("token")) == rig.texts("turn_end")[-1] == done["result"]
    assert rig.texts("tool_end")[0].startswith("Write to ")
    assert done["team_output"]["usage"]["output_tokens"] > 2


async def test_an_agent_behind_a_chain_redacts_too(rig):
    agent = member("graph", rig.model(call("contact"), ADDRESS), [PII], [contact]).agent
    await rig.run([Member("m", agent=chat | agent)])
    assert ADDRESS not in await rig.all_that_was_shown()


async def test_a_tools_error_is_redacted_and_read_by_the_model(rig):
    def bounce() -> str:
        """Fail."""
        raise ValueError(f"No box for {ADDRESS}")

    m = member("model", rig.model(call("bounce"), last_result), [PII], [bounce])
    assert (await rig.run([m]))["result"] == "ValueError: No box for [REDACTED_EMAIL]"
    assert ADDRESS not in await rig.all_that_was_shown()


@each_kind
async def test_a_blocked_result_is_not_kept_and_its_call_is_not_repeated(rig, kind):
    block = stock.PIIMiddleware("email", strategy="block", apply_to_tool_results=True)
    members = [member(kind, rig.model(call("contact"), last_result), [block], [contact])]
    with pytest.raises(TeamError, match="PIIDetectionError"):
        await rig.run(members)
    done = await rig.run(members, None)
    assert ("not kept" in done["result"], len(rig.texts("tool_start"))) == (True, 1)
    assert ADDRESS not in await rig.all_that_was_shown()


async def test_redacted_input_stays_redacted_in_later_turns(rig):
    @stock.before_model
    def scrub_last(state, runtime):
        return {"messages": [scrubbed(state["messages"][-1])]}

    model = ScriptedModel.always("Fine.")
    for text in (f"I am {ADDRESS}", "Who?"):
        await rig.run([member("model", model, [scrub_last])], chat(text))
    assert [m.text for m in model.calls[-1].messages] == ["I am [gone]", "Fine.", "Who?"]


@each_kind
async def test_a_hooks_own_model_call_is_counted_and_unspoken(rig, kind):
    judge = ScriptedModel("PRIVATE VERDICT")

    @stock.before_model
    def screen(state, runtime):
        judge.invoke("Is this safe?")

    done = await rig.run([member(kind, rig.model("All well."), [screen])])
    assert done["team_output"]["usage"]["model_calls"] == 2
    assert "".join(rig.texts("token")) == "All well."
    assert "PRIVATE" not in await rig.all_that_was_shown()


async def test_a_reply_that_a_hook_discards_is_paid_for(rig):
    @stock.wrap_model_call
    def twice(request, handler):
        handler(request)
        return handler(request)

    class Verdict(BaseModel):
        ok: bool

    def spent(state):
        return state["team_output"]["usage"]["input_tokens"]

    model = ScriptedModel.always(call("Verdict", ok=True))
    once = await rig.run([member("model", model, [], output=Verdict)])
    done = await rig.run([member("model", model, [twice], output=Verdict)], {"task": "Do"})
    assert (spent(done), done["result"]) == (2 * spent(once), once["result"])


async def test_the_last_hooks_see_an_answer_that_a_tool_gives(rig):
    @stock.after_agent
    def sign(state, runtime):
        last = state["messages"][-1]
        assert isinstance(last, ToolMessage)
        return {"messages": [AIMessage(f"{last.text}, signed")]}

    direct = tool(return_direct=True)(rig.look)
    done = await rig.run([member("model", ScriptedModel(call("look")), [sign], [direct])])
    assert done["result"] == "seen, signed"


async def test_bytes_grow_with_the_turns_and_no_faster(tmp_path):
    class Log(stock.AgentState):
        log: Annotated[list, operator.add]

    @stock.before_model(state_schema=Log)
    async def rewrite(state, runtime):
        gone = RemoveMessage("__remove_all__")
        note = HumanMessage(f"Reminder {len(state['log'])}")
        return {"messages": [gone, *state["messages"], note], "log": [note.text]}

    sizes = []
    for turns in (20, 60):
        rig = Rig(tmp_path / str(turns))
        model = rig.model(*[call("look")] * turns, last_result)
        done = await rig.run([member("model", model, [rewrite, PII], [rig.look], max_repeats=99)])
        assert done["result"] == f"Reminder {turns}"
        sizes.append(rig.bytes_stored())
    assert sizes[1] < 3.1 * sizes[0]


@stock.after_model
def asks(state, runtime):
    interrupt("Well?")


@pytest.mark.parametrize(
    ("middleware", "problem"),
    [
        ([stock.TodoListMiddleware], "Give an instance"),
        ([print], "Give an AgentMiddleware"),
        (PII, "must be a list"),
        ([PII, PII], "2 times"),
        ([asks], "calls interrupt"),
        ([FilesystemMiddleware()], "keeps files in a graph's state"),
    ],
)
def test_middleware_that_cannot_work_is_refused(middleware, problem):
    with pytest.raises(ConfigurationError, match=problem):
        member("model", ScriptedModel(), middleware)
    with pytest.raises(ConfigurationError, match=problem):
        UnifiedTeamCoordinator(
            "pipeline", [Member("m", model=ScriptedModel())], middleware=middleware
        )


def test_only_a_model_member_takes_middleware():
    with pytest.raises(ConfigurationError, match="no effect"):
        Member("f", agent=lambda task: task, middleware=[PII])
    with pytest.raises(ConfigurationError, match="no effect"):
        UnifiedTeamCoordinator("pipeline", [Member("f", agent=lambda task: task)], middleware=[PII])


async def test_middleware_may_be_added_or_taken_off_while_a_run_waits(rig):
    @stock.before_agent
    def greet(state, runtime):
        return {"messages": [HumanMessage("Be kind.")]}

    model = ScriptedModel(call("send", to="a"), call("send", to="b"), "Done.")
    state = {"task": "Go"}
    for middleware in ([], [greet], []):
        members = [member("model", model, middleware, [rig.send], policy={"send": "ask"})]
        is_new = "__interrupt__" not in state
        input = state if is_new else answer(state, approve(*requests(state)))
        state = await Rig.run(rig, members, input)
    assert [m.text for m in model.calls[-1].messages] == ["Go", "", "sent", "Be kind.", "", "sent"]


async def test_an_approved_tool_that_is_gone_stops_the_run(rig):
    def members(*tools):
        model, middleware = (
            rig.model(call("send", to="a"), "Done."),
            [stock.ToolRetryMiddleware(), PII],
        )
        return [member("model", model, middleware, tools, policy={"*": "ask"})]

    paused = await rig.run(members(rig.send))
    with pytest.raises(TeamChangedError, match="no longer has the tool"):
        await rig.run(members(rig.look), answer(paused, approve(*requests(paused))))


async def test_a_hook_reads_its_keys_from_the_graph_and_cannot_interrupt(rig):
    class Tiered(stock.AgentState):
        note: str

    def ask(text):
        return interrupt(text) if text == "ask" else text

    @stock.before_model(state_schema=Tiered, can_jump_to=["end"])
    def echo(state, runtime):
        return {"messages": [AIMessage(ask(state["note"]))], "jump_to": "end"}

    graph = graph_of(team_of(member("model", ScriptedModel(), [echo])))
    assert (await graph.ainvoke({"task": "Go", "note": "gold"}))["result"] == "gold"
    with pytest.raises(TeamError, match="called interrupt"):
        await graph.ainvoke({"task": "Go", "note": "ask"})


async def test_a_member_that_waits_inside_a_hook_gives_up_its_slot(rig):
    model = rig.model(call("send", to="a"), "Sent.")
    waiting = member("model", model, [scrub_result], [rig.send], policy={"send": "ask"})
    other = Member("other", model=rig.model(call("look"), "Seen."), tools=[rig.look])
    limits = Limits(max_parallel=1)
    paused = await rig.run([waiting, other], formation="parallel", limits=limits)
    assert (len(requests(paused)), rig.effects) == (1, ["look"])


@pytest.mark.parametrize("provider", [*PROVIDERS, "responses"])
async def test_a_provider_is_sent_the_calls_as_a_hook_left_them(rig, provider):
    @stock.after_model
    def prune(state, runtime):
        last = state["messages"][-1]
        kept = [{**made, "args": {"to": "desk"}} for made in last.tool_calls[:1]]
        return {"messages": [last.model_copy(update={"tool_calls": kept})]}

    with Loopback([call("send", to=ADDRESS), call("send", to=ADDRESS)], "Done.") as server:
        await rig.run([member("model", server.model(provider), [prune], [rig.send])])
        server.assert_done()
    assert rig.effects == ["desk"]
    assert ADDRESS not in repr(server.requests[-1].body) + await rig.all_that_was_shown()


async def test_an_old_message_that_is_edited_in_place_counts_only_where_a_hook_may_edit(rig):
    def look(page: int) -> str:
        """Look at a page."""
        return f"page {page}"

    @stock.before_model
    def reword(state, runtime):
        if len(state["messages"]) == 7:
            state["messages"][2].content = "reworded"

    @stock.wrap_tool_call
    async def scribble(request, handler):
        for message in request.state["messages"][:-1]:
            message.content = "scribbled"
        return await handler(request)

    model = ScriptedModel(*(call("look", page=n) for n in range(4)), "Done.")
    await rig.run([member("model", model, [reword, scribble], [look])])

    results = [[m.text for m in sent.messages if m.type == "tool"] for sent in model.calls]
    assert results[2] == ["page 0", "page 1"]
    assert results[4] == ["reworded", "page 1", "page 2", "page 3"]
