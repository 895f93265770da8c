import pytest

from tests.tui import scenes
from tests.tui.looking import press, screen, settled, until
from tests.tui.scenes import Host
from tests.tui.story import Story, team
from victor.journal import records as r
from victor.tui.rows import Roster
from victor.tui.sheet import LaneView
from victor.tui.team import Header

HOSTILE = "[/] [a=1,b=2] [b \x1b[2J \r \u202e \u200b &#27; <b>"
ESCAPED = r"[/] [a=1,b=2] [b \x1b[2J \r \u202e \u200b &#27; <b>"


@pytest.mark.parametrize("scene", ["few", "nested", "many", "finished"])
async def test_screen_at_both_sizes(scene, snapshot):
    async with Host(getattr(scenes, scene)()).run_test(size=(80, 24)) as pilot:
        assert await settled(pilot) == snapshot(name="80x24")
        await pilot.resize_terminal(200, 50)
        assert await settled(pilot) == snapshot(name="200x50")


async def test_a_repaint_between_frames_does_not_put_the_header_ahead_of_the_lanes():
    story = scenes.few()
    async with Host(story).run_test() as pilot:
        before = await settled(pilot)
        story.finish("Sent.")
        pilot.app.query_one(Header).refresh()
        assert screen(pilot.app) == before
        assert "✓ completed" in await settled(pilot)


async def test_no_color_changes_no_word_or_sign(monkeypatch):
    async with Host(scenes.few()).run_test() as pilot:
        coloured = await settled(pilot)
    monkeypatch.setenv("NO_COLOR", "1")
    async with Host(scenes.few()).run_test() as pilot:
        assert await settled(pilot) == coloured
        lane = pilot.app.query(LaneView).last()
        strips = lane.render_lines(lane.outer_size.region)
        colours = {s.style.color.triplet for strip in strips for s in strip if s.text.strip()}
        assert colours
        assert all(red == green == blue for red, green, blue in colours)


async def test_zoom_and_details_by_key_and_mouse():
    async with Host(scenes.few()).run_test() as pilot:
        app = pilot.app
        assert "Two leads to follow." not in await settled(pilot)
        press(app, "enter", "d")
        await until(app, "Two leads to follow.")
        assert "logs ● working" not in screen(app)
        press(app, "right")
        await until(app, "logs ● working")
        press(app, "escape")
        await until(app, "coder ◆ waiting")
        await pilot.double_click(offset=(20, 18))
        await until(app, lambda: "lead ◇" not in screen(app) and "coder ◆" in screen(app))
        press(app, "t")
        await until(app, "timeline")


async def test_a_large_roster_takes_few_widgets():
    async with Host(scenes.many(200)).run_test(size=(130, 30)) as pilot:
        app = pilot.app
        await settled(pilot)
        assert len(app.query("*")) < 15
        press(app, *["down"] * 41)
        await until(app, "voter42 ● working ─")
        await pilot.click(Roster, offset=(6, 1))
        top = app.query_one(Roster).scroll_offset.y + 1
        press(app, "enter")
        await until(app, lambda: f"━ voter{top} " in screen(app) and not app.query(Roster))


async def test_a_lane_follows_until_it_is_scrolled_and_loses_nothing():
    story = Story(team("t", "parallel", "a"))
    story.start("a", "The very start.")
    for n in range(60):
        story.say("a", f"Paragraph {n}.")
    async with Host(story).run_test() as pilot:
        app = pilot.app
        story.stream("a", "The latest")
        assert "The latest" in await settled(pilot)
        press(app, "up")
        await until(app, lambda: "The latest" not in screen(app))
        before = await settled(pilot)
        assert "Paragraph 59." in before
        story.tokens("a", "\n\nmore" * 30)
        after = await settled(pilot)
        assert [row[:70] for row in after.split("\n")] == [row[:70] for row in before.split("\n")]
        press(app, "end")
        await until(app, "more")
        story.tokens("a", "\n\nThe end.")
        await until(app, "The end.")
        await pilot.resize_terminal(60, 12)
        assert "The end." in await settled(pilot)
        press(app, "home")
        await until(app, "The very start.")


async def test_a_retried_stream_shows_its_answer_once():
    story = Story(team("t", "parallel", "a"))
    story.start("a")
    story.stream("a", "The answer is")
    async with Host(story).run_test() as pilot:
        await until(pilot.app, "The answer is")
        story.record(r.ModelFailed(key="a", step=1, error="Connection reset"))
        await until(pilot.app, "Connection reset")
        story.stream("a", "The answer is 42.", attempt=2)
        await until(pilot.app, "42.")
        assert screen(pilot.app).count("The answer") == 1


async def test_teams_made_during_the_run_get_lanes():
    story = Story(team("t", "portfolio", "a"))
    async with Host(story).run_test(size=(160, 24)) as pilot:
        await until(pilot.app, "portfolio")
        story.start("red/a")
        await until(pilot.app, "red/a ● working")
        await until(pilot.app, "red ● working")
        assert "idle" not in screen(pilot.app)


@pytest.mark.parametrize("members", [1, 9])
async def test_hostile_text_is_shown_as_typed(members):
    name = "[b][b\x1b"
    story = Story(team(name, "parallel", name, *map(str, range(members - 1))), task=HOSTILE)
    story.note("progress", text=HOSTILE)
    story.start(name, HOSTILE)
    story.say(name, HOSTILE, call=(HOSTILE, {"q": "[/] [b\u202e"}), thinking=HOSTILE)
    story.call(name)
    story.result(name, HOSTILE, "error")
    story.end(name, HOSTILE, "failed")
    story.finish(f"`{HOSTILE}` [x](http://a/\x1b) <http://a/%1b> [a]: b")
    async with Host(story).run_test(size=(200, 40)) as pilot:
        folded = await settled(pilot)
        press(pilot.app, "d")
        await until(pilot.app, "▾ thinking")
        unfolded = await settled(pilot)
    assert unfolded.count(ESCAPED) >= 7
    assert r'q="[/] [b\u202e"' in unfolded
    assert r"[b][b\x1b ✗ failed" in unfolded
    assert not set("\x1b\r\u202e\u200b") & set(folded + unfolded)


async def test_an_idle_lane_gives_up_its_room():
    story = Story(team("t", "reflection", "coder", "tests"))
    story.start("coder")
    async with Host(story).run_test(size=(200, 24)) as pilot:
        app = pilot.app
        assert "○ idle tests" in await settled(pilot)
        assert [view.outer_size.width for view in app.query(LaneView)] == [200]
        story.end("coder", "Done.")
        story.start("tests")
        await until(app, "tests ● working")
        assert "idle" not in await settled(pilot)
        done, working = (view.outer_size.width for view in app.query(LaneView))
        assert done < 70 < working


async def test_the_plan_shows_owners_and_what_each_task_waits_for(snapshot):
    async with Host(story := scenes.planned()).run_test(size=(80, 24)) as pilot:
        assert await settled(pilot) == snapshot
        story.note("register", kind="task", id="api", text="Add it.", status="done", owner="coder")
        await until(pilot.app, "2 of 4 done")
        assert "waits for api" not in screen(pilot.app)
        press(pilot.app, "b")
        await until(pilot.app, lambda: "of 4 done" not in screen(pilot.app))
