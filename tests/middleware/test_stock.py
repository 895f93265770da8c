"""LangChain's and deepagents' own middleware, unchanged."""

from dataclasses import dataclass
from itertools import pairwise

import pytest
from deepagents.backends import FilesystemBackend
from deepagents.middleware import (
    FilesystemMiddleware,
    MemoryMiddleware,
    SkillsMiddleware,
    SubAgentMiddleware,
)
from langchain.agents import middleware as stock
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import RemoveMessage

from tests.members.graph_rig import CONFIG, TASK, last_result
from tests.middleware.kit import Watched, chat, member
from tests.support.loopback import HttpError, Loopback
from victor import (
    Limits,
    Member,
    SqliteCheckpointer,
    TeamError,
    UnifiedTeamCoordinator,
    answer,
    approve,
    requests,
)
from victor.testing import ScriptedModel, call


@pytest.fixture
def rig(tmp_path):
    return Watched(tmp_path)


def usage(state):
    return state["team_output"]["usage"]


async def test_caching_reaches_anthropic_and_tokens_still_stream(rig):
    with Loopback(call("look"), "It was seen there.") as server:
        middleware = [AnthropicPromptCachingMiddleware()]
        m = member("model", server.model("anthropic"), middleware, [rig.look], instructions="Look.")
        assert (await rig.run([m]))["result"] == "It was seen there."
        server.assert_done()
    body = server.requests[-1].body
    assert all("cache_control" in marked[-1] for marked in (body["system"], body["tools"]))
    assert len(rig.texts("token")) > 1


async def test_a_fallback_answers_and_both_calls_count(rig):
    with Loopback(HttpError(400)) as broken, Loopback("Spare.") as spare:
        fallback = stock.ModelFallbackMiddleware(spare.model("anthropic"), fallback_on=(Exception,))
        done = await rig.run([member("model", broken.model("openai"), [fallback], [rig.look])])
    assert (done["result"], usage(done)["model_calls"]) == ("Spare.", 2)
    assert spare.requests[0].tools == ["read_more", "look"]


def summarising(writer, **options):
    return stock.SummarizationMiddleware(
        writer, **{"trigger": ("messages", 5), "keep": ("messages", 2)} | options
    )


async def test_a_summary_is_counted_unspoken_and_made_once(rig):
    writer = ScriptedModel.always("PRIVATE NOTES")
    model = ScriptedModel(call("look"), call("look"), call("send", to="a"), "Done.")
    middleware, tools = [summarising(writer, trigger=("messages", 5))], [rig.look, rig.send]
    members = [member("model", model, middleware, tools, policy={"send": "ask"})]
    paused = await rig.run(members)
    assert len(writer.calls) == 1
    done = await rig.run(members, answer(paused, approve(*requests(paused))))
    assert (len(writer.calls), usage(done)["model_calls"]) == (2, 6)
    assert "PRIVATE NOTES" in writer.calls[1].messages[0].text
    assert [m.type for m in model.calls[-1].messages] == ["human", "ai", "tool"]
    assert "PRIVATE" not in repr(rig.events) + "".join(rig.chunks)
    told = [e.data.get("input_tokens", 0) for e in rig.events if e.kind in ("usage", "turn_end")]
    assert sum(told) == usage(done)["input_tokens"]


async def test_a_summary_is_within_the_limit(rig):
    writer = ScriptedModel.always("Notes")
    m = member("model", ScriptedModel.always(call("look")), [summarising(writer)], [rig.look])
    with pytest.raises(TeamError, match="max_model_calls"):
        await rig.run([m], limits=Limits(max_model_calls=2))
    assert not writer.calls


async def test_a_summary_lasts_from_turn_to_turn_until_what_it_covers_is_forgotten(rig):
    writer, model = ScriptedModel.always("Notes on the secret"), ScriptedModel.always("Fine.")
    members = [member("model", model, [summarising(writer, trigger=("messages", 7))])]
    for text in ("The secret", "two", "three", "four", "five"):
        state = await rig.run(members, chat(text))
    fourth, fifth = ([m.text for m in request.messages] for request in model.calls[-2:])
    assert (len(writer.calls), fifth) == (1, [*fourth, "Fine.", "five"])
    assert "Notes on" in fourth[0]

    with SqliteCheckpointer(rig.path) as saver:
        gone = [RemoveMessage(m.id) for m in state["messages"][:6]]
        graph = UnifiedTeamCoordinator("pipeline", members).graph(saver)
        await graph.aupdate_state(CONFIG, {"messages": gone})
    await rig.run(members, chat("six"))
    assert [m.text for m in model.calls[-1].messages][::2] == ["four", "five", "six"]


