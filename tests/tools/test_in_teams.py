"""The tools behind a member's gate. The models are scripted."""

import sys

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from victor import (
    Member,
    Reflection,
    SqliteCheckpointer,
    TeamError,
    UnifiedTeamCoordinator,
    answer,
    approve,
    edit,
    requests,
)
from victor.testing import ScriptedModel, call
from victor.tools import command_agent, edit_file, file_tools, shell, write_file


def results(messages):
    return "\n".join(message.text for message in messages if message.type == "tool")


@pytest.fixture
def start(root):
    """Starts a member that makes `calls` and reports their results. Gives its pause and resume."""

    def start(calls, checkpointer=None):
        model = ScriptedModel.by_turn(calls, results)
        member = Member("coder", model=model, tools=[*file_tools(), shell])
        app = UnifiedTeamCoordinator("pipeline", [member]).graph(checkpointer or InMemorySaver())
        config = {"configurable": {"thread_id": "t", "workspace": str(root)}}
        paused = app.invoke({"task": "Go."}, config)
        return paused, lambda *decisions: app.invoke(answer(paused, *decisions), config)

    return start


def test_reads_are_free_and_changes_ask_with_their_diff(start, put, root):
    file = put("a.txt", "one\r\ntwo\r\n")
    paused, resume = start(
        [
            call("read_file", path="a.txt"),
            call("edit_file", path="a.txt", old="two", new="2"),
            call("write_file", path="b.txt", content="b"),
            call("shell", command="touch c.txt"),
        ]
    )
    assert {request["name"]: request["description"] for request in requests(paused)} == {
        "edit_file": "--- a/a.txt\n+++ b/a.txt\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n",
        "write_file": "--- /dev/null\n+++ b/b.txt\n@@ -0,0 +1,1 @@\n+b\n"
        "\\ No newline at end of file\n",
        "shell": "$ touch c.txt",
    }
    assert list(root.iterdir()) == [file]
    done = resume(*map(approve, requests(paused)))
    assert done["result"] == "1\tone\n2\ttwo\nChanged a.txt.\nCreated b.txt.\n[Exit code 0.]"
    assert file.read_bytes() == b"one\r\n2\r\n"


def test_a_change_that_cannot_be_made_bothers_nobody(start, put):
    put("a.txt")
    done, _ = start(
        [
            call("edit_file", path="a.txt", old="absent", new=""),
            call("write_file", path=".env", content=""),
            call("edit_file", path="a.txt", old="", new="x"),
        ]
    )
    for reason in ("is not in a.txt", "off limits", "do not fit"):
        assert reason in done["result"]


@pytest.mark.parametrize(
    ("before", "change"),
    [
        ("x\n", call(write_file.name, path="a", content="new\n")),
        (None, call(write_file.name, path="a", content="new\n")),
        ("x\n", call(edit_file.name, path="a", old="x", new="y", replace_all=True)),
    ],
)
@pytest.mark.parametrize("is_edited", [False, True])
def test_an_approval_does_not_cover_what_was_saved_since(start, put, before, change, is_edited):
    if before:
        put("a", before)
    paused, resume = start(change)
    file = put("a", "x\nmy own x\n")
    (request,) = requests(paused)
    changed = {"content" if "content" in change.args else "new": "edited"}
    done = resume(edit(request, **changed) if is_edited else approve(request))
    assert "has changed since its diff was shown" in done["result"]
    assert file.read_text() == "x\nmy own x\n"


def test_approved_edits_survive_each_other_and_changes_elsewhere(start, put):
    put("a", "one\ntwo\n")
    paused, resume = start([call("edit_file", path="a", old=w, new=w * 2) for w in ("one", "two")])
    file = put("a", "zero\none\ntwo\n")
    resume(*map(approve, requests(paused)))
    assert file.read_text() == "zero\noneone\ntwotwo\n"


def test_the_real_store_is_guarded_wherever_it_lies(start, root):
    with SqliteCheckpointer(root / "mine.sqlite") as store:
        done, _ = start([call("list_files"), call("read_file", path="mine.sqlite-wal")], store)
    assert done["result"].startswith("[No files.]\nmine.sqlite-wal is off limits")


