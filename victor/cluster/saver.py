"""LangGraph's Postgres saver, with each write fenced by a run's epoch."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._serde import build_serde_allowlist
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.postgres.base import PRUNE_DELETE_THREADS_SQL
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from victor.cluster.database import Database, Statement
from victor.cluster.lease import Lease
from victor.cluster.pages import PostgresPages
from victor.teams.unified_coordinator import UnifiedTeamCoordinator


def strict_serde(team: UnifiedTeamCoordinator) -> JsonPlusSerializer:
    """Reads back the classes that graph members declare in their state, and imports no other."""
    agents = [m.agent for m in team.everyone.values() if isinstance(m.agent, Pregel)]
    inner = [graph for agent in agents for _, graph in agent.get_subgraphs(recurse=True)]
    classes: set[tuple[str, ...]] = set()
    for graph in (*agents, *inner):
        if isinstance(graph, CompiledStateGraph):
            classes |= build_serde_allowlist(schemas=[*graph.builder.schemas])
    return JsonPlusSerializer(allowed_msgpack_modules=classes or None)


class FencedSaver(AsyncPostgresSaver):
    """Without a `lease`, only journals are fenced."""

    def __init__(
        self,
        database: Database,
        lease: Lease | None = None,
        serde: JsonPlusSerializer | None = None,
    ) -> None:
        super().__init__(database.pool, serde=serde)
        self._database = database
        self._lease = lease

    def pages(self, thread: str) -> PostgresPages:
        return PostgresPages(self._database, thread, self._lease)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._database.patiently(partial(super().aget_tuple, config))

    async def adelete_thread(self, thread_id: str) -> None:
        queries = ("DELETE FROM victor_runs WHERE thread = ANY(%s)", *PRUNE_DELETE_THREADS_SQL)
        await self._database.run(*((query, [[str(thread_id)]]) for query in queries))

    @asynccontextmanager
    async def _cursor(self, *, pipeline: bool = False) -> AsyncGenerator[Any, None]:
        """The stock saver asks for a pipeline whenever it stores a checkpoint or its writes."""
        if not pipeline:
            async with super()._cursor() as cursor:
                yield cursor
            return
        batch = _Batch([self._lease.fence()] if self._lease else [])
        yield batch
        if batch:
            await self._database.run(*batch)


class _Batch(list[Statement]):
    """Stands in for a cursor, and keeps the statements for one message."""

    async def execute(self, query: str, values: Any) -> None:
        self.append((query, values))

    async def executemany(self, query: str, rows: Iterable[Any]) -> None:
        self.extend((query, values) for values in rows)
