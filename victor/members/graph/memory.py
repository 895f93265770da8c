"""The state with which a graph member begins an assignment: its earlier changes, in order.

Each assignment has a namespace of its own that holds only what it changed. So a turn can be
forgotten by leaving it out, and two assignments can begin from the same state.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel, DeltaChannel, LastValue

from victor.compat.allowlist import reading_for
from victor.journal.content import text_of
from victor.journal.records import Noted
from victor.members.entries import entries_of
from victor.members.graph.changes import StateChanges, concluded, kept_keys, read_changes
from victor.members.graph.copies import Graph
from victor.members.graph.elision import MARK
from victor.members.recall import (
    OwnWork,
    answer_in_records,
    parts_of,
    sees_conversation,
    system_texts,
)
from victor.members.steps import Records, prompt_in
from victor.members.transcript import BEGINNING
from victor.memory.turns import Turn
from victor.runtime.assignment import Assignment
from victor.runtime.assignment_context import AssignmentContext
from victor.text import digest

OWNER = "run"
"""The step of the note that names the run whose namespace holds an assignment's checkpoints."""

_BASIS = "basis"
_SYSTEM = "victor-system"
_BEGINNING = "victor-beginning"
_EMPTY: object = LastValue(object).checkpoint()
"""What a channel is given where its checkpoint has no value for it."""


def namespace(run: str, key: str) -> str:
    """Free of ":", which would make `prune` take it for a finished subgraph's."""
    return f"member-{digest(run, key)}"


def prompt_id(run: str, key: str) -> str:
    return f"prompt-{digest(run, key)}"


