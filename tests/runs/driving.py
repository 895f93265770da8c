import asyncio

from victor.runs import Job

APPROVE = {"type": "approve"}


async def drive(runs, job, **options):
    """The job's last event."""
    return [action async for action in runs.drive(job, **options)][-1]


async def start(runs, team, task="Announce the outage.", **options):
    job = Job.new(f"teams.py:{team}", task, **options)
    await drive(runs, job)
    return job


async def first_request(runs):
    while not (found := await runs.requests()):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    return found[0].request


async def approve_all(runs, job):
    """Approve and resume until the run ends, and return its last event."""
    while True:
        for waiting in await runs.requests(job):
            await runs.answer(job, waiting.request.id, APPROVE)
        if (ending := await drive(runs, job)).data["status"] != "waiting":
            return ending
