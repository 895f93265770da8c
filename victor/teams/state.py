"""What a team reads from its graph's state, and what it writes there."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from types import NoneType, UnionType
from typing import Annotated, Any, NotRequired, Required, Union, get_args, get_origin

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages
from langgraph.channels import BaseChannel, LastValue

from victor.errors import ConfigurationError
from victor.runtime.assignment import render
from victor.teams.schema import renamed_state
from victor.text import nearest

MOST_ITEMS = 100_000
LONGEST_TASK = 10_000_000
ANSWER_ID = "victor-"
"""The id of a team's message is this and the id of its run."""

Channels = Mapping[str, BaseChannel[Any, Any, Any]]


@dataclass(frozen=True)
class TeamInput:
    task: Any
    items: Sequence[Any] | None = None
    messages: Sequence[BaseMessage] = ()
    """The conversation, whose last human message is the task. Empty for a plain task."""

    def within(self, messages: Sequence[BaseMessage]) -> "TeamInput":
        """This job with the task that `messages` end on."""
        return TeamInput(_last_request(messages), self.items, messages)


@dataclass(frozen=True, kw_only=True)
class Keys:
    """The state's name for each thing. With None, the team leaves that thing alone."""

    task: str | None = "task"
    items: str | None = "items"
    messages: str | None = "messages"
    result: str | None = "result"
    team_output: str | None = "team_output"

    @classmethod
    def of(cls, renamed: Mapping[str, str | None]) -> "Keys":
        known = [field.name for field in fields(cls)]
        for name in renamed:
            if name not in known:
                raise ConfigurationError(f"A team has no key {name!r}. {nearest(name, known)}")
        return cls(**renamed)

    def schema(self) -> type[Any]:
        """`TeamState` under these names."""
        return renamed_state(vars(self))

    def read(self, state: Any, *, takes_items: bool, spent: Collection[str] = ()) -> TeamInput:
        """The job in `state`, without the keys that are `spent`."""
        values = {key: value for key, value in values_of(state).items() if key not in spent}
        items = values.get(self.items) if takes_items else None
        if items is not None and not isinstance(items, list | tuple):
            raise ConfigurationError(f"{self.items!r} must be a list, not {type(items).__name__}.")
        task, messages = values.get(self.task), list[BaseMessage]()
        if _is_blank(task):
            messages = convert_to_messages(values.get(self.messages) or ())
            task = _last_request(messages)
        if spent and _is_blank(task) and not items:
            raise ConfigurationError(
                f"The team has no new task. It has done the {' and '.join(map(repr, spent))} "
                "that an earlier input left in the state. To have that done again, give it again."
            )
        if _is_blank(task) and items is None:
            raise ConfigurationError(
                f"The team has no task. Put text in {self.task!r} or a human message in "
                f"{self.messages!r}. The state has: {', '.join(map(str, values)) or 'nothing'}."
            )
        if len(render(task)) > LONGEST_TASK or len(items or ()) > MOST_ITEMS:
            raise ConfigurationError(
                f"A run takes a task of up to {LONGEST_TASK:,} characters and {MOST_ITEMS:,} items."
            )
        return TeamInput(task, items if items or _is_blank(task) else None, messages)

    def require_outlet(self, channels: Channels, *, returns_failures: bool) -> None:
        """LangGraph drops a key that its state lacks, and says nothing."""
        outlets = [self.team_output]
        if not returns_failures:
            outlets += [self.result, self.messages]
        if channels.keys().isdisjoint(outlets):
            names = " or ".join(repr(key) for key in outlets if key)
            raise ConfigurationError(
                f"The team's outcome would be lost: the graph's state has no {names}. "
                "Add the key, extend victor.TeamState, or rename it with `keys=`."
            )

    def update(
        self, state: Any, channels: Channels | None, text: str, output: Mapping[str, Any]
    ) -> dict[str, Any]:
        """`channels` is None where the caller is not the graph itself, and takes every key."""
        values: dict[str | None, Any] = {self.result: text, self.team_output: output}
        if channels is not None:
            values = {k: _fitted(channels[k], v) for k, v in values.items() if k and k in channels}
        if self.messages in (values_of(state) if channels is None else channels):
            said = text or f"The team ended as {output['status']}. {output['error'] or ''}".strip()
            message = AIMessage(
                said, id=_answer_id(output["run"], values_of(state).get(self.messages))
            )
            replaces = channels and isinstance(channels.get(self.messages or ""), LastValue)
            earlier = values_of(state).get(self.messages) if replaces else None
            values[self.messages] = [*(earlier or ()), message]
        return {key: value for key, value in values.items() if key}


def values_of(state: Any) -> Mapping[Any, Any]:
    """The keys of a state, whether it is a dict, a dataclass or a Pydantic model."""
    if isinstance(state, Mapping):
        return state
    if not hasattr(state, "__dict__") and not hasattr(state, "__slots__"):
        raise ConfigurationError(
            f"A team takes a state such as {{'task': ...}}, not a {type(state).__name__}."
        )
    return {
        name: getattr(state, name) for name in getattr(state, "__dict__", None) or state.__slots__
    }


def _is_blank(task: object) -> bool:
    return task is None or (isinstance(task, str) and not task.strip())


def _answer_id(run: str, entries: Sequence[Any] | None) -> str:
    """An answer that a repeated input gets again must follow that input, not replace the first."""
    id, entries = f"{ANSWER_ID}{run}", entries or ()
    for entry in entries[:-1]:
        if getattr(entry, "id", None) == id:
            return f"{id}-{len(entries)}"
    return id


def last_human(messages: Sequence[BaseMessage]) -> int | None:
    return next((n for n in reversed(range(len(messages))) if messages[n].type == "human"), None)


def _last_request(messages: Sequence[BaseMessage]) -> str:
    index = last_human(messages)
    return "" if index is None else str(messages[index].text)


def _fitted(channel: BaseChannel[Any, Any, Any], value: Any) -> Any:
    """A key that gathers a list, as under `Send`, takes its new entries as a list."""
    return [value] if _is_list(channel.ValueType) else value


def _is_list(kind: Any) -> bool:
    origin = get_origin(kind)
    if origin in (Annotated, Required, NotRequired):
        return _is_list(get_args(kind)[0])
    if origin in (Union, UnionType):
        return all(_is_list(choice) for choice in get_args(kind) if choice is not NoneType)
    return (origin or kind) in (list, Sequence)
