"""What a scripted agent's work becomes, and what it is told."""

import asyncio

import pytest
from langchain_core.messages import HumanMessage

from tests.acp.rig import die, edit, end, is_alive, read, run, send, tell, until, wait
from victor import (
    CodingAgent,
    ConfigurationError,
    Limits,
    Member,
    Price,
    TeamError,
    UnifiedTeamCoordinator,
    WorkspaceIsolation,
    answer,
    approve,
    reject,
    requests,
    respond,
)
from victor.runs import Runs
from victor.workspaces import Changes

ALLOW = {"*": "allow"}
APPEND = "echo x >> log"


async def test_its_words_plan_calls_and_usage_become_events(script, thread, project):
    (project / "a.txt").write_text("old\n")
    plan = {"sessionUpdate": "plan", "entries": [{"content": "Mend a", "status": "in_progress"}]}
    steps = tell("I look.", thought="Hmm."), send(plan), read("a.txt"), edit("a.txt", "new\n")
    agent = script(*steps, run("cat a.txt"), end("Mended."), cost=0.25)
    team = thread(agent.member(policy=ALLOW, instructions="Be brief."))
    output = await team("Mend it.")

    assert output["result"] == "Mended."
    assert agent.prompts[0].startswith("Be brief.")
    assert "Mend it." in agent.prompts[0]
    assert [(e.data["name"], e.data["args"], e.text) for e in team.told("tool_end")] == [
        ("read_file", {"path": "a.txt"}, "old\n"),
        ("edit_file", {"path": "a.txt", "old": "old\n", "new": "new\n"}, ""),
        ("shell", {"command": "cat a.txt"}, "new\n"),
    ]
    assert "".join(event.text for event in team.told("token")) == "I look.Mended."
    assert team.told("turn_end")[0].data["thinking"] == "Hmm."
    assert team.told("register")[0].data.items() >= {"text": "Mend a", "status": "running"}.items()
    usage = output["team_output"]["usage"]
    wanted = {"model_calls": 4, "tool_calls": 3, "input_tokens": 100, "output_tokens": 20}
    assert usage.items() >= (wanted | {"cache_read_tokens": 40, "cost": 0.25}).items()


async def test_a_pause_holds_no_process_and_its_approval_is_for_one_call(script, thread, project):
    agent = script(tell("I append."), run(APPEND), run(APPEND), end("Done."))
    team = thread(agent.member())
    output = await team("Append twice.")
    [first] = requests(output)
    assert (first["name"], first["args"]) == ("shell", {"command": APPEND})
    assert not agent.is_running
    assert requests(await team()) == [first]
    assert len(agent.logged("processes")) == 1

    output = await team(answer(output, approve(first)))
    [second] = requests(output)
    assert second["id"] != first["id"]
    assert (project / "log").read_text() == "x\n"
    assert "now has leave" in agent.prompts[1]

    output = await team(answer(output, reject(second, "Once is enough.")))
    assert (output["result"], (project / "log").read_text()) == ("Done.", "x\n")
    assert "Once is enough." in agent.prompts[2]
    assert len({prompt["session"] for prompt in agent.logged("prompts")}) == 1
    assert "".join(event.text for event in team.told("token")) == "I append.Done."


async def test_an_approval_does_not_pass_to_other_arguments(script, thread, project):
    team = thread(script(run(APPEND, then="echo y >> log"), end("Done.")).member())
    output = await team("Append.")
    output = await team(answer(output, approve(*requests(output))))
    assert [request["args"] for request in requests(output)] == [{"command": "echo y >> log"}]
    assert not (project / "log").exists()


async def test_an_approver_answers_the_living_agent(script, thread, project):
    def approver(request):
        return (
            {"type": "reject", "message": "Not that."}
            if "y" in request["args"]["command"]
            else {"type": "approve"}
        )

    agent = script(run("echo y >> log"), run("rm log"), run(APPEND), end("Done."))
    member = agent.member(policy={"shell": {"rm *": "deny", "*": "sandbox"}})
    output = await thread(member, approver=approver)("Append.")
    assert (output["result"], (project / "log").read_text()) == ("Done.", "x\n")
    assert len(agent.logged("processes")) == 1
    assert "Not that." in agent.prompts[1]
    assert "Policy forbids" in agent.prompts[2]