async def test_context_editing_clears_old_results(rig):
    edit = stock.ClearToolUsesEdit(trigger=1, keep=1)
    model = ScriptedModel(call("look"), call("look"), "Done.")
    await rig.run(
        [member("model", model, [stock.ContextEditingMiddleware(edits=[edit])], [rig.look])]
    )
    assert [m.text for m in model.calls[-1].messages if m.type == "tool"] == ["[cleared]", "seen"]


async def test_a_tool_is_retried_on_its_own_error(rig):
    def flaky() -> str:
        """Fail twice."""
        rig.effects.append("try")
        if len(rig.effects) < 3:
            raise OSError(104, "Reset")
        return "up"

    retry = stock.ToolRetryMiddleware(retry_on=lambda error: error.errno == 104, initial_delay=0)
    done = await rig.run([member("model", rig.model(call("flaky"), last_result), [retry], [flaky])])
    assert (done["result"], usage(done)["tool_calls"]) == ("up", 3)
    assert len(rig.texts("tool_start")) == len(rig.texts("tool_end")) == 3


async def test_prompts_follow_the_context(rig):
    @dataclass
    class User:
        name: str

    @stock.dynamic_prompt
    def prompt(request):
        return f"{request.system_prompt} Greet {request.runtime.context.name}."

    model = ScriptedModel.always(lambda messages: messages[0].text)
    m = member("model", model, [prompt], instructions=lambda user: f"Serve {user.name}.")
    assert (await rig.run([m], context=User("Ada")))["result"] == "Serve Ada. Greet Ada."
    assert len(rig.texts("token")) > 1
    assert m.adapter.reads.context
    assert Member("m", model=model, instructions=lambda user: "").adapter.reads.context
    assert not Member("m", model=model).adapter.reads.context


async def test_call_limits_hold_for_a_run_and_for_a_thread(rig):
    limit = stock.ModelCallLimitMiddleware(run_limit=2, thread_limit=3)
    model = ScriptedModel.always(call("look"))
    members = [member("model", model, [limit], [rig.look])]
    assert "run limit (2/2)" in (await rig.run(members, chat("one")))["result"]
    assert "thread limit (3/3)" in (await rig.run(members, chat("two")))["result"]
    assert len(model.calls) == 3


@pytest.mark.parametrize(("behavior", "ran"), [("continue", ["a"]), ("end", [])])
async def test_a_call_over_the_tool_limit_does_not_run(rig, behavior, ran):
    limit = stock.ToolCallLimitMiddleware(run_limit=1, exit_behavior=behavior)
    model = rig.model([call("send", to="a"), call("send", to="b")], last_result)
    done = await rig.run([member("model", model, [limit], [rig.send])])
    assert (rig.effects, "limit" in done["result"]) == (ran, True)


async def test_a_todo_list_is_kept_across_a_pause_and_a_turn(rig):
    todos, seen = [{"content": "Send it", "status": "pending"}], []

    @stock.before_model
    def watch(state, runtime):
        seen.append(state.get("todos"))

    model = ScriptedModel(call("write_todos", todos=todos), call("send", to="a"), "Done.", "Yes.")
    middleware = [stock.TodoListMiddleware(), watch]
    members = [member("model", model, middleware, [rig.send], policy={"send": "ask"})]
    paused = await rig.run(members, chat("Go"))
    await rig.run(members, answer(paused, approve(*requests(paused))))
    await rig.run(members, chat("Again"))
    assert seen == [None, todos, todos, todos]


async def test_human_in_the_loop_is_a_policy(rig):
    review = {
        "allowed_decisions": ["approve", "reject"],
        "when": lambda request: request.tool_call["args"]["to"] != "me",
        "description": lambda call, state, runtime: f"Mail {call['args']['to']}?",
    }
    middleware = [stock.HumanInTheLoopMiddleware({"send": review, "look": True})]
    model = rig.model([call("send", to="me"), call("send", to="you"), call("look")], last_result)
    members = [member("model", model, middleware, [rig.send, rig.look], policy={"look": "deny"})]
    paused = await rig.run(members)
    [request] = requests(paused)
    [event] = [e for e in rig.events if e.kind == "member_awaiting_approval"]
    assert (request["description"], rig.effects) == ("Mail you?", ["me"])
    assert [*event.data["allowed"]] == ["approve", "reject"]
    done = await rig.run(members, answer(paused, approve(request)))
    assert (rig.effects, "forbids" in done["result"]) == (["me", "you"], True)


