"""The embedded checkpointer: LangGraph's SQLite queries, run on a `Database`."""

import os
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from sqlite3 import Connection
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.sqlite import SqliteSaver

from victor.compat.sqlite_saver import SaverInTransaction, checked_saver, search_where
from victor.journal.pages import Pages, SaverPages
from victor.storage import threads
from victor.storage.admission import input_refused, is_input, outer_checkpoint
from victor.storage.connection_thread import Work
from victor.storage.connections import TIMEOUT
from victor.storage.database import Database
from victor.storage.histories import HistoryCache


class SqliteCheckpointer(BaseCheckpointSaver[str]):
    """A LangGraph checkpointer on one SQLite file, sync and async, for any thread or process.

    A write is on disk when it returns. LangGraph's own `SqliteSaver` opens the same file. Used in
    `with` or `async with`, it is closed at the end.

    Args:
        path: The file. It and its folder are made if need be.
        serde: The serializer, by default LangGraph's.
        timeout: Seconds that a write waits for another process's write, by default 30.

    Raises:
        ConfigurationError: `path` is ":memory:". Use LangGraph's `InMemorySaver` for that.
        StoreError: The file cannot be opened, is another program's, or is of a newer Victor.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Database,
        *,
        serde: SerializerProtocol | None = None,
        timeout: float = TIMEOUT,
    ) -> None:
        super().__init__(serde=serde)
        self._stock = checked_saver()
        # All state is in these objects, which LangGraph's shallow copies of a saver share.
        self.database = path if isinstance(path, Database) else Database(path, timeout=timeout)
        self._histories = HistoryCache()

    def close(self) -> None:
        """Finish the queued writes and close the file. This also happens at exit."""
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def pages(self, thread: str) -> Pages:
        # A serializer that changes bytes, as an encrypting one does, must see the journal too.
        if self.serde.dumps_typed(b"page") != ("bytes", b"page"):
            return SaverPages(self, thread)
        return self.database.pages(thread)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.database.reader.run(lambda c: self._on(c).get_tuple(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self.database.reader.arun(lambda c: self._on(c).get_tuple(config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Holds no lock or snapshot between items, so a slow consumer delays nobody."""
        for place in self.database.reader.run(_search(config, filter, before, limit)):
            if saved := self.get_tuple(place):
                yield saved

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        for place in await self.database.reader.arun(_search(config, filter, before, limit)):
            if saved := await self.aget_tuple(place):
                yield saved

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self.database.reader.run(self._history(config, channels))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self.database.reader.arun(self._history(config, channels))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self.database.writer.run(self._put(config, checkpoint, metadata, new_versions))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        put = self._put(config, checkpoint, metadata, new_versions)
        return await self.database.writer.arun(put)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self.database.writer.run(
            lambda c: self._on(c).put_writes(config, writes, task_id, task_path)
        )

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self.database.writer.arun(
            lambda c: self._on(c).put_writes(config, writes, task_id, task_path)
        )

    def delete_thread(self, thread_id: str) -> None:
        self.database.writer.run(lambda c: threads.delete(c, thread_id))

    async def adelete_thread(self, thread_id: str) -> None:
        await self.database.writer.arun(lambda c: threads.delete(c, thread_id))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self.database.writer.run(lambda c: threads.delete_for_runs(c, run_ids))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self.database.writer.arun(lambda c: threads.delete_for_runs(c, run_ids))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self.database.writer.run(lambda c: threads.copy(c, source_thread_id, target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self.database.writer.arun(
            lambda c: threads.copy(c, source_thread_id, target_thread_id)
        )

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """`keep_latest` also keeps every journal, and the ancestors that a `DeltaChannel` needs."""
        self.database.writer.run(
            lambda c: threads.prune(c, thread_ids, strategy, self.serde.loads_typed)
        )

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self.database.writer.arun(
            lambda c: threads.prune(c, thread_ids, strategy, self.serde.loads_typed)
        )

    def get_next_version(self, current: str | None, channel: None) -> str:
        """The stock saver's count, since either may go on from the other's checkpoint.

        Its random part is cut short, as every checkpoint holds several versions.
        """
        count = self._stock.get_next_version(current, channel).partition(".")[0]
        return f"{count}.{secrets.token_hex(4)}"

    def _put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> Work[RunnableConfig]:
        def put(connection: Connection) -> RunnableConfig:
            if is_input(config, metadata):
                query = """SELECT run_id, holder FROM victor_holds
                    WHERE thread_id = :thread AND NOT EXISTS (SELECT 1 FROM checkpoints
                    WHERE thread_id = :thread AND checkpoint_ns = '' AND checkpoint_id = :outer)"""
                thread = str(config["configurable"]["thread_id"])
                values = {"thread": thread, "outer": outer_checkpoint(metadata)}
                for run, holder in connection.execute(query, values).fetchall():
                    if self.database.locks.is_alive(holder):
                        raise input_refused(run)
            return self._on(connection).put(config, checkpoint, metadata, new_versions)

        return put

    def _history(
        self, config: RunnableConfig, channels: Sequence[str]
    ) -> Work[Mapping[str, DeltaChannelHistory]]:
        return lambda c: self._histories.read(
            lambda serde: SaverInTransaction(c, serde=serde), self.serde, config, channels
        )

    def _on(self, connection: Connection) -> SqliteSaver:
        return SaverInTransaction(connection, serde=self.serde)


def _search(
    config: RunnableConfig | None,
    filter: dict[str, Any] | None,
    before: RunnableConfig | None,
    limit: int | None,
) -> Work[Sequence[RunnableConfig]]:
    """Finds the places of the matching checkpoints, newest first."""
    columns = ("thread_id", "checkpoint_ns", "checkpoint_id")
    where, values = search_where(config, filter, before)
    query = f"SELECT {', '.join(columns)} FROM checkpoints {where} ORDER BY 3 DESC LIMIT ?"
    return lambda connection: [
        {"configurable": dict(zip(columns, row, strict=True))}
        for row in connection.execute(query, (*values, -1 if limit is None else limit))
    ]
