"""The files from which a further turn of a conversation starts. The members are functions."""

import asyncio
import socket
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained
from langgraph.graph import START, StateGraph

from tests.workspaces.projects import contents, sh, team, write
from victor import TeamState
from victor.runs import Runs
from victor.runs.changes import discard_changes
from victor.workspaces import Changes, Conflict, WorkspaceError
from victor.workspaces.delivery import is_unapplied

FIX = "sed -i s/1/one/ a.txt; echo new > new.txt; rm src/b.txt"
LOOK = "head -1 a.txt; ls new.txt src/b.txt 2>/dev/null"


def obey(task, ctx):
    said = sh(task, ctx.config)
    if "fail" in said:
        raise ValueError(said)
    return " ".join(said.split()) or "done"


@pytest.fixture
def say(repo):
    node = team(repo, "pipeline", obey, on_failure="return")
    graph = StateGraph(TeamState).add_node("team", node).add_edge(START, "team")
    app = graph.compile(checkpointer=InMemorySaver())

    def say(command, thread="t"):
        config = {"configurable": {"thread_id": thread}}
        state = app.invoke({"messages": [HumanMessage(command)]}, config)
        return state["messages"][-1].text, Changes.of(state["team_output"])

    return say


def test_turns_build_on_work_that_is_not_applied_and_on_the_users_edits(repo, say):
    _, first = say(FIX)
    write(repo, {"a.txt": "1\n2\n3\n4\nfive\n"})
    assert say(LOOK)[0] == "one new.txt"
    assert say(LOOK, thread="another")[0] == "1 src/b.txt"
    _, last = say("sed -i s/one/uno/ a.txt")
    assert is_unapplied(first.layout)

    assert last.apply() == ["a.txt", "new.txt", "src/b.txt"]

    assert (repo / "a.txt").read_text() == "uno\n2\n3\n4\nfive\n"
    assert first.is_merged()
    assert not is_unapplied(first.layout)


def test_what_was_applied_is_the_users_to_change_or_undo(repo, say):
    say(FIX)[1].apply(paths=["a.txt", "src"])
    write(repo, {"a.txt": "mine\n", "src/b.txt": "b\n"})
    seen, changes = say(LOOK)
    assert (seen, changes.files) == ("mine new.txt src/b.txt", ["new.txt"])
    changes.apply()
    (repo / "new.txt").unlink()
    assert say("true")[1].files == []


def test_discarded_work_stays_gone(say):
    say(FIX)
    say("true")[1].discard()
    assert say(LOOK)[0] == "1 src/b.txt"


def test_a_follow_up_does_not_need_the_files_of_the_turn_before(repo, say):
    first, second = say(FIX)[1], say("true")[1]
    first.discard()
    assert second.apply() == ["a.txt", "new.txt", "src/b.txt"]


def test_turns_can_be_applied_one_after_the_other(repo, say):
    first, second = say(FIX)[1], say("sed -i s/one/uno/ a.txt")[1]
    first.apply()
    assert second.apply() == ["a.txt"]
    assert (repo / "a.txt").read_text().startswith("uno\n")


def test_a_failed_turn_leaves_its_unfinished_work(say):
    assert say(f"{FIX}; echo fail")[1].unfinished == ["obey"]
    assert say(LOOK)[0] == "one new.txt"


def test_an_edit_of_the_same_lines_is_a_conflict_until_a_turn_mends_it(repo, say):
    say(FIX)
    write(repo, {"a.txt": "mine\n2\n3\n4\n5\n"})
    before = contents(repo)
    assert "mine ======= one" in say("cat a.txt")[0]
    _, changes = say("echo 6 >> a.txt")
    assert changes.conflicts == [Conflict("a.txt", ("the last run", "you"))]
    with pytest.raises(WorkspaceError, match=r"conflict in a\.txt"):
        changes.apply()
    assert contents(repo) == before

    say("echo both > a.txt")[1].apply()

    assert (repo / "a.txt").read_text() == "both\n"


@pytest.mark.parametrize("mended_by", ["putting them back", "discarding them"])
def test_a_turn_waits_while_the_last_ones_files_are_on_another_machine(
    repo, tmp_path, monkeypatch, mended_by
):
    saver, config = InMemorySaver(), {"configurable": {"thread_id": "t"}}
    app, runs, host = (
        team(repo, "pipeline", obey).graph(saver),
        Runs.on(saver),
        socket.gethostname(),
    )
    first = app.invoke({"messages": [HumanMessage(FIX)]}, config)["team_output"]
    home = Path(Changes.of(first).layout.home)
    home.rename(tmp_path / "away")
    monkeypatch.setattr(socket, "gethostname", lambda: "another")
    for input in ({"messages": [HumanMessage(LOOK)]}, None):
        with pytest.raises(GraphDrained, match=f"on {host}.*victor discard {first['run']}"):
            app.invoke(input, config)
    assert not [*home.parent.iterdir()]

    if mended_by == "putting them back":
        (tmp_path / "away").rename(home)
    else:
        asyncio.run(discard_changes(runs, asyncio.run(runs.find(first["run"]))))
    expected = "one new.txt" if home.exists() else "1 src/b.txt"
    assert app.invoke(None, config)["result"] == expected
