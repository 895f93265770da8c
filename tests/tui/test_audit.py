from tests.approvals.kit import signers, yes
from tests.tui.looking import press, screen, until
from tests.tui.office import sent
from tests.tui.using import new, opened
from victor.runs import Runs
from victor.runs.approver import login


async def test_an_approval_is_signed_and_the_request_stays_open_for_a_second_person(runs):
    async with opened(runs, job=(job := new("jointly"))) as app:
        await until(app, "Needs 2 different people.")
        assert "Always allow" not in screen(app)
        press(app, "y")
        await until(app, "needs 1 more approval")
        press(app, "right")
        await until(app, f"Approved so far by {login()}.")
        [waiting] = await runs.requests(job)
        await Runs.on(runs.saver).answer(job, waiting.request.id, yes("ops-2"))
        await until(app, "✓ completed")
    [entry] = [entry async for entry in runs.audit(job)]
    assert (sent(), signers(entry)) == (["ops"], [(login(), "tui"), ("ops-2", "api")])
