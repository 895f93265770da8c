"""What members are told of their place. The models are scripted."""

import time

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from tests.support.loopback import Loopback
from tests.support.stored import contents
from victor import Member, SqliteCheckpointer, UnifiedTeamCoordinator, answer, approve, requests
from victor.testing import ScriptedModel, call
from victor.tools import file_tools, read_file, read_skill, shell, skill_tool, surroundings


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def told(root):
    """The system prompt and the prompt of a member with these tools, and the run's notices."""

    def told(*tools, folder=root):
        model = ScriptedModel("Done.")
        team = UnifiedTeamCoordinator("pipeline", [Member("coder", model=model, tools=tools)])
        config = {"configurable": {"thread_id": "t", "workspace": folder and str(folder)}}
        events = team.graph(InMemorySaver()).stream({"task": "Go."}, config, stream_mode="custom")
        notices = "".join(event.data["text"] for event in events if event.kind == "notice")
        *system, prompt = (message.text for message in model.calls[0].messages)
        return "".join(system), prompt, notices

    return told


def skill(name, description="Helps."):
    return f"---\nname: {name}\ndescription: {description}\n---\nHow to {name}.\n"


def test_a_member_with_built_in_tools_is_told_and_no_other(repository, root, put, told):
    put("AGENTS.md", "Use tabs.")
    put("app/AGENTS.md", "\ufeffUse spaces\r\nhere.")
    system, prompt, _ = told(shell, folder=root / "app")

    assert system.index("Use tabs.") < system.index('"AGENTS.md">\nUse spaces\nhere.')
    assert prompt.startswith("Go.\n\n")
    for fact in (f"{root}/app\n", "not a copy", time.strftime("%Y-%m-%d"), "main, at", "?? ./"):
        assert fact in prompt
    assert f"Folder: {root}\n" in told(*file_tools(root), folder=None)[1]
    system, prompt, _ = told(lookup)
    assert (prompt, "tabs" in system) == ("Go.", False)


def lookup(word: str) -> str:
    return word


def test_requests_extend_each_other_over_days_and_hold_no_secret(
    repository, root, put, tmp_path, monkeypatch
):
    monkeypatch.setenv("DEPLOY_TOKEN", secret := "made-up-Credential-42")
    put("AGENTS.md", rules := f"Deploy with {secret}.")
    config = {"configurable": {"thread_id": "t", "workspace": str(root)}}
    with Loopback(call("shell", command="true"), "Done.", "Again.") as server:

        def invoke(input):
            coder = Member("coder", model=server.model("openai"), tools=[shell, read_skill])
            with SqliteCheckpointer(tmp_path / "runs.db") as saver:
                app = UnifiedTeamCoordinator("pipeline", [coder]).graph(saver)
                return app.invoke(input, config)

        paused = invoke({"messages": [("user", "Go.")]})
        monkeypatch.setattr(surroundings, "date", type("Later", (), {"today": lambda: "tomorrow"}))
        put("AGENTS.md", "Changed in mid-run.")
        put("calc.py", "new\n")
        invoke(answer(paused, approve(requests(paused)[0])))
        put("AGENTS.md", rules)
        invoke({"messages": [("user", "More.")]})

    first, second, third = (request.messages for request in server.requests)
    assert second[: len(first)] == first
    assert third[: len(second)] == second
    assert "Deploy with [redacted]." in first[0]["content"]
    assert "Date: tomorrow" in third[-1]["content"]
    assert " M calc.py" in third[-1]["content"]
    assert secret.encode() not in contents(tmp_path / "runs.db")


def test_a_graph_with_built_in_tools_is_told_and_gets_the_guidance_once(repository, root, put):
    put("AGENTS.md", "Use tabs.")
    model = ScriptedModel(call("shell", command="true"), "Done.", "Again.")
    coder = Member("coder", agent=create_agent(model, [shell]))
    app = UnifiedTeamCoordinator("pipeline", [coder]).graph(InMemorySaver())
    config = {"configurable": {"thread_id": "t", "workspace": str(root)}}
    paused = app.invoke({"messages": [("user", "Go.")]}, config)
    put("new.txt")
    app.invoke(answer(paused, approve(requests(paused)[0])), config)
    app.invoke({"messages": [("user", "More.")]}, config)

    first, second, third = ([m.text for m in made.messages] for made in model.calls)
    assert first[0] == second[0] == third[0]
    assert "Use tabs." in first[0]
    assert f"Folder: {root}\n" in first[0]
    assert "?? new.txt" in third[-1]
    assert "Use tabs." not in third[-1]


def test_what_is_told_is_bounded(repository, put, told):
    put("AGENTS.md", "rule\n" * 200_000)
    for number in range(100):
        put(f"{number:0>250}")
    system, prompt, notices = told(read_file)
    assert len(system) < 33_000
    assert len(prompt) < 5000
    assert "[And 81 more.]" in prompt
    assert "AGENTS.md is cut" in notices


@pytest.mark.parametrize("target", [".env", "../outside.txt", "wide.txt"])
def test_an_agents_file_that_tools_could_not_read_is_left_out(root, put, told, target):
    put(target, "hunter2".encode("utf-16" if target == "wide.txt" else "utf-8"))
    (root / "AGENTS.md").symlink_to(target)
    system, _, notices = told(read_file)
    assert "<file" not in system
    assert "AGENTS.md is left out" in notices


def test_skills_are_found_where_people_keep_them(root, put, home, told, use):
    put(".agents/skills/release/SKILL.md", skill("release", "Use when: a tag\n  is due"))
    put(".agents/skills/release/references/steps.md", "Tag it.")
    put(".agents/skills/release/.env", "PIN=hunter2")
    put("../home/.claude/skills/release/SKILL.md", skill("release", "The user's."))
    put(
        "../shelf/pdf/SKILL.md",
        "\ufeff" + skill("pdf", ">\n  Reads\n  PDFs.").replace("\n", "\r\n"),
    )
    (home / ".claude/skills/pdf").symlink_to(root / "../shelf/pdf")
    put(".claude/skills/deploy/SKILL.md", skill("deploy", "x\ndisable-model-invocation: true"))
    put(".claude/skills/broken/SKILL.md", skill("broken", '"open'))
    system, prompt, notices = told(read_skill)

    assert system.endswith("\n- release: Use when: a tag is due\n- pdf: Reads PDFs.")
    assert prompt == "Go."
    assert "broken is left out" in notices
    text = use(read_skill, name="release")
    assert text.startswith("How to release.")
    assert text.endswith("release]\nreferences/steps.md")
    assert use(read_skill, name="release", file="references/steps.md") == "Tag it."
    for file, reason in (("../../../calc.py", "outside"), (".env", "off limits")):
        with pytest.raises(Exception, match=reason):
            use(read_skill, name="release", file=file)
    with pytest.raises(Exception, match="no skill 'deploy'"):
        use(read_skill, name="deploy")
    assert told(skill_tool(root / "../shelf"))[0].endswith("it.\n- pdf: Reads PDFs.")