def config_of(thread: str, run: str, key: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": namespace(run, key)}}


@dataclass
class Earlier:
    """An earlier assignment of the member, in this run or another."""

    run: Records
    key: str
    prompt: str
    threads: Sequence[str] = ()
    """Where to look for its checkpoints if this thread lacks them, as a fork's does."""
    changes: StateChanges | None = None
    own: list[BaseMessage] = field(default_factory=list)
    """Its messages from the prompt on, with a result for every call."""
    rewritten: list[BaseMessage] | None = None
    """Its whole list, where it has changed the messages that it remembered, as a summary does."""


class GraphMemory:
    def __init__(self, ctx: AssignmentContext, graph: Graph) -> None:
        self._ctx = ctx
        self._graph = graph
        self._messages: dict[str | None, BaseMessage] = {}
        self._keys = kept_keys(graph)
        self._system = ""
        self.values: dict[str, Any] = {}
        """The keys other than `messages`."""

    async def restore(self, assignment: Assignment, in_this_run: Sequence[Earlier]) -> None:
        ctx, conversation = self._ctx, self._ctx.run.conversation
        sees = sees_conversation(ctx, assignment)
        self._system = "\n\n".join(system_texts(ctx, assignment))
        parts: list[BaseMessage | Earlier] = []
        if conversation:
            while await conversation.reach(len(conversation.earlier)):
                pass
            for turn in reversed(conversation.earlier):
                if (form := (ctx.path, sees)) not in turn.derived:
                    turn.derived[form] = _parts(turn, ctx.path, sees=sees)
                parts += turn.derived[form]
            parts += _parts(conversation.current, ctx.path, sees=sees, is_current=True)
        if not sees:
            parts += _as_text(assignment.history, "", len(parts))
        for part in (*parts, *in_this_run):
            if isinstance(part, Earlier):
                await self._apply(part)
            else:
                self._messages[part.id] = part
        if conversation or assignment.remember:
            ctx.note(_BASIS, self._basis())

    def messages(self) -> list[BaseMessage]:
        """Copies, since the graph's code may change them and other runs share them."""
        messages = [message.model_copy() for message in self._messages.values()]
        if messages and messages[0].type == "ai":
            messages.insert(0, HumanMessage(BEGINNING, id=_BEGINNING))
        return [SystemMessage(self._system, id=_SYSTEM), *messages] if self._system else messages

    def seeded(self, *, without: Iterable[str]) -> Graph:
        """A copy of the graph whose keys begin at their remembered values, which are not stored."""
        twin = copy.copy(self._graph)
        twin.channels = dict(twin.channels)
        for key in self.values.keys() - without:
            channel = twin.channels[key]
            assert isinstance(channel, BaseChannel)
            twin.channels[key] = _starting_at(channel, self.values[key])
        return twin

    async def _apply(self, earlier: Earlier) -> None:
        if not earlier.own:
            await self._read(earlier)
        messages = earlier.own
        if earlier.rewritten is not None:
            # A summary of messages that have since been removed would bring them back.
            basis = earlier.run.get(Noted, earlier.key, _BASIS)
            if basis and basis.value == self._basis():
                self._messages, messages = {}, earlier.rewritten
        for message in messages:
            if message.type == "remove":
                self._messages.pop(message.id, None)
            elif message.id not in (_SYSTEM, _BEGINNING):
                self._messages[message.id] = message
        if earlier.changes:
            self._apply_values(earlier.changes)

    def _apply_values(self, changes: StateChanges) -> None:
        for key in self._keys:
            if key in changes.values:
                self.values[key] = changes.values[key]
            channel = self._graph.channels[key]
            if isinstance(channel, DeltaChannel) and changes.writes.get(key):
                base = copy.deepcopy(self.values[key]) if key in self.values else _EMPTY
                replayed = channel.from_checkpoint(base)
                replayed.replay_writes(copy.deepcopy(changes.writes[key]))
                self.values[key] = replayed.get()

    async def _read(self, earlier: Earlier) -> None:
        node, run, key = self._ctx.run.node, earlier.run, earlier.key
        noted = run.get(Noted, key, OWNER)
        owner = noted.value if noted else digest(earlier.prompt, len(self._messages))
        prompt, saver = prompt_id(owner, key), reading_for(self._graph, node.saver)
        changes = None
        for thread in dict.fromkeys((node.thread, *earlier.threads)):
            config = config_of(thread, owner, key)
            changes = changes or await read_changes(saver, config, self._graph, prompt)
        messages = changes.messages if changes else []
        ids = [message.id for message in messages]
        if MARK in ids:
            own = messages[ids.index(MARK) + 1 :]
        elif prompt in ids:
            own = messages[ids.index(prompt) :]
        else:
            answer = answer_in_records(run, key)
            own = [HumanMessage(earlier.prompt), *[AIMessage(answer)] * bool(answer.strip())]
        earlier.changes = changes
        # A list without a reducer is replaced by whatever a node returns, often its reply alone.
        is_replaced = isinstance(self._graph.channels.get("messages"), LastValue)
        if messages and MARK not in ids and not is_replaced:
            earlier.rewritten = _named(concluded(messages, run, key), prompt)
        earlier.own = _named(concluded(own, run, key), prompt)

    def _basis(self) -> str:
        return digest(*self._messages)


def _parts(
    turn: Turn, member: str, *, sees: bool, is_current: bool = False
) -> list[BaseMessage | Earlier]:
    parts: list[BaseMessage | Earlier] = []
    for part in parts_of(turn, member, sees=sees, is_current=is_current):
        if not isinstance(part, OwnWork):
            parts += _as_text([part], turn.key, len(parts))
            continue
        run = part.run
        for key in part.keys:
            if key not in run.derived:
                run.derived[key] = Earlier(run, key, prompt_in(run, key), [run.link.thread])
            parts.append(run.derived[key])
    return parts


def _as_text(messages: Iterable[BaseMessage], turn: str, position: int) -> list[BaseMessage]:
    """Others' messages, with ids that change when they are edited."""
    told = [entry.messages[0] for entry in entries_of(messages)]
    for number, message in enumerate(told, position):
        message.id = digest(turn, number, text_of(message.content))
    return told


def _named(messages: Iterable[BaseMessage], prompt: str) -> list[BaseMessage]:
    """With ids that are the same whenever they are read."""
    return [
        message if message.id else message.model_copy(update={"id": f"{prompt}-{number}"})
        for number, message in enumerate(messages)
    ]


def _starting_at(channel: BaseChannel[Any, Any, Any], value: Any) -> BaseChannel[Any, Any, Any]:
    """A copy of `channel` that holds `value` until it is first written."""

    def from_checkpoint(_: object, checkpoint: Any) -> Any:
        return channel.from_checkpoint(copy.deepcopy(value) if checkpoint is _EMPTY else checkpoint)

    # LangGraph tells channels apart by their class, so the copy has to be of a subclass.
    members = {"__slots__": (), "from_checkpoint": from_checkpoint}
    twin = copy.copy(channel)
    twin.__class__ = type(type(channel).__name__, (type(channel),), members)
    return twin
