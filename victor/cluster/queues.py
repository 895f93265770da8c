"""DBOS, which queues units and hands a dead worker's to another. Every use of it is here."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime, timedelta

from dbos import DBOS, DBOSPortableJSONSerializer

from victor.cluster.heartbeat import LIFETIME
from victor.cluster.schema import dbos_url
from victor.compat.dbos import forbid_pickles, require_known_statuses
from victor.postgres import schema
from victor.postgres.address import Address
from victor.postgres.database import Database

_CONNECTIONS = 5
_POLL = 0.2
_KEPT = timedelta(hours=1)
# Units that a run has left behind in a queue which no worker may ever serve.
_REPLACED = f"""SELECT workflow_uuid FROM dbos.workflow_status
    WHERE status = 'ENQUEUED' AND name = '{schema.WORKFLOW}'
    AND NOT EXISTS (SELECT FROM victor_runs WHERE workflow = workflow_uuid)"""


async def launch(
    address: Address,
    worker: str,
    versions: Mapping[str, str],
    concurrency: int,
    perform: Callable[[str, str, str], Awaitable[None]],
) -> None:
    """From now on, call `perform(workflow, thread, run)` on this loop for each unit dequeued."""
    require_known_statuses()
    forbid_pickles()
    DBOS(
        config={
            "name": schema.APPLICATION,
            "application_version": schema.VERSION,
            "executor_id": worker,
            "system_database_url": dbos_url(address),
            "run_migrations": False,
            "serializer": DBOSPortableJSONSerializer(),
            "sys_db_pool_size": _CONNECTIONS,
            # A worker that freezes while it dequeues holds those units until its session ends.
            "sys_db_idle_transaction_timeout_sec": LIFETIME,
            "log_level": "ERROR",
        }
    )

    # A unit counts its own attempts, so that the reason for giving up reaches the journal.
    @DBOS.workflow(name=schema.WORKFLOW, max_recovery_attempts=None)
    async def unit(thread: str, run: str) -> None:
        await perform(str(DBOS.workflow_id), thread, run)

    names = [*versions, *(f"{team}@{version}" for team, version in versions.items())]
    queues = [schema.QUEUE_PREFIX + name for name in names]
    DBOS.listen_queues(queues)
    DBOS.launch()
    for queue in queues:
        await DBOS.register_queue_async(
            queue,
            worker_concurrency=concurrency,
            polling_interval_sec=_POLL,
            on_conflict="always_update",
        )


async def recover(workers: list[str]) -> int:
    """Put the units of dead workers back in their queues, and return how many there were."""
    return len(await DBOS.recover_workflows_async(workers))


async def forget_old_units(database: Database) -> None:
    """A run's history is in its journal, so DBOS need not keep it too."""
    if replaced := await database.run((_REPLACED, ())):
        await DBOS.delete_workflows_async([workflow for (workflow,) in replaced])
    before = (datetime.now(UTC) - _KEPT).isoformat()
    while done := await DBOS.list_workflows_async(
        name=schema.WORKFLOW,
        completed_before=before,
        limit=1000,
        load_input=False,
        load_output=False,
    ):
        await DBOS.delete_workflows_async([unit.workflow_id for unit in done])


def shut_down(patience: float) -> None:
    """Stop dequeuing at once, and block until the units under way have returned."""
    DBOS.destroy(destroy_registry=True, workflow_completion_timeout_sec=round(patience))
