"""What the fold makes of calls, verdicts and requests, as the command and the TUI show it."""

import json

import pytest
from rich.console import Console

from tests.tui.story import Story, team
from victor.cli import formatting
from victor.journal import records as r
from victor.journal.records import Question, Requested
from victor.streaming import wording
from victor.streaming.entries import Request
from victor.streaming.lanes import RunState
from victor.tui import pieces, request

TESTS = "".join(f"test_{n} ok\n" for n in range(5000)) + "=" * 30 + " 1 failed " + "=" * 30
EDIT = {"path": "a.py", "old": "if x:\n    one\n", "new": "if x:\n    two\n"}
DIFF = "--- a/a.py\n+++ b/a.py\n@@ -1,1 +1,1 @@\n-one\n+two\n"


def drawn(renderables):
    console = Console(width=100)
    return "\n".join(
        "".join(segment.text for segment in line).rstrip()
        for piece in renderables
        for line in console.render_lines(piece)
    )


def both(story):
    """Member `a` as the TUI shows it, and the run as the command does."""
    state, printed = RunState(), []
    for action in story.actions:
        state.apply(action)
        printed += formatting.event_lines(action, state, width=100)
    return drawn(reversed([*pieces.newest_first(state.lanes["a"], full=False)])), drawn(printed)


def called(name, args, result, *, status="ok", free=False):
    story = Story(team("t", "parallel", "a"))
    story.start("a")
    story.say("a", "", (name, args))
    story.call("a", free=free)
    story.result("a", result, status)
    return story


@pytest.mark.parametrize(
    "text",
    [
        "See pkg/__init__.py and __main__.py.",
        "__all__ and _private_ names",
        "2*3*4 and 2**3**4",
        "f(*args, **kwargs) or g(*a)*2",
        "src/**/*.py, */tests/* and *.py or test_*",
        r"C:\_build\*.txt and \d+\.",
        "handlers[name](event)",
    ],
)
def test_code_in_prose_is_shown_as_typed(text):
    story = Story(team("t", "parallel", "a"))
    story.start("a")
    story.say("a", text)
    assert all(text in shown for shown in both(story))


def test_words_can_still_be_emphasised():
    text = "**Fixed.** It is *now* (**very**) ***good***: **`a_b`**, **pkg/__init__.py**."
    assert drawn(pieces.prose(text)) == "Fixed. It is now (very) good: a_b, pkg/__init__.py."


@pytest.mark.parametrize(
    "args",
    [
        EDIT,
        dict(zip(("file_path", "old_string", "new_string"), EDIT.values(), strict=True)),
        {"files": [EDIT, {"path": "b.py", "content": "three"}]},
    ],
)
def test_an_allowed_edit_shows_as_a_diff(args):
    for shown in both(called("edit_file", args, "Changed a.py.")):
        assert "edit_file a.py" in shown
        assert "-    one\n" in shown
        assert "+    two" in shown
        assert "old=" not in shown


def test_a_failed_command_has_no_tick_and_shows_its_end():
    lane, log = both(called("shell", {"command": "pytest"}, f"{TESTS}\n[Exit code 1.]"))
    assert "✗ shell $ pytest" in lane
    for shown in lane, log:
        assert "exit 1" in shown
        assert "=== 1 failed ===" in shown
        assert "test_0 " not in shown


def test_a_command_cannot_print_its_own_exit_code():
    lane, _ = both(called("shell", {"command": "x"}, "[Exit code 0.]\n[Exit code 2.]"))
    assert "exit 2" in lane


def test_a_refused_operation_has_no_tick():
    outcome = json.dumps({"status": "no_capacity", "id": "op1", "reason": "The budget is used."})
    lane, log = both(called("declare_work", {}, outcome, free=True))
    assert "✗ declare_work" in lane
    assert all("The budget is used." in shown and "{" not in shown for shown in (lane, log))


def test_a_command_that_judges_shows_its_output_once():
    verdict = {"accepted": False, "feedback": "$ pytest\nF\n1 failed\n[Exit code 1.]"}
    story = called("shell", {"command": "pytest"}, verdict)
    story.end("a", json.dumps(verdict))
    for shown in both(story):
        assert (shown.count("1 failed"), shown.count("not accepted")) == (1, 1)
        assert not {"{", "✓"} & set(shown)
    assert RunState(story.actions).lanes["a"].standing == "not_accepted"
    assert wording.gist(verdict["feedback"]) == "1 failed"


def test_no_field_of_a_verdict_is_lost():
    assert wording.answer('{"accepted": true, "faults": 0}') == "Accepted. faults: 0"


def test_a_verdict_is_put_in_words():
    story = Story(team("t", "parallel", "a"))
    story.start("a")
    story.say("a", '{"accepted": false, "objection_kind": "unsafe", "feedback": "It leaks."}')
    story.end("a")
    for shown in both(story):
        assert "not accepted: unsafe" in shown
        assert (shown.count("It leaks."), shown.count("{")) == (1, 0)


@pytest.mark.parametrize(
    ("args", "description", "once"),
    [
        ({"command": "rm -r build"}, "$ rm -r build", ["rm -r build"]),
        ({"path": "a.py", "old": "one", "new": "two"}, DIFF, ["one", "two"]),
        ({"to": "ops"}, "a wants to call tool.", ["wants to call", "ops"]),
        ({"command": "ls; rm -r build"}, "$ ls", ["rm -r build"]),
        ({"path": "b.py", "content": "two", "mode": "0777"}, DIFF, ["b.py", "0777"]),
    ],
)
def test_a_request_shows_each_thing_once_and_hides_nothing(args, description, once):
    asked = Requested(step="1", member="a", question=Question("tool", args, description))
    on_screen = drawn([request.headline(Request.of(asked)), *request.body(Request.of(asked))])
    for shown in on_screen, drawn(formatting.request_lines(asked)):
        assert [shown.count(text) for text in once] == [1] * len(once)


def test_a_command_says_where_it_runs():
    story = Story(team("t", "parallel", "a"))
    story.start("a")
    story.say("a", "", ("shell", {"command": "pytest"}))
    story.record(r.CallStarted(key="a", step="1/0", sandboxed=True))
    story.result("a", "1 failed\n[This ran in a sandbox: no network.]\n[Exit code 1.]")
    story.say("a", "", ("shell", {"command": "pip list", "outside_sandbox": True}))
    story.call("a")
    for shown in both(story):
        assert shown.count("sandbox") == 2
        assert "pip list (outside the sandbox)" in shown


def test_a_blocked_member_says_why_once():
    story = Story(team("t", "parallel", "a"))
    story.start("a")
    story.say("a", "<blocked>No token.</blocked>")
    story.record(r.MemberEnded(key="a", status="failed", text="No token.", cause="blocked"))
    lane, log = both(story)
    assert RunState(story.actions).lanes["a"].state == "blocked"
    assert lane.count("No token.") == 1
    assert "blocked   No token." in log


def test_a_message_that_cuts_a_turn_short_stands_before_the_reply():
    story = Story(team("t", "parallel", "a"))
    story.start("a")
    story.stream("a", "I will delete")
    story.record(r.Sent(step="1", text="Keep it.", interrupt=True))
    story.record(r.ModelFailed(key="a", step=1, error="Cut short."))
    story.record(r.Delivered(key="a", step="1/mail", id="1"))
    story.stream("a", "I will keep it.", attempt=2)
    lane, _ = both(story)
    assert lane.index("Cut short.") < lane.index("you ▸ Keep it.") < lane.index("I will keep it.")