async def test_deep_agents_memory_skills_and_files(rig, tmp_path):
    (skill := tmp_path / "home/skills/haiku").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: haiku\ndescription: Write haiku\n---\nCount to 17.")
    (notes := tmp_path / "home/AGENTS.md").write_text("The user likes tea.")
    backend = FilesystemBackend(root_dir=tmp_path / "home", virtual_mode=True)
    middleware = [
        MemoryMiddleware(backend=backend, sources=["/AGENTS.md"]),
        SkillsMiddleware(backend=backend, sources=["/skills/"]),
        FilesystemMiddleware(backend=backend),
    ]
    model = rig.model(call("read_file", file_path="/skills/haiku/SKILL.md"), last_result)
    members = [member("model", model, middleware, policy={"read_file": "ask"})]
    paused = await rig.run(members)
    notes.write_text("The user likes coffee.")
    done = await rig.run(members, answer(paused, approve(*requests(paused))))
    before, after = (request.messages[0].text for request in model.calls)
    assert "Count to 17." in done["result"]
    assert (before, "likes tea" in after, "Write haiku" in after) == (after, True, True)


async def test_a_teams_list_reaches_its_supervisor_and_nested_members(rig):
    @stock.dynamic_prompt
    def house(request):
        return f"HOUSE RULES {request.system_prompt or ''}"

    writer = ScriptedModel("Text.")
    order = {"member_id": "inner", "task": "Write."}
    boss = ScriptedModel(call("delegate", assignments=[order]), last_result)
    inner = UnifiedTeamCoordinator("pipeline", [Member("writer", model=writer)], name="inner")
    members = [Member("boss", model=boss), inner]
    middleware = [house, stock.ToolRetryMiddleware()]
    done = await rig.run(members, TASK, formation="hierarchical", middleware=middleware)
    assert "Text." in done["result"]
    assert all("HOUSE" in request.messages[0].text for request in boss.calls + writer.calls)


async def test_a_sub_agent_is_gated_and_its_model_calls_are_counted_once(rig, tmp_path):
    helper = {"name": "helper", "description": "Sends.", "system_prompt": "Send."}
    helper |= {"model": rig.model(call("send", to="a"), "PRIVATE"), "tools": [rig.send]}
    backend = FilesystemBackend(root_dir=tmp_path, virtual_mode=True)
    middleware = [SubAgentMiddleware(backend=backend, subagents=[helper])]
    model = rig.model(call("task", description="Send", subagent_type="helper"), "Done.")
    members = [member("model", model, middleware, policy={"send": "ask"})]
    paused = await rig.run(members)
    done = await rig.run(members, answer(paused, approve(*requests(paused))))
    assert (rig.effects, usage(done)["model_calls"], rig.model_calls) == (["a"], 4, 4)
    assert "".join(rig.texts("token")) == "Done."


async def test_staff_keep_their_middlewares_state_between_delegations_and_turns(rig):
    order = call("delegate", assignments=[{"member_id": "clerk", "task": "Send."}])
    boss = ScriptedModel(order, order, "Done.", order, last_result)
    clerk = ScriptedModel("One.", call("send", to="a"), "Two.")
    limit = stock.ModelCallLimitMiddleware(thread_limit=3)
    options = {"tools": [rig.send], "policy": {"send": "ask"}, "middleware": [limit]}
    members = [Member("boss", model=boss), Member("clerk", model=clerk, **options)]
    team = {"formation": "hierarchical", "middleware": [stock.PIIMiddleware("email")]}
    paused = await rig.run(members, chat("Mail ada@example.com"), **team)
    await rig.run(members, answer(paused, approve(*requests(paused))), **team)
    done = await rig.run(members, chat("Again"), **team)
    assert ("thread limit (3/3)" in done["result"], rig.effects) == (True, ["a"])
    sent = [[m.content for m in request.messages] for request in boss.calls]
    assert all(later[: len(first)] == first for first, later in pairwise(sent))
    assert "ada@" not in repr(sent)
