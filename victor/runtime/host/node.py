"""The graph around a team."""

import asyncio
import contextvars
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal import _constants as keys
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.runtime import Runtime
from langgraph.types import interrupt

from victor.errors import StoreError
from victor.journal.pages import PageStore, store_errors
from victor.journal.records import Visit
from victor.runtime.savers import threaded
from victor.storage.checkpointer import SqliteCheckpointer
from victor.text import digest

_CHECKPOINT_PATIENCE = 60.0

_calls: WeakKeyDictionary[object, dict[object, list[object]]] = WeakKeyDictionary()
"""By graph task, then by attempt and job: for each call so far, its team if it raised."""
_counting = threading.Lock()


def is_node(config: RunnableConfig) -> bool:
    """Whether `config` belongs to a running task of some graph."""
    return keys.CONFIG_KEY_TASK_ID in config.get("configurable", {})


class Host:
    """One execution of a graph node. `blocking` says that the graph was called synchronously."""

    def __init__(self, config: RunnableConfig, state: Any, *, blocking: bool) -> None:
        self.config = config
        self.state = state
        self._conf = conf = config["configurable"]
        self._context = contextvars.copy_context()
        # `interrupt()` looks here, and a later step of a chain or another thread finds it unset.
        self._context.run(var_child_runnable_config.set, config)
        self.runtime: Runtime[Any] = conf[keys.CONFIG_KEY_RUNTIME]
        self.answers_taken: int | None = None
        self.thread = str(conf.get("thread_id", ""))

        saver: Any = conf.get(keys.CONFIG_KEY_CHECKPOINTER)
        self.durable = isinstance(saver, BaseCheckpointSaver)
        if not self.durable:
            saver = InMemorySaver()
        elif blocking and not isinstance(saver, PageStore):
            saver = threaded(saver)
        self.saver: BaseCheckpointSaver[Any] = saver
        self.saves_steps = self.durable and conf.get(keys.CONFIG_KEY_DURABILITY) != "exit"

        metadata = config["metadata"]
        self.visit = Visit(tuple(conf["checkpoint_map"].items()), metadata["langgraph_step"])
        path = metadata["langgraph_path"]
        self.is_sent: bool = path[0] == keys.PUSH
        self._place = (
            [part.partition(keys.NS_END)[0] for part in conf["checkpoint_ns"].split(keys.NS_SEP)],
            path[1:] if self.is_sent else (),
        )
        """Where the node stands, without ids: names and `Send` index."""
        self.node = "|".join(name for name in self._place[0] if not name.isdecimal())
        """The names of the enclosing nodes and of this one."""

        # LangGraph hands out a bare function where nobody streams "custom".
        self.is_watched = getattr(self.runtime.stream_writer, "__closure__", True) is not None
        callbacks = config.get("callbacks")
        self.is_traced = bool(getattr(callbacks, "handlers", callbacks))
        self._shared = {
            key: value
            for key, value in conf.items()
            if not key.startswith(("__pregel_", "checkpoint_"))
        } | {keys.CONFIG_KEY_RUNTIME: self.runtime, "checkpoint_ns": conf["checkpoint_ns"]}
        if isinstance(saver, SqliteCheckpointer):
            self._shared["victor_store"] = str(saver.database.path)
        self.named_run: str | None = self._shared.pop("victor_run", None)
        """The run that the caller wants, in place of the one that the node's place leads to."""

    @property
    def channels(self) -> Mapping[str, BaseChannel[Any, Any, Any]]:
        """The keys of the graph's state, filled or not."""
        return dict(self._conf[keys.CONFIG_KEY_READ].args[1])

    @property
    def state_keys(self) -> set[str]:
        """The keys that the graph can hand to a node, those that it manages itself included."""
        return {*self.channels, *self._conf[keys.CONFIG_KEY_READ].args[2]}

    @contextmanager
    def place(self, team: object, *job: object) -> Iterator[str]:
        """Names this call of the node, the same way whenever the node runs again.

        Only calls with the same `job` are told apart by their order. After a call has raised, the
        next one of the same `team` is its retry, and has its name.
        """
        task = self._conf[keys.CONFIG_KEY_SCRATCHPAD].get_null_resume
        attempt = getattr(self.runtime.execution_info, "node_attempt", 1)
        with _counting:
            calls = _calls.setdefault(task, {}).setdefault((attempt, digest(*job)), [])
            number = calls.index(team) if team in calls else len(calls)
            calls[number : number + 1] = [None]
        try:
            yield digest((*self._place, number), *job)
        except BaseException:
            calls[number] = team
            raise

    def write(self, event: object) -> None:
        """Put an event on the custom stream, from any task or thread."""
        self._context.copy().run(self.runtime.stream_writer, event)

    def member_config(self, path: str) -> RunnableConfig:
        """The node's callbacks and the user's settings, with no way into the node's own task."""
        return {
            **self.config,
            "tags": [*self.config.get("tags", ()), f"member:{path}"],
            "metadata": {**self.config["metadata"], "victor_member": path},
            "configurable": self._shared,
        }

    def take_answers(self, most: int | None = None) -> list[Any]:
        """The values that this task has been resumed with, the newest last."""
        stored = len(self._conf[keys.CONFIG_KEY_SCRATCHPAD].resume)
        answers: list[Any] = []
        with suppress(GraphInterrupt):
            while len(answers) != most:
                answers.append(self._context.copy().run(interrupt, None))
        self.answers_taken = len(answers)
        # After an answer by interrupt id, LangGraph hands on an older bare answer once more.
        return answers[:stored] if self._conf.get(keys.CONFIG_KEY_RESUME_MAP) else answers

    def pause(self, value: object) -> NoReturn:
        while True:
            self._context.copy().run(interrupt, value)

    async def checkpoints_saved(self) -> None:
        """Wait for the enclosing graphs' checkpoints, which they may write in the background.

        Were one lost in a crash, its graph would run the node again as if for a new result.
        """
        if not self.saves_steps:
            return
        waited = 0.0
        for namespace, checkpoint in self.visit.trail:
            while not await self._exists(namespace, checkpoint):
                if waited > _CHECKPOINT_PATIENCE:
                    raise StoreError("The graph's own checkpoint was not saved. Resume to go on.")
                delay = min(0.001 + waited / 2, 0.25)
                await asyncio.sleep(delay)
                waited += delay

    async def delivered(self, visit: Visit) -> bool:
        """Whether the graph took a step with the result of `visit`, or has pruned that step."""
        await self.checkpoints_saved()
        namespace, checkpoint = visit.trail[-1]
        after = {"source": "loop", "step": visit.step}
        with store_errors():
            later = [s async for s in self.saver.alist(self._at(namespace), filter=after)]
        parents = [s.parent_config["configurable"] for s in later if s.parent_config]
        if any(parent["checkpoint_id"] == checkpoint for parent in parents):
            return True
        return not await self._exists(namespace, checkpoint)

    async def _exists(self, namespace: str, checkpoint: str) -> bool:
        with store_errors():
            saved = await self.saver.aget_tuple(self._at(namespace, checkpoint_id=checkpoint))
        return saved is not None

    def _at(self, namespace: str, **more: str) -> RunnableConfig:
        return {"configurable": {"thread_id": self.thread, "checkpoint_ns": namespace, **more}}
