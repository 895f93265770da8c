"""Reading the screen, and waiting for it."""

import asyncio

from textual import events
from textual._context import visible_screen_stack

from victor.tui import TeamView
from victor.tui.run_page import RunPage

PATIENCE = 45


def screen(app):
    with app._context():
        visible_screen_stack.set(app._background_screens)
        strips = app.screen._compositor.render_strips()
    return "\n".join(strip.text.rstrip() for strip in strips)


async def until(app, condition):
    """Wait for a function to hold, or for a text to be on screen."""
    holds = (lambda: condition in screen(app)) if isinstance(condition, str) else condition
    for _ in range(PATIENCE * 25):
        if holds():
            return
        await asyncio.sleep(0.04)
    raise AssertionError(f"Never came: {condition}\n{screen(app)}")


async def settled(pilot):
    """The screen once a further frame changes nothing."""
    last = None
    while True:
        for view in pilot.app.screen_stack[0].query(TeamView):
            await view.sync()
        await pilot.pause(0.09)
        if last == (last := screen(pilot.app)) and "─" in last.replace("━", "─"):
            return last


def offer_requests(app):
    """Have the run's page decide now whether to open a request, as its timer would later."""
    (page,) = (each for each in app.screen_stack if isinstance(each, RunPage))
    page._attend()


def press(app, *keys):
    """All at once, as a terminal delivers a burst. The pilot waits between keys."""
    for key in keys:
        app.post_message(events.Key(key, key if len(key) == 1 else None))
