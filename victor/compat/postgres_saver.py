"""LangGraph's Postgres saver, with its writes handed over as statements so they can be fenced."""

import math
import re
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any, ClassVar, NamedTuple, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    empty_checkpoint,
)
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph.state import CompiledStateGraph

from victor.compat.check import private, unsupported

Statement: TypeAlias = tuple[str, Any]

_LIBRARY = "langgraph-checkpoint-postgres"
_UNFIT = re.compile(r"[\0\ud800-\udfff]")


class BatchingSaver(AsyncPostgresSaver):
    """Passes all statements of one `aput` or `aput_writes` to `write`, and runs none itself."""

    _is_checked: ClassVar[bool] = False

    async def write(self, statements: Sequence[Statement]) -> None:
        raise NotImplementedError

    @staticmethod
    async def check() -> None:
        """Raise `ConfigurationError` if a write could reach the database past `write`."""
        if not BatchingSaver._is_checked:
            path = "langgraph.checkpoint.postgres.aio:AsyncPostgresSaver._cursor"
            private(_LIBRARY, path, "pipeline")
            private(_LIBRARY, path.replace("_cursor", "_dump_blobs"), "values", "versions")
            await _Probe().require_batches()
            BatchingSaver._is_checked = True

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        await self.check()
        return await super().aput(config, _boxed(checkpoint), metadata, new_versions)

    def _dump_blobs(
        self, thread_id: str, checkpoint_ns: str, values: dict[str, Any], versions: ChannelVersions
    ) -> Any:
        values = {k: v.value if isinstance(v, _Box) else v for k, v in values.items()}
        return super()._dump_blobs(thread_id, checkpoint_ns, values, versions)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        await self.check()
        await super().aput_writes(*args, **kwargs)

    @asynccontextmanager
    async def _cursor(self, *, pipeline: bool = False) -> AsyncGenerator[Any, None]:
        """The stock saver asks for a pipeline whenever it stores a checkpoint or its writes."""
        if not pipeline:
            async with super()._cursor() as cursor:
                yield cursor
            return
        batch = _Batch()
        yield batch
        if batch:
            await self.write(batch)


class _Box(NamedTuple):
    """The stock saver stores any value but a plain one as a blob."""

    value: object


def _boxed(checkpoint: Checkpoint) -> Checkpoint:
    """It would put plain values into JSONB, which holds no NUL, lone surrogate, NaN or infinity."""

    def fits(value: object) -> bool:
        if isinstance(value, float):
            return math.isfinite(value)
        return not (isinstance(value, str) and _UNFIT.search(value))

    values = {k: v if fits(v) else _Box(v) for k, v in checkpoint["channel_values"].items()}
    return {**checkpoint, "channel_values": values}


class _Batch(list[Statement]):
    """Stands in for a cursor, and keeps the statements."""

    async def execute(self, query: str, values: Any) -> None:
        self.append((query, values))

    async def executemany(self, query: str, rows: Iterable[Any]) -> None:
        self.extend((query, values) for values in rows)


class _Probe(BatchingSaver):
    """Has no connection, so any statement that takes another way fails."""

    def __init__(self) -> None:
        nowhere: Any = None
        super().__init__(nowhere)
        self._batches: list[Sequence[Statement]] = []

    async def write(self, statements: Sequence[Statement]) -> None:
        self._batches.append(statements)

    async def require_batches(self) -> None:
        place: RunnableConfig = {"configurable": {"thread_id": "thread", "checkpoint_ns": ""}}
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"]["channel"] = []
        try:
            place = await AsyncPostgresSaver.aput(self, place, checkpoint, {}, {"channel": "1"})
            await AsyncPostgresSaver.aput_writes(self, place, [("channel", b"value")], "key")
        except Exception as error:
            raise unsupported(_LIBRARY, "its saver writes where Victor cannot fence it") from error
        if len(self._batches) != 2:
            raise unsupported(_LIBRARY, "its saver no longer makes each write in one batch")
        [*_, (_, row)] = self._batches[1]
        if not {"key", 0, "channel", "bytes", b"value"} <= {*row}:
            raise unsupported(_LIBRARY, "its saver stores writes in another form")


def delete_threads_sql() -> Sequence[str]:
    """The statements that delete the threads in their one parameter, a list."""
    queries: Sequence[str] = private(
        _LIBRARY, "langgraph.checkpoint.postgres.base:PRUNE_DELETE_THREADS_SQL"
    )
    return queries


def declared_classes(graph: CompiledStateGraph[Any, Any, Any, Any]) -> set[tuple[str, ...]]:
    """The classes in a graph's schemas, as a serializer's allowlist names them."""
    build = private("langgraph", "langgraph._internal._serde:build_serde_allowlist", "schemas")
    return set(build(schemas=[*graph.builder.schemas]))
