from tests.tui.looking import press, screen, until
from tests.tui.test_graph import apps, chain, start  # noqa: F401
from tests.waits.rig import listener
from victor import UnifiedTeamCoordinator


async def test_a_wait_asks_nobody_and_the_run_goes_on_when_it_is_signalled(runs, apps):  # noqa: F811
    graph = chain(runs.saver, UnifiedTeamCoordinator("pipeline", [listener()]))
    app, watching = await start(apps, graph, {"task": "Collect."})
    await until(app, "Waits for 'paid'")
    assert app.session.state.lanes["listener"].state == "waiting"
    assert "to answer" not in screen(app)

    await runs.signal(await runs.find(), "paid", "Five coins.")
    await until(app, lambda: app.output.get("result"))
    press(app, "ctrl+q")
    assert (await watching)["result"] == "Five coins."
