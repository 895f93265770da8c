"""The running tasks of LangGraph that enclose a node, which its public interface does not show."""

import asyncio
import concurrent.futures
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import Checkpoint
from langgraph.constants import START
from langgraph.runtime import Runtime
from langgraph.types import Command

from victor.compat.check import private, unsupported

Version = str | int | float
Saving = asyncio.Future[Any] | concurrent.futures.Future[Any]


def config_key(name: str) -> str:
    """The key under which LangGraph keeps one of its own values in `config["configurable"]`."""
    key: str = private("langgraph", f"langgraph._internal._constants:CONFIG_KEY_{name}")
    return key


def is_node(config: RunnableConfig) -> bool:
    """Whether `config` belongs to a running task of some graph."""
    return config_key("TASK_ID") in config.get("configurable", {})


def enclosing_tasks(config: RunnableConfig) -> list["GraphTask"]:
    """The task to which `config` belongs and those around it on its thread, outermost first."""
    tasks: list[GraphTask] = []
    conf = config["configurable"]
    thread = conf.get("thread_id")
    try:
        while not tasks or (config_key("CALL") in conf and conf.get("thread_id") == thread):
            tasks.append(GraphTask(conf))
            conf = tasks[-1].parent_conf
    except (AttributeError, LookupError, TypeError) as error:
        raise unsupported("langgraph", f"its running tasks have changed ({error!r})") from error
    return tasks[::-1]


def input_version(checkpoint: Checkpoint) -> Version | None:
    """The version that the caller's latest input got. No later step or update changes it."""
    consumed = checkpoint["versions_seen"].get(START, {}).get(START)
    is_waiting = START in checkpoint["channel_values"]
    return checkpoint["channel_versions"].get(START) if is_waiting or not consumed else consumed


class GraphTask:
    """One execution of a node, and the call of the graph that it is part of.

    Every private attribute is read on construction, so that a change shows before any effect.
    """

    def __init__(self, conf: Mapping[str, Any]) -> None:
        call = conf[config_key("CALL")]
        while not isinstance(call, partial):  # A node's time-out wraps it.
            call = inspect.getclosurevars(call).nonlocals["call"]
        task, loop = call.args[0](), call.keywords["schedule_task"].__self__
        self.parent_conf: dict[str, Any] = loop.config["configurable"]
        self.runtime: Runtime[Any] = conf[config_key("RUNTIME")]
        self.name: str = task.name
        self.id: str = task.id
        self.attempt: int = getattr(self.runtime.execution_info, "node_attempt", 1)
        self.is_sent: bool = task.path[0] == private(
            "langgraph", "langgraph._internal._constants:PUSH"
        )
        self.branch: tuple[Any, ...] = tuple(task.path[1:3]) if self.is_sent else ()
        """Tells apart the tasks of one node in one step, as the index of a `Send` does."""

        self.call: object = loop
        """Stands for this call of the graph, and lives as long as it does."""
        self.namespace: str = self.parent_conf.get("checkpoint_ns", "")
        self.input: Any = None if isinstance(loop.input, Command) else loop.input
        """None where the call resumes."""
        self.resume: Any = loop.input.resume if isinstance(loop.input, Command) else None
        start = loop._initial_checkpoint_config["configurable"]
        self.start: str = start["checkpoint_id"] if loop._has_persisted_parent else ""
        """The id of the stored checkpoint from which the call set out, if there was one."""
        self.starts_at_head: bool = loop._loaded_latest
        saves_steps = bool(loop.checkpointer) and loop.durability != "exit"
        is_new = saves_steps and loop.checkpoint["id"] != self.start
        self.saving: Saving | None = loop._put_checkpoint_fut if is_new else None
        """The write of the checkpoint that the task began from, if this call makes one."""

        self.step: int = loop.step
        self.checkpoint: Checkpoint = loop.checkpoint
        self.follows_a_step: bool = loop.checkpoint_metadata.get("source") == "loop"
        """Whether a step led to `checkpoint`, and not an input, an update or a fork."""
        self.channels: Mapping[str, BaseChannel[Any, Any, Any]] = loop.channels
        self.managed_keys: set[str] = set(loop.managed)
        self._nodes = loop.nodes
        self._breakpoints = [
            set(loop.nodes if nodes == "*" else nodes)
            for nodes in (loop.interrupt_before, loop.interrupt_after)
        ]
        self._triggers: Mapping[str, Any] = loop.trigger_to_nodes

        scratchpad = conf[config_key("SCRATCHPAD")]
        self.execution: object = scratchpad.get_null_resume
        """Stands for this task through all its attempts."""
        self.answers: list[Any] = scratchpad.resume
        """The resume values that are the task's own, the newest last."""
        self.is_answered_by_id = bool(conf.get(config_key("RESUME_MAP")))

    @property
    def node_names(self) -> tuple[str, ...]:
        return tuple(name for name in self._nodes if name != START)

    @property
    def is_streamed(self) -> bool:
        """LangGraph hands out a bare function where nobody streams "custom"."""
        return getattr(self.runtime.stream_writer, "__closure__", True) is not None

    def was_written(self, key: str) -> bool:
        """Whether this graph's latest input, or anything since, has written `key`."""
        since: Any = input_version(self.checkpoint)
        version: Any = self.checkpoint["channel_versions"].get(key)
        return version is not None and (since is None or version > since)

    def writers(self, key: str) -> set[str]:
        """The nodes of the step that last wrote `key`: the last to be triggered before that."""
        return self._last_triggered(self.checkpoint, self.checkpoint["channel_versions"][key])

    def is_subgraph(self, node: str) -> bool:
        return bool(self._nodes[node].subgraphs)

    def has_work_at(self, checkpoint: Checkpoint) -> bool:
        """Whether this graph had a step left to take at one of its stored checkpoints."""
        return bool(self._next_nodes(checkpoint))

    def breaks_at(self, checkpoint: Checkpoint) -> bool:
        """Whether `interrupt_before` or `interrupt_after` stops this graph at that checkpoint."""
        before, after = self._breakpoints
        return bool(
            before & self._next_nodes(checkpoint) or after & self._last_triggered(checkpoint)
        )

    def _next_nodes(self, checkpoint: Checkpoint) -> set[str]:
        values = checkpoint["channel_values"]
        sends = values.get(private("langgraph", "langgraph._internal._constants:TASKS")) or ()
        return {send.node for send in sends} | {
            node
            for name in self._triggers.keys() & values.keys()
            if self.channels[name].from_checkpoint(values[name]).is_available()
            for node in self._triggers[name]
        }

    def _last_triggered(self, checkpoint: Checkpoint, before: Any = None) -> set[str]:
        """The nodes of the last step, or of the last that began `before` a version."""
        triggered = {
            node: max(earlier)
            for node, seen in checkpoint["versions_seen"].items()
            if node in self._nodes
            and (earlier := [v for v in seen.values() if before is None or v < before])
        }
        return {node for node, at in triggered.items() if at == max(triggered.values())}
