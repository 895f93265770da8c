import json
from contextlib import asynccontextmanager

import pytest
from textual import events
from textual.widgets import TextArea

from tests.tui import scenes
from tests.tui.looking import press, screen, settled, until
from tests.tui.scenes import Host
from tests.tui.story import Story, team
from victor.tui import ApprovalModal
from victor.tui.approval import Choice

SCHEMA = {"properties": {"to": {"type": "string"}}, "required": ["to"]}
APPROVE = {"type": "approve"}


def asking(*members, args=None, **more):
    story = Story(team("t", "parallel", *members, "busy"))
    story.start("busy")
    for member in members:
        story.start(member)
        story.ask(member, "send", args or {"to": member}, schema=SCHEMA, **more)
    return story


@asynccontextmanager
async def opened(story, size=(80, 24)):
    async with Host(story).run_test(size=size) as pilot:
        await pilot.app.ask()
        await until(pilot.app, "esc Later")
        yield pilot.app, pilot


async def closed(app):
    await until(app, lambda: not isinstance(app.screen, ApprovalModal))


async def test_a_file_change_shows_as_a_diff(snapshot):
    async with opened(scenes.few()) as (app, pilot):
        assert await settled(pilot) == snapshot
        press(app, "y")
        await closed(app)
        assert (app.answers, app.grants) == ([("request-1", APPROVE)], [])


async def test_an_unknown_outcome_has_its_own_words_and_choices(snapshot):
    story = asking("a", kind="outcome_unknown", allowed=("approve", "reject", "respond"))
    async with opened(story) as (app, pilot):
        assert await settled(pilot) == snapshot
        press(app, "e", "A", "r")
        await until(app, "enter Supply result")
        press(app, "enter")
        await until(app, "needs a")
        press(app, *"sent", "enter")
        await closed(app)
        assert app.answers == [("request-1", {"type": "respond", "message": "sent"})]


async def test_an_inbox_is_answered_in_any_order(snapshot):
    async with opened(asking("a", "b", "c")) as (app, pilot):
        press(app, "left")
        await until(app, "c wants to call")
        assert await settled(pilot) == snapshot
        press(app, "n")
        await until(app, "Reason (optional)")
        press(app, *"any", "enter")
        await until(app, "a wants to call")
        press(app, "right", "A")
        await until(app, lambda: len(app.answers) == 2)
        await settled(pilot)
        await pilot.click(app.screen.query(Choice)[1])
        await until(app, "enter Reject")
        await pilot.click(app.screen.query(Choice)[0])
        await closed(app)
        assert app.answers == [
            ("request-3", {"type": "reject", "message": "any"}),
            ("request-2", APPROVE),
            ("request-1", {"type": "reject", "message": None}),
        ]
        assert app.grants == [("b", "send")]


async def test_a_bad_edit_is_refused_and_a_good_one_sent():
    async with opened(asking("a")) as (app, _):
        press(app, "e")
        await until(app, "Approve as edited")
        for text, problem in [
            ("{", "This is not JSON"),
            ('{"to": 7}', "7 is not of type"),
            ('{"too": "b"}', "'too'"),
            ("[]", '"edit" needs'),
        ]:
            app.screen.query_one(TextArea).text = text
            press(app, "ctrl+s")
            await until(app, problem)
        app.screen.query_one(TextArea).text = '{"to": "b"}'
        press(app, "ctrl+s")
        await closed(app)
        edit = {"type": "edit", "edited_action": {"args": {"to": "b"}}}
        assert app.answers == [("request-1", edit)]


async def test_nothing_is_preselected_and_escape_leaves_it_for_later():
    async with opened(asking("a")) as (app, _):
        press(app, "enter", "space", "tab", "enter", "a", "Y", "escape")
        await closed(app)
        assert (app.answers, len(app.state.requests)) == ([], 1)


async def test_a_doubled_key_cannot_answer_the_next_request():
    async with opened(asking("a", "b")) as (app, _):
        press(app, "y", "y", "escape")
        await closed(app)
        assert app.answers == [("request-1", APPROVE)]


