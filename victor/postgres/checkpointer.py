"""The checkpointer for a user's own graphs: the cluster's saver, for any thread or event loop."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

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

from victor.journal.pages import Pages, SaverPages
from victor.postgres import require_driver
from victor.runtime.bridge import block_on
from victor.storage.admission import input_refused, is_input, outer_checkpoint

if TYPE_CHECKING:
    from victor.postgres.database import Database
    from victor.postgres.lease import Lease
    from victor.postgres.saver import FencedSaver

T = TypeVar("T")


class PostgresCheckpointer(BaseCheckpointSaver[str]):
    """A checkpointer on Postgres, sync and async, for any thread, loop, process or machine.

    It indexes runs, and refuses a second caller of a live run with `RunBusyError`. At its first
    use it connects, and makes its tables or adopts those of LangGraph's `PostgresSaver`.

    Args:
        url: As in `postgresql://USER:PASSWORD@HOST/DATABASE`. The database must exist.
        serde: The serializer. With one that encrypts, runs are neither indexed nor held.

    Raises:
        ConfigurationError: The URL is malformed, or the extra `postgres` is not installed.
    """

    def __init__(self, url: str | Database, *, serde: SerializerProtocol | None = None) -> None:
        require_driver()
        from victor.postgres.address import Address
        from victor.postgres.database import Database

        super().__init__(serde=serde)
        self._lease: Lease | None = None
        # All state is in this object, which LangGraph's shallow copies of a saver share.
        self.database = url if isinstance(url, Database) else Database(Address(url))

    def under(self, lease: Lease) -> Self:
        """A copy for a worker, each of whose writes is fenced by `lease`."""
        fenced = copy.copy(self)
        fenced._lease = lease
        return fenced

    def close(self) -> None:
        """Close the connections. A later use opens them again."""
        block_on(self.database.aclose(), self.database.loop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.database.aclose()

    def pages(self, thread: str) -> Pages:
        from victor.postgres.pages import PostgresPages

        # A serializer that changes bytes, as an encrypting one does, must see the journal too.
        if self.serde.dumps_typed(b"page") != ("bytes", b"page"):
            return SaverPages(self, thread)
        return PostgresPages(self.database, thread, self._lease)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._call(lambda saver: saver.aget_tuple(config))

    async def alist(self, *args: Any, **kwargs: Any) -> AsyncIterator[CheckpointTuple]:
        """Holds no connection between items, so a slow consumer delays nobody."""
        for saved in await self._list(*args, **kwargs):
            yield saved

    async def aget_delta_channel_history(self, **kwargs: Any) -> Mapping[str, DeltaChannelHistory]:
        return await self._call(lambda saver: saver.aget_delta_channel_history(**kwargs))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        from victor.postgres.lease import held_run

        async def put(saver: FencedSaver) -> RunnableConfig:
            if is_input(config, metadata):
                thread = str(config["configurable"]["thread_id"])
                if run := await held_run(self.database, thread, unless=outer_checkpoint(metadata)):
                    raise input_refused(run)
            return await saver.aput(config, checkpoint, metadata, new_versions)

        return await self._call(put)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        await self._call(lambda saver: saver.aput_writes(*args, **kwargs))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._call(lambda saver: saver.adelete_thread(thread_id))

    async def aprune(self, *args: Any, **kwargs: Any) -> None:
        await self._call(lambda saver: saver.aprune(*args, **kwargs))

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return block_on(self.aget_tuple(config), self.database.loop)

    def list(self, *args: Any, **kwargs: Any) -> Iterator[CheckpointTuple]:
        yield from block_on(self._list(*args, **kwargs), self.database.loop)

    def get_delta_channel_history(self, **kwargs: Any) -> Mapping[str, DeltaChannelHistory]:
        return block_on(self.aget_delta_channel_history(**kwargs), self.database.loop)

    def put(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return block_on(self.aput(*args, **kwargs), self.database.loop)

    def put_writes(self, *args: Any, **kwargs: Any) -> None:
        block_on(self.aput_writes(*args, **kwargs), self.database.loop)

    def delete_thread(self, thread_id: str) -> None:
        block_on(self.adelete_thread(thread_id), self.database.loop)

    def prune(self, *args: Any, **kwargs: Any) -> None:
        block_on(self.aprune(*args, **kwargs), self.database.loop)

    def get_next_version(self, current: str | None, channel: None) -> str:
        """The stock saver's, since either may go on from the other's checkpoint."""
        from langgraph.checkpoint.postgres.base import BasePostgresSaver

        return BasePostgresSaver().get_next_version(current, channel)

    async def _list(self, *args: Any, **kwargs: Any) -> tuple[CheckpointTuple, ...]:
        async def read(saver: FencedSaver) -> tuple[CheckpointTuple, ...]:
            return tuple([saved async for saved in saver.alist(*args, **kwargs)])

        return await self._call(read)

    async def _call(self, call: Callable[[FencedSaver], Awaitable[T]]) -> T:
        from victor.postgres.saver import FencedSaver

        async def on_saver() -> T:
            return await call(FencedSaver(self.database, self._lease, self.serde))

        return await self.database.patiently(on_saver)
