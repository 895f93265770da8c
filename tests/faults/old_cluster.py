"""Makes a cluster's database with a run in each state, which later versions must migrate.

To keep what a release stored, copy this file into a checkout of that release, and there run
`python -m tests.faults.old_cluster`. It needs Postgres and `pg_dump`. Every model is scripted.
"""

import asyncio
import lzma
import shutil
import signal
import tempfile
from pathlib import Path

from tests.support.fleet import Fleet, until
from tests.support.postgres import Postgres
from victor.cluster import open_runs
from victor.runs import Job

TESTS = Path(__file__).parents[1]


async def _fill(fleet: Fleet) -> None:
    async with open_runs(fleet.url) as runs:
        worker = await fleet.start("teams.py:mail", "teams.py:payer")
        for state in ("finished", "waiting"):
            await runs.submit(job := Job.new("teams.py:mail", state))
            await runs.wait(job)
            for waiting in await runs.requests(job) if state == "finished" else ():
                await runs.answer(job, waiting.request.id, {"type": "approve"})
                await runs.wait(job)
        await runs.submit(Job.new("teams.py:payer", "killed"))
        await until(lambda: "paid" in (fleet.folder / "effects").read_text())
        worker.send(signal.SIGKILL)
        await worker.exit_code()
        await runs.submit(Job.new("teams.py:mail", "queued"))


def main() -> None:
    with Postgres() as server, tempfile.TemporaryDirectory() as folder:
        shutil.copy(TESTS / "cluster/teams.py", folder)
        with Fleet(server.url(), Path(folder)) as fleet:
            asyncio.run(_fill(fleet))
        dump = server.dump()
    (TESTS / "faults/stores/cluster-1.sql.xz").write_bytes(lzma.compress(dump))


if __name__ == "__main__":
    main()
