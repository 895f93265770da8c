import pytest

from tests.approvals.kit import signers, yes
from tests.support.fleet import until


@pytest.mark.exhaustive
async def test_a_request_escalates_by_itself_and_two_people_outlast_a_killed_worker(cluster):
    runs, worker = cluster.runs, await cluster.worker("escalating")
    job = await cluster.submit("escalating")

    async def escalated():
        return [each.request for each in await runs.requests(job) if each.request.escalates]

    [request] = await until(escalated, "the escalation")
    assert await cluster.status(job) == "waiting"
    assert await runs.answer(job, request.id, yes("ops-1")) == 1
    await cluster.lose(worker)
    await cluster.worker("escalating")
    assert await runs.answer(job, request.id, yes("ops-2")) == 0

    assert await cluster.status(job) == "completed"
    assert cluster.effects == [f"told of {request.escalates}", f"told of {request.id}", "sent to a"]
    assert [signers(entry) async for entry in runs.audit(job)] == [
        [(None, "expiry")],
        [("ops-1", "api"), ("ops-2", "api")],
    ]
