import shlex
import subprocess
from pathlib import Path

import pytest

from tests.portfolio import scripts
from tests.runs import sample_teams
from tests.runs.projects import logged
from tests.support.loopback import KEY, Loopback
from tests.support.stored import contents
from victor import SqliteCheckpointer
from victor.cli import task

TASK = "Announce the outage."


def test_a_run_that_waits_is_answered_by_the_command_that_it_prints(victor, snapshot):
    assert victor.seen("run", "teams.py:notice", TASK, code=3) == snapshot(name="run")
    for command in ("runs", "approvals", "show"):
        assert victor.seen(command) == snapshot(name=command)
    offered = victor("resume", code=3).stderr.partition("Approve: ")[2].splitlines()[0]

    assert victor.seen(*shlex.split(offered)[1:]) == snapshot(name="approve")
    assert victor.seen("logs") == victor.seen("logs", "--follow") == snapshot(name="logs")
    assert victor.seen("show", "--steps") == snapshot(name="steps")
    assert logged("calls.txt") == ["writer", "sender", "sender"]
    assert logged("sent.txt") == ["'all' x1"]


def test_json_holds_one_event_a_line_and_nothing_that_a_tool_printed(victor):
    events = victor.events("run", "teams.py:notice", TASK, code=3)
    assert victor.json("approve", victor.request[:4])["type"] == "approve"
    events += victor.events("resume")

    assert [event for event in events if event["kind"] != "token"] == victor.events("logs")
    shown = victor.json("show")
    assert (shown["state"], shown["result"]) == ("finished", "Sent to all.")
    assert shown["members"]["writer"]["usage"]["cost"] > 0
    assert (shown["usage"]["cost"], shown["usage"]["unpriced_calls"]) == (None, 2)
    assert "No run" in victor.json("show", "zz", code=2)["error"]
    assert victor("--json", "runs").stdout == victor("runs", "--json").stdout


@pytest.mark.parametrize(
    ("answer", "sent", "result"),
    [
        (["approve", "--set", "to=12", "--set", "copies=2"], ["'12' x2"], "Sent to 12."),
        (["approve", "--args", '{"to": "ops"}'], ["'ops' x1"], "Sent to ops."),
        (["reject", "--reason", "Too soon."], [], "Too soon."),
        (["respond", "Sent by hand."], [], "Sent by hand."),
    ],
)
def test_answers(victor, answer, sent, result):
    victor("run", "teams.py:notice", TASK, code=3)

    assert result in victor(answer[0], victor.request, *answer[1:], "--resume").stdout
    assert logged("sent.txt") == sent


def test_a_bad_answer_changes_nothing(victor):
    victor("run", "teams.py:notice", TASK, code=3)
    request = victor.request
    for arguments, message in [
        (["--set", "too=ops"], "Did you mean 'to'"),
        (["--set", "copies=two"], "copies needs JSON"),
        (["--set", 'copies="2"', "--always"], "does not fit"),
        (["--set", "to"], "NAME=VALUE"),
        (["--set", "to=a", "--set", "to=b"], "each name once"),
        (["--args", "[]"], "a JSON object"),
        (["--args", "{}"], "'to' is a required"),
    ]:
        assert message in victor("approve", request, *arguments, code=2).stderr
    assert "No request" in victor("approve", "", code=2).stderr
    assert (victor.request, victor.json("show")["grants"]) == (request, [])

    victor("reject", request)
    assert "answered already, with 'reject', by" in victor("approve", request, code=2).stderr


def test_always_and_revoke(victor):
    victor("run", "teams.py:twice", TASK, code=3)
    victor("approve", victor.request, "--always")
    assert "Did you mean 'sender send_mail'" in victor("revoke", "sender", "send", code=2).stderr
    victor("revoke", "sender", "send_mail")
    victor("resume", code=3)

    victor("run", "teams.py:twice", TASK, code=3)
    assert victor("approve", victor.request, "--always", "--resume").stdout == "Sent to second.\n"