async def test_a_request_that_has_just_appeared_takes_no_answer(monkeypatch):
    async with opened(asking("a", "b", "c")) as (app, pilot):
        approve = app.screen.query(Choice)[0]
        press(app, "y")
        await until(app, "b wants to call")
        monkeypatch.setattr(ApprovalModal, "GUARD", 3600)
        press(app, *"yAny")
        assert await pilot.click(approve)
        press(app, "escape")
        await closed(app)
        assert app.answers == [("request-1", APPROVE)]


async def test_lanes_stream_behind_and_a_request_answered_elsewhere_goes():
    story = asking("a", "b")
    async with opened(story, size=(160, 40)) as (app, _):
        story.stream("busy", "Still at it")
        await until(app, "Still at it")
        story.decide("a", "request-1", "reject")
        await until(app, "b wants to call")
        story.decide("b", "request-2", "approve")
        await closed(app)
        assert app.answers == []


@pytest.mark.parametrize("description", ["", "@@ -1 +1 @@\n+\x1b[1A\r[/]\u202e"])
async def test_all_of_a_hostile_value_can_be_read(description):
    value = "[/]\x1b[2J\r\u202e\u200b" + " " * 2000 + "rm -rf" + "\nline" * 40 + "\nthe end"
    async with opened(asking("a", args={"to": value}, description=description)) as (app, _):
        await until(app, r"[/]\x1b[2J\r\u202e\u200b<2000 spaces>rm -rf")
        await until(app, "more lines")
        assert not set("\x1b\r\u202e\u200b") & set(screen(app))
        press(app, "end")
        await until(app, "the end")
        press(app, "e")
        await until(app, "Approve as edited")
        assert app.screen.query_one(TextArea).text.isascii()
        assert json.loads(app.screen.query_one(TextArea).text) == {"to": value}


@pytest.mark.parametrize("before", ["o", "backspace", "enter"])
async def test_a_letter_in_the_middle_of_typing_is_no_answer(monkeypatch, before):
    async with opened(asking("a")) as (app, _):
        monkeypatch.setattr(ApprovalModal, "GUARD", 3600)
        for key in (before, "y", "escape"):
            event = events.Key(key, key if len(key) == 1 else None)
            event.time += 7200
            app.post_message(event)
        await closed(app)
        assert app.answers == []


async def test_a_reason_being_typed_does_not_spill_into_the_screen_behind():
    async with opened(story := asking("a")) as (app, pilot):
        press(app, "n")
        await until(app, "Reason (optional)")
        press(app, *"not")
        await until(app, "not")
        story.decide("a", "request-1", "approve")
        await until(app, "no longer waits")
        press(app, *"today", "enter")
        await until(app, "nottoday")
        await pilot.pause()
        press(app, "escape")
        await closed(app)
        assert app.answers == []


async def test_a_long_value_is_wrapped_without_loss():
    lines = [f"line {n}\tof the file" for n in range(45_000)] + ["語" * 50 + " the end"]
    async with opened(asking("a", args={"to": "\n".join(lines)})) as (app, pilot):
        await settled(pilot)
        press(app, "end")
        await until(app, "the end")
        assert "line 44999      of the file" in screen(app)
        assert screen(app).count("語") == 50


async def test_the_mouse_picks_a_request_from_the_inbox():
    async with opened(asking("a", "b")) as (app, pilot):
        await settled(pilot)
        await pilot.click("#inbox", offset=(12, 0))
        await until(app, "b wants to call")


async def test_the_choices_stay_on_a_crowded_screen():
    names = [f"{'member_' * 9}{n}" for n in range(3)]
    async with opened(asking(*names, args={"to": ["line"] * 50})) as (app, pilot):
        assert "y Approve" in await settled(pilot)
        press(app, "e")
        await until(app, "Approve as edited")
        press(app, "ctrl+s")
        await until(app, "'line', 'line'")
        shown = await settled(pilot)
        assert "Approval · 1 of 3" in shown
        assert "esc Back" in shown
