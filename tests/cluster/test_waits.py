import pytest

from tests.support.fleet import until
from victor.runs import Job

TEAMS = """
from teams import *
import victor.runtime.run

victor.runtime.run._SHORT_WAIT = 0

async def work(task, ctx):
    paid = await ctx.wait_for("payment", "paid")
    await ctx.sleep("rest", 1.5)
    await ctx.step("ship", note, {"what": f"shipped {paid}"})
    return "Shipped."

waiting = team(Member("clerk", agent=work))
"""


@pytest.mark.exhaustive
async def test_a_signal_and_then_the_clock_wake_a_run_that_no_worker_holds(cluster):
    runs = cluster.runs
    (cluster.folder / "more.py").write_text(TEAMS)
    await runs.submit(job := Job.new("more.py:waiting", "Go.", folder=cluster.folder))
    first = await cluster.start("more.py:waiting")
    assert await cluster.status(job) == "waiting"
    assert cluster.sql("SELECT FROM victor_runs WHERE workflow IS NULL AND holder IS NULL")
    assert await runs.requests() == []
    first.send(9)

    await runs.signal(job, "paid", 5, id="charge")
    await runs.signal(job, "paid", 6, id="charge")
    assert (await runs.get(job)).state == "queued"
    await cluster.start("more.py:waiting")
    await until(lambda: cluster.effects, "the shipment")
    assert await cluster.status(job) == "completed"
    assert cluster.effects == ["shipped 5"]
    assert (await cluster.kinds(job)).count("team_resume") == 2
