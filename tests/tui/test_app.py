"""The app on real runs in a real store. The models are scripted."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.tui.looking import offer_requests, press, screen, until
from tests.tui.office import ROOT, sent
from tests.tui.using import choose, elsewhere, let_go, new, opened, read
from victor.errors import ConfigurationError
from victor.runs import Job
from victor.tui import ApprovalModal
from victor.tui.app import VictorApp


async def test_pick_a_team_type_a_task_and_follow_up(runs):
    async with opened(runs) as app:
        await until(app, "No runs yet.")
        press(app, "n")
        await until(app, "Which team?")
        press(app, "end", "enter")
        await until(app, "Team file, or")
        press(app, *"office.py:echo", "enter")
        await until(app, "Task for office.py:echo")
        press(app, *"first", "enter")
        await until(app, "✓ completed")
        press(app, "m", *"second", "enter")
        await until(app, "Heard: first + second")
        press(app, "escape")
        await choose(app, "c", "copy")
        await until(app, lambda: app.clipboard == "Heard: first + second")
        press(app, "escape")
        await until(app, lambda: screen(app).count("✓ finished") == 2)


async def test_a_team_file_is_offered_and_its_mistake_is_shown(runs):
    await asyncio.to_thread(Path("t.yaml").write_text, "formation: pipline\nmembers: []\n")
    async with opened(runs) as app:
        await choose(app, "n", "New run")
        await until(app, "t.yaml")
        press(app, "enter")
        await until(app, "Task for t.yaml")
        press(app, *"go", "enter")
        await until(app, "t.yaml:1")
        await until(app, "✗ failed")


async def test_a_first_job_that_cannot_start_raises(runs):
    with pytest.raises(ConfigurationError, match="nobody"):
        await VictorApp(runs, job=new("nobody")).run_async(headless=True)


async def test_reopen_save_and_fork(runs):
    await elsewhere(runs, job := new("echo", "once"))
    async with opened(runs) as app:
        await until(app, "✓ finished")
        press(app, "enter")
        await choose(app, "s", "save")
        await until(app, "Save the answer as")
        assert screen(app).count("Heard: once") <= 2
        press(app, *"office.py", "enter")
        await until(app, "Nothing was saved")
        press(app, "s")
        await until(app, "Save the answer as")
        press(app, "enter")
        await until(app, "Saved ")
        assert read(f"answer-{job.id[:8]}.md") == "Heard: once"
        assert "import" in read("office.py")
        press(app, "f")
        await until(app, "1 echo Heard: once")
        press(app, "home", "enter")
        await until(
            app, lambda: app.session.run.id != job.id and app.session.state.result[:5] == "Heard"
        )
        assert (await runs.job(app.session.run)).forked_from == (job.id, 0)


async def test_an_approved_member_goes_on_while_another_works(runs):
    async with opened(runs, job=new("busy")) as app:
        await until(app, r"to  ops\r\u202e")
        press(app, "y")
        await until(app, "sender ✓ done")
        await until(app, "holder ● working")
        assert sent() == ["ops\r\u202e"]
        let_go()
        await until(app, "✓ completed")


async def test_a_grant_is_stored_shown_and_withdrawn(runs):
    async with opened(runs, job=(job := new("patient"))) as app:
        await choose(app, "A", "Always allow")
        await until(app, lambda: "● hold" in screen(app) and "1 always allowed" in screen(app))
        assert (sent(), await runs.grants(job)) == (["a", "b"], {("sender", "send")})
        await choose(app, "g", "Grants")
        await until(app, "sender may always call send")
        press(app, "enter")
        await until(app, lambda: "always allowed" not in screen(app))
        let_go()
        await until(app, "to  c")
        assert sent() == ["a", "b"]


async def test_a_request_does_not_open_over_a_dialog(runs):
    async with opened(runs, job=new("patient")) as app:
        await choose(app, "y", "Approve")
        await until(app, "to  b")
        press(app, "escape")
        await choose(app, "a", "Answer")
        await choose(app, "y", "Approve")
        await until(app, "● hold")
        press(app, "question_mark")
        await until(app, "Keys")
        let_go()
        await until(app, "1 to answer")
        offer_requests(app)
        assert not isinstance(app.screen, ApprovalModal)
        press(app, "y", "escape")
        await until(app, "to  c")
        assert sent() == ["a", "b"]


async def test_a_request_does_not_open_for_someone_who_presses_keys(runs, monkeypatch):
    async with opened(runs, job=new("patient")) as app:
        await choose(app, "y", "Approve")
        await until(app, "to  b")
        press(app, "y")
        await until(app, lambda: "● hold" in screen(app) and "Approve" not in screen(app))
        monkeypatch.setattr(ApprovalModal, "GUARD", 3600)
        press(app, "t")
        await until(app, "─ timeline")
        let_go()
        await until(app, "a Answer")
        assert not isinstance(app.screen, ApprovalModal)


async def test_pause_resume_cancel_and_an_unknown_outcome(runs):
    async with opened(runs, job=new("slow")) as app:
        await until(app, "● hold")
        await choose(app, "x", "Stop")
        await until(app, "Stop what?")
        press(app, "down", "enter")
        await until(app, "■ cancelled")
        await choose(app, "r", "Resume")
        await until(app, "holder was interrupted in hold")
        press(app, "escape")
        await choose(app, "p", "Pause")
        await until(app, "■ paused")
        await choose(app, "r", "Resume")
        let_go()
        await until(app, "● running")
        press(app, "a")
        await choose(app, "y", "Run again")
        await until(app, "✓ completed")
        await until(app, "Released")
        assert screen(app).count("Released") == 1


async def test_quit_with_the_modal_open_and_find_the_same_request(runs):
    app = VictorApp(runs, job=(job := new("mail")))
    running = asyncio.create_task(app.run_async(headless=True, size=(80, 24)))
    await until(app, lambda: app.screen_stack and isinstance(app.screen, ApprovalModal))
    asked = list(app.session.state.requests)
    press(app, "ctrl+q")
    assert (await running).status == "waiting"
    async with opened(runs, job=job) as app:
        await until(app, "to  ops")
        assert [app.screen.request.id] == asked


async def test_answering_a_parked_run_resumes_it(runs):
    await elsewhere(runs, job := new("mail"))
    async with opened(runs, run=job) as app:
        await choose(app, "y", "Approve")
        await until(app, "to  sales")
        assert sent() == ["ops"]


async def test_a_parked_request_that_is_answered_elsewhere_goes(runs):
    await elsewhere(runs, job := new("mail"))
    async with opened(runs, run=job) as app:
        await until(app, "to  ops")
        await runs.answer(job, app.screen.request.id, {"type": "reject"})
        await until(app, "r Resume")
        await until(app, lambda: not isinstance(app.screen, ApprovalModal))


@pytest.fixture
def other_process(runs):
    code = "from tests.tui.office import attend; attend('patient')"
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-c", code], env=env) as process:
        yield process
        process.kill()


async def test_attach_answer_see_it_crash_and_resume(runs, other_process):
    async with opened(runs) as app:
        await until(app, "1 to answer")
        press(app, "enter")
        await choose(app, "y", "Approve")
        await until(app, "to  b")
        await runs.answer(app.session.run, app.screen.request.id, {"type": "approve"})
        await until(app, "● hold")
        assert not app.session.is_driven
        other_process.kill()
        await until(app, "✗ crashed")
        await choose(app, "r", "Resume")
        await until(app, "sender was interrupted in hold")
        press(app, "escape")
        await until(app, lambda: screen(app).count("Delivered") == 2)
        assert sent() == ["a", "b"]


async def test_a_run_goes_on_behind_the_list(runs):
    async with opened(runs, job=new("slow")) as app:
        await until(app, "● hold")
        press(app, "escape")
        await until(app, "victor runs")
        let_go()
        await until(app, "✓ finished")
        press(app, "ctrl+t", "enter")
        await until(app, "Held on.")
        assert not app.current_theme.dark


async def test_help_fits_a_small_terminal(runs, snapshot):
    await elsewhere(runs, job := new("echo"))
    async with opened(runs, run=job, size=(80, 24)) as app:
        await until(app, "d Details m Message f Fork")
        assert screen(app).split("\n")[-1] == snapshot(name="footer")
        press(app, "question_mark")
        await until(app, "Go to another lane")
        press(app, "end")
        await until(app, "Press again not to wait")


async def test_a_portfolio_is_told_from_its_records(runs):
    team = f"{ROOT}/examples/adaptive_portfolio.py:adaptive"
    await elsewhere(runs, job := Job.new(team, "Build 2 fails its tests. Name the stage."))
    async with opened(runs, run=job, size=(120, 500)) as app:
        await choose(app, "i", "Portfolio")
        await until(app, "Decisions")
        for told in ("Teams", "Charters", "Intents", "The fault is in", "Reverting my stages"):
            assert told in screen(app)


async def test_always_allow_on_a_command_grants_a_pattern_and_not_the_shell(runs):
    async with opened(runs, job=(job := new("operator"))) as app:
        await until(app, "Always allow covers shell(ls *)")
        await choose(app, "A", "Always allow")
        await until(app, "echo done > done.txt")
        await until(app, "y Approve")
        assert await runs.grants(job) == {("operator", "shell(ls *)")}
        assert "Always allow" not in screen(app)