def test_hostile_text_is_shown_as_typed_and_runs_as_it_is(victor):
    results = [victor("run", "teams.py:hostile", sample_teams.HOSTILE, code=3)]
    results += [victor(*command.split()) for command in ("approvals", "runs", "show", "logs")]
    for result in results:
        assert "[/] [a=1,b=2] [b " in result.output
        assert not set("\x1b\r\u202e\u200b") & set(result.output_bytes.decode())
    assert r"\u001b[2J \r \u202e \u200b<300 spaces>end" in results[1].stdout

    answer = victor("approve", victor.request, "--resume").stdout_bytes.decode()
    assert logged("sent.txt") == [f"{sample_teams.HOSTILE!r} x1"]
    assert answer == f"Sent to {sample_teams.HOSTILE}.\n"


def test_a_failure_and_a_limit_have_their_codes_and_resume(victor, snapshot):
    assert victor.seen("run", "teams.py:failing", TASK, code=1) == snapshot(name="failed")
    assert victor.seen("run", "teams.py:capped", TASK, code=4) == snapshot(name="limit")
    assert len(victor.json("runs", "--state", "Failed")) == 2
    assert len(victor.json("runs", "--last", "1")) == 1
    assert "not a valid" in victor("resume", "--limit", "max_tokens=many", code=2).stderr

    victor("resume", "--limit", "max-model-calls=2")
    Path("go").touch()
    assert victor("resume").stdout == "Printed.\n"
    assert "left to resume" in victor("resume", code=2).stderr
    assert logged("calls.txt") == ["writer", "writer"]


def test_the_task_from_standard_input(victor, monkeypatch):
    saved = "\ufeffCafé\r\n".encode()
    assert victor("run", "teams.py:chat", input=saved).stdout == "Repeat. | Café\n"
    assert victor("follow-up", "-", input="Thé\r\nvert").stdout_bytes.endswith(
        "Café | Thé\nvert\n".encode()
    )

    monkeypatch.setattr(task, "LONGEST_TASK", 4)
    for given, message in [(b" \n", "is empty"), (b"\xff", "not UTF-8"), (b"12345", "up to 4")]:
        assert message in victor("run", "teams.py:chat", input=given, code=2).stderr


def test_items(victor):
    answer = victor("run", "teams.py:chat", "--item", "apples", "--item", "pears").stdout

    assert answer.index("apples") < answer.index("pears")
    assert victor("follow-up", "More.").stdout.startswith("Repeat. | apples\npears | ")


def test_fork_cancel_and_prune(victor):
    victor("run", "teams.py:relay", TASK)
    source = victor.run["id"]
    forked = victor("fork", source[:6], "--at", "1", "--instructions", "parrot=Shout.")
    assert forked.stdout.startswith("Shout.")
    assert victor.json("show")["job"]["forked_from"] == [source, 1]
    paused = victor("fork", source, "--at", "0", "--paused").stdout.strip()
    assert "nothing to pause" in victor("pause", paused, code=2).stderr

    assert victor("prune", "--older-than", "1").stdout == "Deleted 0 runs, leaving 3.\n"
    assert victor("prune", "--dry-run").stdout.endswith("Would delete 2 runs, leaving 1.\n")
    assert victor.json("cancel", paused)["state"] == "cancelled"
    victor("resume", code=2)
    assert len(victor.json("prune", "--cancelled")["deleted"]) == 3


def test_conflicting_changes_are_reported_and_one_members_can_be_taken(victor, snapshot):
    said = victor("run", "teams.py:clashing", TASK).stderr
    assert "Conflict in a.txt: one, two." in said
    assert "conflict" in victor("apply", code=1).stderr
    assert victor.json("diff")["conflicts"] == [{"path": "a.txt", "members": ["one", "two"]}]
    assert victor.seen("diff", "--member", "two") == snapshot

    victor("apply", "--member", "two")
    assert logged("a.txt") == ["B"]
    assert victor.json("prune")["deleted"] == []
    victor("discard", victor.run["id"])
    assert "no isolated workspaces" in victor("diff", code=2).stderr


