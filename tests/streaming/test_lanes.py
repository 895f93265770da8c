import subprocess
import sys

from tests.tui.story import Story, team
from victor.journal import records as r
from victor.streaming.entries import Note, Request, ToolUse, Turn
from victor.streaming.lane import MOST_ENTRIES, MOST_MARKS
from victor.streaming.lanes import LONGEST_GAP, RunState


def told(lane):
    def line(entry):
        match entry:
            case Turn():
                return str(entry.text)
            case ToolUse():
                return f"{entry.name}: {entry.status} {entry.result}".strip()
            case Request():
                return f"{entry.name}? {entry.answer}".strip()
            case Note():
                return f"{entry.kind}: {entry.text}"

    return [line(entry) for entry in lane.entries]


def states(state):
    return {lane.path: lane.state for lane in state.root.below()}


def whole_run():
    story = Story(team("t", "parallel", "a", team("inner", "pipeline", "a")))
    for path in ("a", "inner", "inner/a"):
        story.start(path, "Go.")
    story.say("a", "Let me look.", call=("look", {"q": 1}), thinking="Hm.")
    story.call("a")
    story.say("inner/a", "Inside.")
    story.result("a", "found")
    story.say("a", "All done.")
    story.end("a")
    story.end("inner/a")
    story.end("inner", "Inside.")
    story.finish("Both.")
    return story


def test_a_run_becomes_lanes():
    state = RunState(whole_run().actions)
    assert states(state) == {"a": "done", "inner": "done", "inner/a": "done"}
    assert told(state.lanes["a"]) == ["brief: Go.", "Let me look.", "look: ok found", "All done."]
    assert told(state.lanes["inner"]) == ["brief: Go.", "result: Inside."]
    assert str(state.lanes["a"].entries[1].thinking) == "Hm."
    assert state.lanes["a"].entries[2].seconds == 3
    calls = {path: lane.usage.model_calls for path, lane in state.lanes.items()}
    assert calls == {"": 3, "a": 2, "inner": 1, "inner/a": 1}
    assert (state.status, state.result, state.root.kind) == ("completed", "Both.", "parallel")


def test_usage_agrees_with_the_journal():
    story = whole_run()
    assert {p: lane.usage for p, lane in RunState(story.actions).lanes.items()} == story.view.usage


def test_history_and_live_events_may_overlap_anywhere():
    live = whole_run().actions
    history = [action for action in live if action.seq]
    whole = RunState(live)
    for read in range(1, len(history) + 1):
        for joined in range(live.index(history[read - 1]) + 2):
            state = RunState(history[:read] + live[joined:])
            for path, lane in whole.lanes.items():
                assert told(state.lanes[path]) == told(lane)
                assert state.lanes[path].usage == lane.usage


def test_a_retried_stream_shows_its_answer_once():
    story = Story(team("t", "parallel", "a"))
    story.start("a")
    story.stream("a", "Half an ")
    assert told(RunState(story.actions).lanes["a"])[1:] == ["Half an "]
    story.record(r.ModelFailed(key="a", step=1, error="reset"))
    story.stream("a", "The answer", attempt=2)
    lane = RunState(story.actions).lanes["a"]
    assert told(lane)[1:] == ["The answer"]
    assert (lane.entries[1].attempt, lane.entries[1].error) == (2, "")


def test_two_assignments_of_one_member_do_not_mix():
    story = Story(team("t", "pipeline", "a"))
    story.start("a", key="1/a")
    story.start("a", key="2/a")
    story.stream("1/a", "one ")
    story.stream("2/a", "two ")
    story.tokens("1/a", "more")
    story.end("2/a", "2")
    lane = RunState(story.actions).lanes["a"]
    assert told(lane)[2:] == ["one more", "two ", "result: 2"]
    assert lane.state == "working"


