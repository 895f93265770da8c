"""Pages: write-once values in a checkpointer, reached through its ordinary interface.

A page is a namespace with one empty anchor checkpoint, and its values are that checkpoint's pending
writes. LangGraph's savers keep the first write of a key, which is what makes a claim. The
interface does not demand that, so a run checks it before it starts.
"""

from __future__ import annotations

import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable
from uuid import UUID
from weakref import WeakValueDictionary

from victor.errors import RunBusyError, StoreError
from victor.journal.records import CallEnded, Commit, ModelStarted
from victor.text import describe, digest

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.checkpoint.base import BaseCheckpointSaver

ANCHOR = "00000000-0000-6000-8000-000000000000"
CHANNEL = "victor"

_checked: WeakValueDictionary[int, object] = WeakValueDictionary()
"""The savers that were seen to keep the first write of a key, by identity."""


def page_name(kind: str, name: str) -> str:
    """Free of ":" and "|", which would make `prune` take the page for a finished subgraph's."""
    return f"victor.{kind}.{name}"


def numbered(major: int, minor: int = 0) -> str:
    """A key that sorts by number. Keys stand in for task ids, so they are shaped like them."""
    return str(UUID(int=major << 64 | minor))


def named(name: str) -> str:
    return str(UUID(digest(name, length=32)))


def commit_key(commit: Commit) -> str:
    """Holds the epoch, so that a late write of an older entrant cannot displace a newer one's."""
    return numbered(commit.epoch, commit.seq)


def superseded(run: str) -> RunBusyError:
    return RunBusyError(f"Run {run} was taken over by another caller, so this one has stopped.")


@contextmanager
def store_errors() -> Iterator[None]:
    """Report any failure of a checkpointer as a `StoreError`."""
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        raise StoreError(f"The checkpointer failed: {describe(error)}") from error


class Pages(Protocol):
    """The pages of one thread. Every method raises `StoreError` where the store fails."""

    thread: str

    async def read(self, page: str, after: str = "") -> dict[str, bytes]:
        """The values whose keys sort after `after`, in key order."""

    async def pick(self, page: str, keys: Collection[str]) -> dict[str, bytes]:
        """The values of those `keys` that have one."""

    async def last(self, page: str) -> bytes | None:
        """The value with the greatest key."""

    async def put(self, page: str, key: str, value: bytes) -> None:
        """Durably write `value`, unless `key` has one already."""

    async def claim(self, page: str, key: str, value: bytes) -> bytes:
        """Offer `value` for `key`, and return whichever value came first."""

    async def enter(self, run: str) -> int:
        """Claim the run's next epoch. Whoever holds an older one stops at its next commit."""

    async def commit(self, run: str, commit: Commit, data: bytes) -> None:
        """Append to the run's journal; raise `RunBusyError` if a newer epoch has been claimed."""

    async def leave(self, run: str) -> None:
        """Called once after each successful `enter`, however the run ended. Must not raise."""


class SaverPages:
    """Pages through the ordinary interface of any checkpointer."""

    def __init__(self, saver: BaseCheckpointSaver[Any], thread: str) -> None:
        self.saver = saver
        self.thread = thread
        self._anchored: set[str] = set()

    async def read(self, page: str, after: str = "") -> dict[str, bytes]:
        with store_errors():
            saved = await self.saver.aget_tuple(self._config(page))
        if saved is None:
            return {}
        self._anchored.add(page)
        return dict(sorted((k, v) for k, _, v in saved.pending_writes or () if k > after))

    async def pick(self, page: str, keys: Collection[str]) -> dict[str, bytes]:
        values = await self.read(page)
        return {key: values[key] for key in keys if key in values}

    async def last(self, page: str) -> bytes | None:
        return next(reversed((await self.read(page)).values()), None)

    async def put(self, page: str, key: str, value: bytes) -> None:
        config = self._config(page)
        with store_errors():
            if page not in self._anchored:
                await self.saver.aput(config, *anchor(page), {})
                self._anchored.add(page)
            config["configurable"]["checkpoint_id"] = ANCHOR
            await self.saver.aput_writes(config, [(CHANNEL, value)], key)

    async def claim(self, page: str, key: str, value: bytes) -> bytes:
        await self.put(page, key, value)
        return (await self.pick(page, [key]))[key]

    async def enter(self, run: str) -> int:
        page, token = page_name("epoch", run), secrets.token_bytes(8)
        epoch = len(await self.read(page)) + 1
        if await self.claim(page, numbered(epoch), token) != token:
            raise RunBusyError(f"Run {run} is being resumed by another caller.")
        await self._require_first_write_wins(page, numbered(epoch), token)
        return epoch

    async def commit(self, run: str, commit: Commit, data: bytes) -> None:
        """The check for a newer epoch follows the write.

        So either the newer entrant read this commit, with its start marks, or this entrant learns
        of the newer one before any of those effects begins.
        """
        await self.put(page_name("run", run), commit_key(commit), data)
        if all(isinstance(record, CallEnded | ModelStarted) for record in commit.records):
            return  # Only a model call follows, and its reply's commit makes the check.
        if await self.pick(page_name("epoch", run), [numbered(commit.epoch + 1)]):
            raise superseded(run)

    async def leave(self, run: str) -> None:
        """An epoch is all that an entrant holds here, and it needs no release."""

    async def _require_first_write_wins(self, page: str, key: str, token: bytes) -> None:
        """Try to overwrite a claim that was just won, once for each saver.

        This stores nothing new, and does no harm where it succeeds, since a token has no later use.
        """
        # An adapter for blocking savers is made for each call, and lends the saver's own methods.
        saver = getattr(self.saver.put_writes, "__self__", self.saver)
        if id(saver) in _checked:
            return
        if await self.claim(page, key, b"overwritten") != token:
            raise StoreError(
                f"The checkpointer {type(saver).__name__} lets a later write replace an earlier "
                "one in put_writes, so two callers could both carry out one call. Nothing ran. "
                "Use one that keeps the first write, such as victor.SqliteCheckpointer or "
                "LangGraph's SQLite and Postgres savers."
            )
        _checked[id(saver)] = saver

    def _config(self, page: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread, "checkpoint_ns": page}}


@runtime_checkable
class PageStore(Protocol):
    """A checkpointer with its own way to reach the same pages."""

    def pages(self, thread: str) -> Pages: ...


def open_pages(saver: BaseCheckpointSaver[Any], thread: str) -> Pages:
    return saver.pages(thread) if isinstance(saver, PageStore) else SaverPages(saver, thread)


def anchor(page: str) -> tuple[Any, Any]:
    """A page's checkpoint and its metadata, by which `list(filter=...)` finds pages of a kind."""
    # Spelled out, since importing LangGraph would take most of a command's time.
    checkpoint = {
        "v": 2,
        "id": ANCHOR,
        "ts": datetime.now(UTC).isoformat(),
        "channel_values": {},
        "channel_versions": {},
        "versions_seen": {},
        "pending_sends": [],
        "updated_channels": None,
    }
    metadata = {"source": "update", "step": -1, "parents": {}, "victor": page.split(".")[1]}
    return checkpoint, metadata
