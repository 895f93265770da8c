"""LangGraph's Postgres saver, with each write fenced by a run's epoch."""

from collections.abc import Sequence
from functools import partial

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel

from victor.cluster.database import Database, Statement
from victor.cluster.lease import Lease
from victor.cluster.pages import PostgresPages
from victor.compat.postgres_saver import BatchingSaver, declared_classes, delete_threads_sql
from victor.teams.unified_coordinator import UnifiedTeamCoordinator


def strict_serde(team: UnifiedTeamCoordinator) -> JsonPlusSerializer:
    """Reads back the classes that graph members declare in their state, and imports no other."""
    agents = [m.agent for m in team.everyone.values() if isinstance(m.agent, Pregel)]
    inner = [graph for agent in agents for _, graph in agent.get_subgraphs(recurse=True)]
    classes: set[tuple[str, ...]] = set()
    for graph in (*agents, *inner):
        if isinstance(graph, CompiledStateGraph):
            classes |= declared_classes(graph)
    return JsonPlusSerializer(allowed_msgpack_modules=classes or None)


class FencedSaver(BatchingSaver):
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
        queries = ("DELETE FROM victor_runs WHERE thread = ANY(%s)", *delete_threads_sql())
        await self._database.run(*((query, [[str(thread_id)]]) for query in queries))

    async def write(self, statements: Sequence[Statement]) -> None:
        fence = [self._lease.fence()] if self._lease else []
        await self._database.run(*fence, *statements)
