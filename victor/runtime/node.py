"""The graph around a team."""

import contextvars
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.runtime import Runtime
from langgraph.types import interrupt

from victor.compat.graphs import own_settings
from victor.compat.tasks import config_key, enclosing_tasks
from victor.journal.labels import checked_labels
from victor.journal.pages import PageStore, open_pages
from victor.journal.records import Placement, Visit
from victor.runtime.savers import threaded
from victor.storage.checkpointer import SqliteCheckpointer

_stand_ins: WeakKeyDictionary[object, InMemorySaver] = WeakKeyDictionary()
"""For each call of a graph that has no checkpointer, the one in which a retry finds its run."""


class NodeContext:
    """One execution of a graph node. `blocking` says that the graph was called synchronously."""

    def __init__(self, config: RunnableConfig, state: Any, *, blocking: bool) -> None:
        conf = config["configurable"]
        self.state = state
        self.tasks = enclosing_tasks(config)
        """The node's own task last, after those of the graphs around it."""
        self.task = task = self.tasks[-1]
        self.path = "|".join(task.name for task in self.tasks)
        """The names of the enclosing nodes and of this one."""
        self.placement = Placement(tuple(t.name for t in self.tasks), self.tasks[0].node_names)
        self.thread = str(conf.get("thread_id", ""))
        self.visit = Visit(tuple(conf["checkpoint_map"].items()), task.step)
        self.answers_taken: int | None = None

        self.on_context_read: Callable[[], None] = lambda: None
        """Called, on any thread, whenever code in the team looks at the runtime context."""
        self.runtime = _WatchedRuntime.of(task.runtime, lambda: self.on_context_read())
        runtime = {config_key("RUNTIME"): self.runtime}
        self.config: RunnableConfig = {**config, "configurable": conf | runtime}
        self._context = contextvars.copy_context()
        # `interrupt()` looks here, and a later step of a chain or another thread finds it unset.
        self._context.run(var_child_runnable_config.set, config)

        saver: Any = conf.get(config_key("CHECKPOINTER"))
        self.durable = isinstance(saver, BaseCheckpointSaver)
        if not self.durable:
            saver = _stand_ins.setdefault(self.tasks[0].call, InMemorySaver())
        elif blocking and not isinstance(saver, PageStore):
            saver = threaded(saver)
        self.saver: BaseCheckpointSaver[Any] = saver
        self.pages = open_pages(saver, self.thread)

        self.is_watched = task.is_streamed
        self.settings = own_settings(conf)
        """The caller's own part of `config["configurable"]`."""
        self.named_run: str | None = self.settings.pop("victor_run", None)
        """The run that the caller wants, in place of the one that its input leads to."""
        self.labels = checked_labels(self.settings.pop("victor_labels", None))
        self.is_attended: bool = self.settings.pop("victor_attended", False)
        """Whether the caller stays for as long as any wait lasts."""
        self.is_swept: bool = self.settings.pop("victor_swept", False)
        """Whether the caller is `resume_due`, whose cancellation is no wish to stop the run."""
        self._shared = self.settings | runtime | {"checkpoint_ns": conf["checkpoint_ns"]}
        if isinstance(saver, SqliteCheckpointer):
            self._shared["victor_store"] = str(saver.database.path)

    @property
    def channels(self) -> Mapping[str, BaseChannel[Any, Any, Any]]:
        """The keys of the graph's state, filled or not."""
        return self.task.channels

    @property
    def state_keys(self) -> set[str]:
        """The keys that the graph can hand to a node, those that it manages itself included."""
        return {*self.channels, *self.task.managed_keys}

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

    @property
    def offered_answers(self) -> list[Any]:
        """What this call resumed the graph with, whichever interrupt it was meant for."""
        root = self.tasks[0]
        return [*root.resume.values()] if root.resume and root.is_answered_by_id else [root.resume]

    def take_answers(self, most: int | None = None) -> list[Any]:
        """The values that this task has been resumed with, the newest last."""
        stored = len(self.task.answers)
        answers: list[Any] = []
        with suppress(GraphInterrupt):
            while len(answers) != most:
                answers.append(self._context.copy().run(interrupt, None))
        self.answers_taken = len(answers)
        # After an answer by interrupt id, LangGraph hands on an older bare answer once more.
        return answers[:stored] if self.task.is_answered_by_id else answers

    def pause(self, value: object) -> NoReturn:
        while True:
            self._context.copy().run(interrupt, value)


class _WatchedRuntime(Runtime[Any]):
    """Any tool can reach the context through `get_runtime()`, so only its use can tell."""

    @classmethod
    def of(cls, runtime: Runtime[Any], on_read: Callable[[], None]) -> Runtime[Any]:
        if runtime.context is None:
            return runtime
        watched = cls(**{field.name: getattr(runtime, field.name) for field in fields(runtime)})
        vars(watched)["on_read"] = on_read
        return watched

    def __getattribute__(self, name: str) -> Any:
        if name == "context" and (on_read := vars(self).get("on_read")):
            on_read()
        return super().__getattribute__(name)
