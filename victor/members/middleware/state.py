"""The state that a member's hooks see. Their changes are recorded as differences."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.graph import END, add_messages
from langgraph.types import Command

from victor.calls.results import UNSTORED, pack, redacted, unpack
from victor.journal.content import text_of
from victor.members.entries import Change, Entry
from victor.members.middleware.schema import Schema, copied
from victor.members.transcript import Compaction, Item, Transcript
from victor.runtime.signals import Failure
from victor.text import digest, text_ref

_ID = "victor-message-"
_FROM_HOOK = Entry(0, list)
_JUMPS = ("model", "tools", "end")


class Draft:
    """A copy of the state, for one run of hooks to work on."""

    def __init__(self, schema: Schema, messages: list[BaseMessage], values: dict[str, Any]) -> None:
        self._schema = schema
        self.messages = messages
        self.values: dict[str, Any] = copied(values)

    @property
    def state(self) -> Any:
        return {**self.values, "messages": [*self.messages]}

    def update(self, update: Any) -> str:
        """Apply what a hook returned, and give the place to which it jumps, if any."""
        jump: Any = ""
        if isinstance(update, Command):
            jump, update = "end" if update.goto == END else update.goto, update.update
        if not isinstance(update, Mapping | None):
            raise Failure(f"its middleware returned a {type(update).__name__}, not a dict or None.")
        for key, value in (update or {}).items():
            if key == "messages":
                merge: Any = add_messages
                self.messages = merge(self.messages, value)
            elif key == "jump_to":
                jump = value or jump
            else:
                self._schema.update(self.values, key, value)
        if jump and jump not in _JUMPS:
            raise Failure(f"its middleware jumps to {jump!r}. Use 'model', 'tools' or 'end'.")
        return jump or ""


class AgentState:
    """All of a member's messages, as its hooks have left them, and their own keys.

    It is a fold over the member's entries and recorded changes, so a live run, a replay and a
    later turn of the conversation all arrive at the same state.
    """

    def __init__(self, schema: Schema, serde: SerializerProtocol) -> None:
        self.messages: list[BaseMessage] = []
        self.values = schema.initial()
        self._schema = schema
        self._serde = serde
        self.assignments = 0
        self._origins: dict[str, Entry] = {}
        """By its id, the entry that a message came from."""
        self._copies: dict[str | None, BaseMessage] = {}
        self._entries: dict[str, Entry] = {}
        """The last draft's messages and the last transcript's entries, by id. Those that no hook
        has changed serve again, since making them all anew would slow each turn of a long run.
        """
        self._compactions: dict[int, list[Compaction]] = {}
        """By how many messages had been added before them. Hooks see none of them."""
        self._count = 0
        self._history = ""
        self._noted_count = 0
        self._lease: int | None = None
        """Set while changes are applied that were made after a history other than this one."""

    @property
    def basis(self) -> list[Any]:
        """Tells the history so far from one in which a turn has been forgotten or edited."""
        return [self._count, self._history]

    @property
    def _next_id(self) -> str:
        return f"{_ID}{self._count}"

    def draft(self) -> Draft:
        copies = [
            copy if (copy := self._copies.get(m.id)) and vars(copy) == vars(m) else m.model_copy()
            for m in self.messages
        ]
        self._copies = {copy.id: copy for copy in copies}
        return Draft(self._schema, copies, self.values)

    def extend(self, items: Iterable[Item]) -> None:
        for entry in items:
            if isinstance(entry, Compaction):
                self._compactions.setdefault(self._count, []).append(entry)
            elif not isinstance(entry, Change):
                for message in entry.messages:
                    self._add(message, entry)
            elif entry.is_basis:
                self._begin(entry.value)
            elif entry.value:
                self.apply(entry.value, keeps_values=self._lease is None)

    def difference(self, draft: Draft, secrets: Sequence[str]) -> Any:
        """What `draft` has changed, in the form in which it is recorded. None if nothing."""
        untracked = self._schema.untracked & draft.values.keys()
        live = {key for key in untracked if pack(self._serde, draft.values[key]) == UNSTORED}
        self.values |= {key: draft.values[key] for key in live}
        change = _message_changes(self.messages, draft.messages)
        if values := _patch(self.values, draft.values):
            change["values"] = values
        return self._packed(change, secrets)

    def addition(self, messages: Sequence[BaseMessage], secrets: Sequence[str]) -> Any:
        """The change that adds `messages` at the end."""
        return self._packed({"order": [[0, None], *messages]} if messages else {}, secrets)

    def apply(self, packed: Any, *, keeps_values: bool = True) -> None:
        """After another history, only the rewording of the assignment's own messages still holds.

        The rest, such as a summary, may tell of what has been forgotten.
        """
        change = unpack(self._serde, packed)
        if reworded := {self._own_id(m.id): m for m in change.get("reworded", ())}:
            self.messages = [
                reworded[m.id].model_copy(update={"id": m.id}) if m.id in reworded else m
                for m in self.messages
            ]
        if "order" in change and self._lease is None:
            self.messages = [
                message
                for piece in change["order"]
                for message in (self.messages[slice(*piece)] if type(piece) is list else [piece])
            ]
        if "values" in change and keeps_values:
            self.values = _patched(self.values, change["values"])

    def transcript(self, messages: Sequence[BaseMessage]) -> Transcript:
        """`messages`, which hooks may have changed, with the compactions so far."""
        groups: list[list[BaseMessage]] = []
        for message in messages:
            if message.type == "tool" and groups:
                groups[-1].append(message)
            else:
                groups.append([message])
        transcript = Transcript()
        transcript.assignments = self.assignments
        waiting = deque(self._compactions.items())
        earlier, self._entries = self._entries, {}
        for group in groups:
            id = group[0].id or text_ref(text_of(group[0].content))
            while waiting and _is_due(waiting[0][0], id):
                transcript.extend(waiting.popleft()[1])
            entry = self._entry(group, id, earlier.pop(id, None))
            if not transcript and group[0].type != "ai":
                entry = replace(entry, is_prompt=True)
            transcript.extend([entry])
        transcript.extend(compaction for _, compactions in waiting for compaction in compactions)
        return transcript

    def _entry(self, group: list[BaseMessage], id: str, entry: Entry | None) -> Entry:
        if not entry or [*map(vars, entry.messages)] != [*map(vars, group)]:
            # A later hook may change the draft's own messages in place.
            copies = [message.model_copy() for message in group]
            entry = self._origins.get(id, _FROM_HOOK).with_messages(copies, id)
        self._entries[id] = entry
        return entry

    def _add(self, message: BaseMessage, origin: Entry) -> None:
        self.messages.append(message.model_copy(update={"id": self._next_id}, deep=True))
        self._origins[self._next_id] = origin
        # How much of a result is shown depends on the model, which is free to change.
        text = "" if message.type == "tool" else text_of(message.content)
        self._count, self._history = self._count + 1, digest(self._history, message.type, text)

    def _begin(self, basis: list[Any]) -> None:
        self._noted_count = basis[0]
        self._lease = None if [*basis] == self.basis else self._count - basis[0]
        for key in self._schema.untracked:
            self.values.pop(key, None)

    def _own_id(self, id: str) -> str:
        if self._lease is None:
            return id
        number = id.removeprefix(_ID)
        is_own = number.isdecimal() and int(number) >= self._noted_count
        return f"{_ID}{int(number) + self._lease}" if is_own else ""

    def _packed(self, change: dict[str, Any], secrets: Sequence[str]) -> Any:
        packed = pack(self._serde, redacted(change, secrets), secrets) if change else None
        if packed == UNSTORED:
            raise Failure(
                "its middleware put something in the state that cannot be stored. "
                "Mark that key as an UntrackedValue."
            )
        return packed


def _is_due(count: int, id: str) -> bool:
    """Whether the message `id` came after the first `count`."""
    number = id.removeprefix(_ID)
    return number.isdecimal() and int(number) >= count


def _message_changes(old: list[BaseMessage], new: list[BaseMessage]) -> dict[str, Any]:
    """The messages that were reworded, and the new order as runs of old ones and added ones."""
    places = {message.id: place for place, message in enumerate(old)}
    reworded: list[BaseMessage] = []
    order: list[Any] = []
    for message in new:
        if (place := places.get(message.id)) is None:
            order.append(message)
            continue
        if vars(message) != vars(old[place]):
            reworded.append(message)
        if order and type(order[-1]) is list and order[-1][1] == place:
            order[-1][1] += 1
        else:
            order.append([place, place + 1])
    is_same = [message.id for message in new] == [*places]
    return ({"reworded": reworded} if reworded else {}) | ({} if is_same else {"order": order})


def _patch(old: Any, new: Any) -> list[Any] | None:
    """How to make `new` of `old`. A dict or list that grows costs only what it has gained."""
    if type(old) is dict and type(new) is dict:
        changed = [
            [key, patch]
            for key, value in new.items()
            if (patch := _patch(old[key], value) if key in old else ["set", value])
        ]
        gone = [key for key in old if key not in new]
        return ["keys", changed, gone] if changed or gone else None
    if old is new or (type(old) is type(new) and (old == new) is True):
        return None
    if type(old) is type(new) and type(old) in (list, str) and new[: len(old)] == old:
        return ["add", new[len(old) :]]
    return ["set", new]


def _patched(old: Any, patch: list[Any]) -> Any:
    match patch:
        case ["keys", changed, gone]:
            kept = {key: value for key, value in (old or {}).items() if key not in gone}
            return kept | {key: _patched(kept.get(key), inner) for key, inner in changed}
        case ["add", more] if old:
            return old + more
    return patch[1]