@pytest.mark.parametrize("path", ["../outside", ".env", "opencode.json"])
async def test_a_rule_that_allows_edits_holds_only_for_ordinary_files(script, thread, path):
    output = await thread(script(edit(path, "x\n")).member(policy=ALLOW))("Write.")
    [request] = requests(output)
    assert (request["name"], request["description"][-3:]) == ("edit_outside", "+x\n")


@pytest.mark.parametrize(
    ("step", "policy"),
    [(edit("a", "x", asks=False), {}), (run("true", asks=False), {"shell": "deny"})],
)
async def test_a_call_that_should_have_asked_fails_the_member(script, thread, step, policy):
    with pytest.raises(TeamError, match="without asking"):
        await thread(script(step, end("Done.")).member(policy=policy))("Write.")


async def test_a_call_whose_end_is_not_seen_is_not_repeated_unasked(script, thread, project):
    agent = script(
        run(APPEND, reports_end=False), end("Done.", repeats=False), run(APPEND), end("Again.")
    )
    team = thread(agent.member(policy=ALLOW))
    output = await team("Append.")
    [unknown] = requests(output)
    assert unknown["kind"] == "outcome_unknown"

    output = await team(answer(output, respond(unknown, "It is there.")))
    [repeat] = requests(output)
    assert "It is there." in agent.prompts[1]
    assert (await team(answer(output, reject(repeat))))["result"] == "Again."
    assert (project / "log").read_text() == "x\n"


async def test_a_lost_session_is_begun_afresh_only_with_leave(script, thread, project):
    agent = script(edit("a.txt", "new\n", when="Write."), run(APPEND), end("Done."))
    team = thread(agent.member(policy={"edit_file": "allow"}))
    output = await team("Write.")
    agent.forget()
    output = await team(answer(output, approve(*requests(output))))
    [lost] = requests(output)
    assert "cannot load its session" in lost["description"]
    assert len(agent.prompts) == 1

    output = await team(answer(output, approve(lost)))
    assert (output["result"], (project / "log").read_text()) == ("Done.", "x\n")
    assert "Write." in agent.prompts[1]
    assert "You called edit_file" in agent.prompts[1]


async def test_an_agent_that_dies_fails_with_its_last_words_and_resumes(script, thread, project):
    team = thread(script(run(APPEND), die("Out of memory"), end("Done.")).member(policy=ALLOW))
    with pytest.raises(TeamError, match=r"ended unexpectedly\. Out of memory"):
        await team("Append.")
    assert ((await team())["result"], (project / "log").read_text()) == ("Done.", "x\n")


async def test_a_cancel_ends_the_agent_and_its_commands(script, thread, project):
    agent = script(run("echo $$ > new; mv new pid; exec sleep 600"))
    team = thread(agent.member(policy=ALLOW))
    task = asyncio.Task(team("Sleep."))
    await until((project / "pid").exists)
    task.cancel()
    await asyncio.wait([task])
    await until(lambda: not agent.is_running and not is_alive(int((project / "pid").read_text())))
    assert requests(await team())[0]["kind"] == "outcome_unknown"


async def test_a_time_out_ends_the_agent(script, thread):
    with pytest.raises(TeamError, match="time-out"):
        await thread(script(wait()).member(timeout=0.3))("Think.")


async def test_its_turns_and_tokens_count_against_the_limits(script, thread, project):
    agent = script(*[run(APPEND)] * 4, end("Done."))
    member = agent.member(policy=ALLOW, agent={"reports": "tokens"}, price=Price(1e4, 0))
    with pytest.raises(TeamError, match="max_model_calls=2"):
        await thread(member, limits=Limits(max_model_calls=2))("Append.")
    assert (project / "log").read_text() == "x\n" * 2
    output = await thread(member, limits=Limits(max_tokens=1000))()
    assert (project / "log").read_text() == "x\n" * 4
    assert output["team_output"]["usage"]["input_tokens"] == 100


