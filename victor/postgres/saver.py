"""LangGraph's Postgres saver, with each write fenced by a run's epoch."""

from collections.abc import Sequence

from langgraph.checkpoint.serde.base import SerializerProtocol

from victor.compat.postgres_saver import BatchingSaver, delete_threads_sql
from victor.postgres.database import Database, Statement
from victor.postgres.lease import Lease


class FencedSaver(BatchingSaver):
    """For use on the loop of `database`. Without a `lease`, only journals are fenced."""

    def __init__(
        self,
        database: Database,
        lease: Lease | None = None,
        serde: SerializerProtocol | None = None,
    ) -> None:
        super().__init__(database.pool, serde=serde)
        self._database = database
        self._lease = lease

    async def adelete_thread(self, thread_id: str) -> None:
        queries = ("DELETE FROM victor_runs WHERE thread = ANY(%s)", *delete_threads_sql())
        await self._database.run(*((query, [[str(thread_id)]]) for query in queries))

    async def write(self, statements: Sequence[Statement]) -> None:
        fence = [self._lease.fence()] if self._lease else []
        await self._database.run(*fence, *statements)
