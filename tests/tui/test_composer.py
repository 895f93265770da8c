"""Talking to real runs from the app. The models are scripted."""

import asyncio
from pathlib import Path

from textual import events

from tests.tui.looking import offer_requests, press, screen, until
from tests.tui.office import sent
from tests.tui.using import choose, elsewhere, let_go, new, opened
from victor.tui import ApprovalModal


async def test_a_message_waits_and_then_shows_in_the_lane_that_read_it(runs):
    async with opened(runs, job=(job := new("listeners", "Go."))) as app:
        await until(app, lambda: screen(app).count("● hold") == 2)
        press(app, "m", "tab", "tab")
        await until(app, "Message to bob")
        press(app, *"quux", "enter")
        await until(app, "not read yet")
        let_go()
        await until(app, "✓ completed")
        await until(app, lambda: "you ▸ quux" in screen(app) and "not read" not in screen(app))
        (message,) = await runs.messages(job)
        assert (message.text, list(message.readers)) == ("quux", ["bob"])
        await until(app, "Follow up")


async def test_typing_fires_no_hotkey_over_a_request_or_when_one_arrives(runs):
    async with opened(runs, job=(job := new("patient"))) as app:
        await until(app, "to  a")
        press(app, "m", *"yAqxpn")
        await until(app, "yAqxpn")
        assert sent() == []
        press(app, "escape")
        await choose(app, "y", "Approve")
        await until(app, "to  b")
        press(app, "y")
        await until(app, lambda: "● hold" in screen(app) and "Approve" not in screen(app))
        press(app, "m", *"q")
        let_go()
        await until(app, "1 to answer after esc")
        offer_requests(app)
        # A paste, from a terminal that sends it as keys.
        press(app, *"y", "enter", *"yq", "enter")
        await until(app, "not read yet")
        assert [message.text for message in await runs.messages(job)] == ["yAqxpnqy\nyq"]
        assert (sent(), app.session.state.status) == (["a", "b"], "running")
        press(app, "escape")
        await until(app, lambda: isinstance(app.screen, ApprovalModal))


async def test_a_paste_on_the_finished_screen_becomes_a_follow_up(runs):
    await elsewhere(runs, job := new("echo", "first"))
    async with opened(runs, run=job) as app:
        await until(app, "✓ completed")
        app.post_message(events.Paste("quit\nfork"))
        await until(app, lambda: "Follow up" in screen(app) and "fork" in screen(app))
        press(app, "enter")
        await until(app, lambda: app.session.state.result == "Heard: first + quit\nfork")


async def test_one_member_is_retried_and_another_stopped(runs):
    async with opened(runs, job=new("flaky")) as app:
        await until(app, "saver ✗ failed")
        await asyncio.to_thread(Path("mended").touch)
        await choose(app, "R", "Retry")
        await until(app, "Retry whom?")
        press(app, "enter")
        await until(app, "saver ✓ done")
        await choose(app, "x", "Stop")
        await until(app, "Only holder")
        press(app, "end", "enter")
        await until(app, "asked to stop holder.")
        let_go()
        await until(app, "holder ■ stopped")


async def test_a_question_takes_an_answer_of_several_lines(runs):
    async with opened(runs, job=new("curious")) as app:
        await until(app, "asker has a question")
        await choose(app, "r", "Answer")
        await until(app, "Your answer")
        press(app, *"main", "enter", *"quickly", "enter")
        await until(app, lambda: "Told: main\nquickly" in app.session.state.result)


async def test_typing_on_after_a_follow_up_fires_no_hotkey(runs):
    await elsewhere(runs, job := new("echo", "first"))
    async with opened(runs, run=job) as app:
        await until(app, "✓ completed")
        press(app, "m", *"second", "enter")
        await until(app, "Heard: first + second")
        press(app, *"quit fussing")
        await until(app, "quit fussing")


async def test_a_follow_up_that_cannot_start_keeps_its_text(runs):
    await elsewhere(runs, job := new("echo", "first"))
    await asyncio.to_thread(Path("office.py").unlink)
    async with opened(runs, run=job) as app:
        await until(app, "✓ completed")
        press(app, "m", *"long thought", "enter")
        await until(app, lambda: "office.py" in screen(app) and "long thought" in screen(app))
        assert app.session.run.id == job.id
