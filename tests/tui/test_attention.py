"""When the app calls for a person. The models are scripted."""

from tests.tui.looking import until
from tests.tui.using import new, opened
from victor.tui import ApprovalModal


async def test_a_request_that_is_answered_at_once_opens_no_dialog(runs):
    async with opened(runs, job=new("slow")) as app:
        await until(app, "holder")
        page = app.screen
        # Nothing is awaited here, so the page looks exactly once while the request is open.
        page.state.requests["brief"] = None
        page._attend()
        del page.state.requests["brief"]
        page._attend()
        assert not isinstance(app.screen, ApprovalModal)
