from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver

from tests.teams.kit import CONFIG, TASK, says, team_of
from victor import answer, approve, requests


def traced(team, input):
    collector = RunCollectorCallbackHandler()
    state = team.invoke(input, CONFIG | {"callbacks": [collector]})
    (root,) = collector.traced_runs
    return state, dict(walk(root))


def walk(run, path=""):
    yield (path := f"{path}/{run.name}"), run
    for child in run.child_runs:
        yield from walk(child, path)


def test_a_delegation_is_a_run_beneath_its_supervisor_and_a_resume_repeats_none(office):
    team = office(checkpointer=InMemorySaver())
    paused, runs = traced(team, TASK)
    (lead,) = (path for path in runs if path.endswith("/lead"))
    clerk = runs[f"{lead}/clerk"]
    assert (clerk.inputs, clerk.outputs["result"]) == ({"task": "The secret plan."}, "Filed.")
    assert clerk.metadata["delegation_id"] == "d1"
    assert [tag for tag in clerk.child_runs[0].tags if tag.startswith("member")] == ["member:clerk"]
    assert runs[f"{lead}/sender"].outputs == {"status": "waiting"}

    _, runs = traced(team, answer(paused, approve(*requests(paused))))
    assert f"{lead}/sender/send_mail" in runs
    assert f"{lead}/clerk" not in runs


def test_a_nested_team_and_a_failure_show_in_the_tree():
    inner = team_of(says("a", ValueError("No.")), name="inner")
    _, runs = traced(team_of(inner, on_failure="return"), TASK)
    (failed,) = (run for path, run in runs.items() if path.endswith("/inner/a"))
    assert "No." in failed.error