def test_requests_and_grants():
    story = Story(team("t", "parallel", "a", "b"))
    story.start("a")
    story.start("b")
    first, second = story.ask("a", "send", {}), story.ask("b", "send", {})
    story.decide("a", first, "reject")
    story.note("grant", member="a", name="send", on=True)
    state = RunState(story.actions)
    assert (list(state.requests), state.grants) == ([second], {("a", "send")})
    assert states(state) == {"a": "working", "b": "waiting"}
    assert told(state.lanes["a"])[-1] == "send? reject"
    story.note("grant", member="a", name="send", on=False)
    story.finish("Without b.")
    state = RunState(story.actions)
    assert not state.requests
    assert not state.grants


def test_the_timeline_counts_the_wait_for_an_answer_given_here():
    story = Story(team("t", "parallel", "a"))
    story.start("a")
    asked = story.ask("a", "send", {})
    live = RunState(story.actions)
    story.listener = live.apply
    story.now += 20
    live.close(asked, "approve")
    assert states(live) == {"a": "working"}
    story.decide("a", asked, "approve")
    assert live.lanes["a"].marks == [(1, "working"), (2, "waiting"), (23, "working")]
    assert live.lanes["a"].marks == RunState(story.actions).lanes["a"].marks


def test_a_crash_and_a_resume():
    story = Story(team("t", "hierarchical", "boss", "a"))
    story.start("boss")
    story.say("boss", "", call=("delegate", {}))
    story.call("boss", free=True)
    story.start("a")
    story.say("a", "", call=("send", {}))
    story.call("a")
    state = RunState(story.actions)
    assert states(state) == {"boss": "delegating", "a": "working"}
    worked = state.seconds(story.now)
    state.stop("crashed")
    assert states(state) == {"boss": "stopped", "a": "stopped"}

    story.now += 86_400
    story.record(r.RunEntered())
    state = RunState(story.actions)
    assert told(state.lanes["a"])[-1] == "send: interrupted"
    assert states(state) == {"boss": "delegating", "a": "working"}
    assert state.seconds(story.now) == worked
    assert state.clock(story.now) == worked + LONGEST_GAP
    story.call("a")
    story.result("a", "sent")
    assert told(RunState(story.actions).lanes["a"])[2:] == ["send: ok sent"]


def test_progress_and_events_of_other_kinds():
    story = Story(team("t", "consensus", "a"))
    story.note("progress", text="round 2")
    story.note("novel", text="Something new.")
    root = RunState(story.actions).root
    assert (root.progress["text"], told(root)) == ("round 2", ["novel: Something new."])


def test_a_long_run_takes_bounded_room():
    story = Story(team("t", "pipeline", "a"))
    for item in range(MOST_MARKS):
        story.start("a", key=f"{item}/a")
        story.now += 100 * (item == 7)
        story.end(f"{item}/a", "x")
    lane = RunState(story.actions).lanes["a"]
    assert (len(lane.entries), lane.count) == (MOST_ENTRIES, 2 * MOST_MARKS)
    assert len(lane.marks) <= MOST_MARKS
    assert (15, "working") in lane.marks


def test_the_fold_is_light_to_import():
    code = "import sys, victor.streaming.lanes; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"langgraph", "pydantic", "textual"} & set(modules)


def test_a_nested_team_waits_when_nobody_in_it_works():
    story = Story(team("t", "parallel", team("inner", "parallel", "a", "b")))
    for member in ("inner", "inner/a", "inner/b"):
        story.start(member)
    story.ask("inner/a", "send", {})
    assert RunState(story.actions).lanes["inner"].state == "working"
    story.end("inner/b")
    assert RunState(story.actions).lanes["inner"].state == "waiting"


def test_a_structured_answer_shows_once():
    story = Story(team("t", "parallel", "a"))
    story.start("a")
    story.say("a", '{"accepted": true}')
    story.end("a", '{"accepted":true}')
    assert sum("accepted" in line for line in told(RunState(story.actions).lanes["a"])) == 1