def test_a_command_as_critic_accepts_on_exit_code_zero_alone(root):
    drafts = [
        call("write_file", path="n", content="1"),
        "Done.",
        call("shell", command="echo 2 >n"),
    ]
    model = ScriptedModel(*drafts, "Now it is done.")
    coder = Member("coder", model=model, tools=[write_file, shell], policy={"*": "allow"})
    tests = Member("tests", agent=command_agent("echo accepted; grep 2 n", ask=False))
    team = UnifiedTeamCoordinator(Reflection(), [coder, tests])
    done = team.invoke({"task": "Go."}, {"configurable": {"workspace": str(root)}})
    assert done["result"] == "Now it is done."
    assert "accepted\n[Exit code 1.]" in model.calls[2].messages[-1].text


def test_a_command_asks_first_and_answers_with_its_output(root):
    member = Member("lint", agent=command_agent("touch ran; echo clean"))
    team = UnifiedTeamCoordinator("pipeline", [member], checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "t", "workspace": str(root)}}
    paused = team.invoke({"task": "Go."}, config)
    assert not (root / "ran").exists()
    done = team.invoke(answer(paused, *map(approve, requests(paused))), config)
    assert done["result"] == "$ touch ran; echo clean\nclean\n[Exit code 0.]"


@pytest.mark.parametrize("program", ["no-such-runner", ".venv/bin/pytest"])
def test_a_command_that_is_not_installed_costs_no_further_draft(root, program):
    coder = Member("coder", model=ScriptedModel.always("Done."))
    tests = Member("tests", agent=command_agent(f"{program} -q", ask=False))
    team = UnifiedTeamCoordinator(Reflection(), [coder, tests])
    with pytest.raises(TeamError, match=f"{program}: .* Put it on the PATH"):
        team.invoke({"task": "Go."}, {"configurable": {"workspace": str(root)}})
    assert len(coder.model.calls) == 1


def test_a_python_without_the_test_runner_stops_early_and_a_resume_checks_the_draft(root, put):
    coder = Member("coder", model=ScriptedModel.always("Done."))
    tests = Member("tests", agent=command_agent(f"{sys.executable} -m runner", ask=False))
    team = UnifiedTeamCoordinator(Reflection(), [coder, tests], checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "t", "workspace": str(root)}}
    with pytest.raises(TeamError, match=r"No module named runner\. Install it"):
        team.invoke({"task": "Go."}, config)
    put("runner.py", "")
    assert team.invoke(None, config)["result"] == "Done."
    assert len(coder.model.calls) == 1


def test_a_module_that_the_project_lacks_is_a_fault_of_the_draft(root, put):
    put("app/__init__.py", "")
    model = ScriptedModel("Done.", lambda _: put("app/check.py", "") and "Added.")
    tests = Member("tests", agent=command_agent(f"{sys.executable} -m app.check", ask=False))
    team = UnifiedTeamCoordinator(Reflection(), [Member("coder", model=model), tests])
    done = team.invoke({"task": "Go."}, {"configurable": {"workspace": str(root)}})
    assert done["result"] == "Added."


def test_a_command_that_fails_stops_a_pipeline_until_it_passes(root, put):
    tests = Member("tests", agent=command_agent("seq 5000; cat fixed", ask=False))
    deploy = Member("deploy", agent=command_agent("touch deployed", ask=False))
    team = UnifiedTeamCoordinator("pipeline", [tests, deploy], checkpointer=InMemorySaver())
    config = {"configurable": {"thread_id": "t", "workspace": str(root)}}
    with pytest.raises(TeamError, match=r"(?s)\$ seq.*5000\ncat: fixed: .*\[Exit code 1\.\]"):
        team.invoke({"task": "Go."}, config)
    assert not (root / "deployed").exists()
    put("fixed")
    team.invoke(None, config)
    assert (root / "deployed").exists()


def test_a_command_may_be_allowed_to_fail(root):
    tests = Member("tests", agent=command_agent("exit 1", ask=False, allow_failure=True))
    done = UnifiedTeamCoordinator("pipeline", [tests]).invoke({"task": "Go."})
    assert done["result"] == "$ exit 1\n[Exit code 1.]"