def test_a_team_in_a_users_own_graph_is_shown_and_answered(victor):
    config = {"configurable": {"thread_id": "mine"}}
    with SqliteCheckpointer("my store.db") as saver:
        app = sample_teams.notice.graph(saver)
        app.invoke({"task": TASK}, config)
        db = "--db", "my store.db"
        assert "--db 'my store.db'" in victor("show", *db).stdout
        assert "thread_id 'mine'" in victor(*db, "resume", code=2).stderr
        [request] = victor.json("approvals", *db)
        assert "thread_id 'mine'" in victor("approve", request["id"], *db).stderr

        assert app.invoke(None, config)["result"] == "Sent to all."


def test_show_prints_a_portfolios_records(victor):
    team = scripts.portfolio([scripts.worker(a=scripts.solve())], "a", adaptive=False)
    with SqliteCheckpointer("store.db") as saver:
        team.graph(saver).invoke(scripts.TASK, {"configurable": {"thread_id": "mine"}})

    findings = victor("show", "--db", "store.db").stdout.partition("\nFindings\n")[2]

    assert "the cache" in findings.partition("\n\n")[0]
    assert victor.json("show", "--db", "store.db")["portfolio"][0]["title"] == "Goal"


def test_a_run_resumes_from_another_folder_in_its_own(victor, project, monkeypatch):
    victor("run", "teams.py:notice", TASK, code=3)
    (project / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    monkeypatch.setenv("VICTOR_DB", "../.victor/project.db")

    victor("approve", victor.request, "--resume")

    assert logged(project / "sent.txt") == ["'all' x1"]


def test_looking_makes_no_store_and_git_ignores_the_one_that_a_run_makes(victor):
    assert victor.json("runs") == victor.json("approvals") == []
    assert "no runs" in victor("show", code=2).stderr
    assert "no store" in victor("runs", "--db", "typo.db", code=2).stderr
    assert [path.name for path in Path().iterdir()] == ["teams.py"]

    victor("run", "teams.py:chat", TASK)

    status = subprocess.check_output("git init -q . && git status --short", shell=True, text=True)
    assert status == "?? teams.py\n"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("aprove x", "Did you mean 'approve'"),
        ("run team.yaml task", "team.yaml"),
        ("run teams.py:chat task --db teams.py", "not a SQLite file"),
        ("runs --db mysql://me:hunter2@127.0.0.1/db", "not mysql://."),
        ("run teams.py:chat task -m anthropic:any", "ANTHROPIC_API_KEY"),
        ("new vot", "Did you mean 'vote'"),
        ("validate", "no team file"),
    ],
)
def test_a_mistake_is_named_and_exits_with_2(victor, command, message):
    result = victor(*command.split(), code=2)

    assert message in result.stderr
    assert "hunter2" not in result.output
    assert result.stdout == ""


def test_two_projects_from_one_template_get_teams_of_different_names(victor):
    for folder, name in {"shop": "vote-shop", "My: blog": "vote-my-blog"}.items():
        Path(folder).mkdir()
        victor("new", "vote", f"{folder}/team.yaml")
        assert f"\nname: {name}\n" in Path(folder, "team.yaml").read_text()


def test_new_and_validate(victor):
    victor("new")
    assert victor("validate").stdout == "team.yaml: valid\n"
    victor("new", "vote", code=2)
    Path("bad.yaml").write_text("formation: pipelin\nmembers:\n  - id: a\n    modle: openai:x\n")

    assert "bad.yaml:4" in victor("validate", "bad.yaml", code=2).stdout
    good, bad = victor.json("validate", "team.yaml", "bad.yaml", code=2)
    assert (good["valid"], bad["valid"], bad["problems"][0]["line"]) == (True, False, 1)


def test_dotenv_gives_what_the_shell_does_not_and_no_key_is_stored(victor, monkeypatch):
    with Loopback("Hello.") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.env["OPENAI_BASE_URL"])
        unused = f"{server.url}/unused"
        Path(".env").write_bytes(f"\ufeffOPENAI_API_KEY={KEY}\r\nOPENAI_BASE_URL={unused}".encode())

        assert victor("run", "teams.py:chat", TASK, "-m", "openai:other").stdout == "Hello.\n"

    assert [(request.key, request.body["model"]) for request in server.requests] == [(KEY, "other")]
    assert KEY.encode() not in contents(Path(".victor/project.db"))
    Path(".env").write_bytes(b"\xff")
    assert "UTF-8" in victor("runs", code=2).stderr