@pytest.mark.parametrize(
    ("name", "limits", "fix"),
    [
        ("claude", Limits(max_tool_calls=5), "without asking"),
        ("codex", Limits(max_cost=1), "price=Price"),
        ("opencode", Limits(max_tokens=5), "does not report"),
    ],
)
def test_a_limit_that_cannot_be_kept_is_refused_at_construction(name, limits, fix):
    inner = UnifiedTeamCoordinator("sequential", [Member("coder", agent=CodingAgent(name))])
    with pytest.raises(ConfigurationError, match=fix):
        UnifiedTeamCoordinator("sequential", [inner], limits=limits)


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: CodingAgent("codx"), "Did you mean 'codex'"),
        (lambda: CodingAgent(command="my-agent --acp"), "is a list"),
        (lambda: CodingAgent("claude", mode="auto"), "Victor sets"),
        (lambda: Member("a", agent=CodingAgent("codex"), policy={"shel": "deny"}), "'shell'"),
        (lambda: Member("a", agent=CodingAgent("codex"), tools=[len]), "no effect"),
    ],
)
def test_mistakes_name_their_fix(make, fix):
    with pytest.raises(ConfigurationError, match=fix):
        make()


async def test_a_missing_program_login_or_mode_stops_it_before_any_work(script, thread, project):
    nowhere = CodingAgent("codex", env={"PATH": str(project)})
    with pytest.raises(ConfigurationError, match="npm install -g @agentclientprotocol/codex-acp"):
        await thread(Member("coder", agent=nowhere))("Work.")
    agent = script(errors={"session/new": {"code": -32000, "message": "Authentication required"}})
    with pytest.raises(TeamError, match="Run: codex-acp cli login"):
        await thread(agent.member(agent={"name": "codex", "mode": ""}))("Work.")
    agent = script(end("Done."))
    with pytest.raises(TeamError, match="no mode 'read-only'"):
        await thread(agent.member(agent={"name": "codex", "mode": ""}))("Work.")
    assert not agent.prompts


async def test_it_gets_only_its_own_variables_and_its_key_is_not_stored(
    script, thread, monkeypatch, tmp_path
):
    key = "made-up-0123456789-key"
    for name, value in {"MINE": key, "DATABASE_URL": "sqlite://", "X_API_KEY": "y1" * 9}.items():
        monkeypatch.setenv(name, value)
    agent = script(run("echo $AGENT_TOKEN"), end(f"It is {key}."))
    team = thread(agent.member(policy=ALLOW, agent={"env": {"AGENT_TOKEN": "${MINE}"}}))
    assert (await team("Show the key."))["result"] == "It is [redacted]."
    environment = agent.logged("processes")[0]["environment"]
    assert environment["AGENT_TOKEN"] == key
    assert not {"MINE", "DATABASE_URL", "X_API_KEY"} & environment.keys()
    assert team.told("tool_end")[0].text == "[redacted]\n"


async def test_it_works_in_its_own_copy(script, thread, project):
    (project / "a.txt").write_text("old\n")
    agent = script(edit("a.txt", "new\n"), end("Done."))
    team = thread(agent.member(), workspace=WorkspaceIsolation())
    output = await team("Mend it.")
    output = await team(answer(output, approve(*requests(output))))
    assert (project / "a.txt").read_text() == "old\n"
    assert b"+new" in Changes.of(output["team_output"]).diff()


async def test_a_follow_up_knows_the_earlier_turn_and_sees_an_image(script, thread):
    agent = script(end("Yes.", when="Did it work?"), run("echo paid 7"), end("Paid."))
    team = thread(agent.member(policy=ALLOW))
    await team({"messages": [HumanMessage("Pay order 7.")]})
    image = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
    question = HumanMessage([{"type": "text", "text": "Did it work?"}, image])
    assert (await team({"messages": [question]}))["messages"][-1].text == "Yes."
    last = agent.logged("prompts")[-1]
    places = map(last["text"].index, ["Pay order 7.", "paid 7\n", "Paid.", "Did it work?"])
    assert (found := list(places)) == sorted(found)
    assert last["media"] == [{"type": "image", "data": "aGk=", "mimeType": "image/png"}]


async def test_a_later_turn_has_the_message_that_came_with_a_failed_prompt(script, thread):
    down = script(errors={"session/prompt": {"code": -32603, "message": "It is down."}})
    chat = thread(down.member())
    with pytest.raises(TeamError):
        await chat({"messages": [("user", "Measure it.")]})
    runs = Runs.on(chat.graph.checkpointer)
    await runs.send(run := await runs.find(), "Use metres.")
    with pytest.raises(TeamError):
        await chat()
    assert [message.state for message in await runs.messages(run)] == ["delivered"]

    agent = script(end("12."))
    await thread(agent.member())({"messages": [("user", "And the door?")]})
    assert agent.prompts[0].count("Use metres.") == 1
