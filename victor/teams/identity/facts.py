"""The state and the context around a run, and whether a difference in them can matter."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from langgraph.constants import START

from victor.compat.tasks import GraphTask
from victor.errors import ConfigurationError
from victor.runtime.node import NodeContext
from victor.runtime.reads import Reads
from victor.teams.identity.fingerprints import fields_of, fingerprint
from victor.teams.state import Keys, values_of
from victor.text import nearest

Origin = Literal["written", "passed on", "left over"]

_CONTEXT = "context"
_SETTING = "configurable"
_PER_CALL = ("thread_id", "run_id", "langgraph_", "ls_", "x-", "user-agent", "__")
"""How the settings begin that LangGraph and its server fill in themselves."""


def facts_of(node: NodeContext, keys: Keys, salt: str) -> dict[str, str]:
    """Fingerprints under names such as `customer`, `context.user` and `configurable.region`."""
    compared_apart = {keys.task, keys.items, keys.messages, *node.task.managed_keys}
    values = {k: v for k, v in values_of(node.state).items() if k not in compared_apart}
    values |= _context_of(node)
    for key, value in node.settings.items():
        if not key.startswith(_PER_CALL) and isinstance(value, str | int | float | list | dict):
            values[f"{_SETTING}.{key}"] = value
    return {str(name): fingerprint(salt, value) for name, value in values.items()}


def context_names(node: NodeContext) -> tuple[str, ...]:
    """What the runtime context holds. The values may be secret, or change from call to call."""
    return tuple(
        name
        for name, value in _context_of(node).items()
        if value is not None
        and not (name == _CONTEXT and fields_of(value) is not None)
        and not name.removeprefix(f"{_CONTEXT}.").startswith(_PER_CALL)
    )


def lacking(had: Sequence[str], node: NodeContext) -> list[str]:
    """Those of an earlier call's `context_names` that this call gives no value.

    No caller could give a field that a redeploy has taken out of the context's class.
    """
    context, held = node.task.runtime.context, context_names(node)
    if not isinstance(context, Mapping) and fields_of(context) is not None:
        had = [name for name in had if name in _context_of(node)]
    return [name for name in had if name not in held]


def _context_of(node: NodeContext) -> dict[str, Any]:
    if (context := node.task.runtime.context) is None:
        return {}
    entries = fields_of(context) or {}
    return {f"{_CONTEXT}.{key}": value for key, value in entries.items()} or {_CONTEXT: context}


def differing(then: Mapping[str, str] | None, now: Mapping[str, str]) -> list[str]:
    names = () if then is None else sorted(then.keys() | now.keys())
    return [name for name in names if (then or {}).get(name) != now.get(name)]


def is_readable(name: str, reads: Reads) -> bool:
    """Any code can ask for the config, and nothing shows whether it has."""
    source = name.partition(".")[0]
    if source in (_CONTEXT, _SETTING):
        return source == _SETTING or reads.context
    return reads.whole_state or name in reads.keys


def identifying(names: Sequence[str], job_keys: Sequence[str], known: Collection[str]) -> list[str]:
    """Those of `names` that are among the `job_keys`, with or without their prefix."""

    def spellings(name: str) -> set[str]:
        return {name, name.removeprefix(f"{_CONTEXT}.").removeprefix(f"{_SETTING}.")}

    choices = {spelling for name in known for spelling in spellings(name)}
    for key in job_keys:
        if key not in choices:
            raise ConfigurationError(
                f"job_keys names {key!r}, which is in neither the state nor the context. "
                f"{nearest(key, sorted(known))}"
            )
    return [name for name in names if not spellings(name).isdisjoint(job_keys)]


def origin_of(key: str, value: Any, tasks: Sequence[GraphTask], given: Collection[str]) -> Origin:
    """How `value` came to the innermost of `tasks`, in the invocation that they belong to.

    A subgraph returns its whole state, so what it wrote last may only have been `passed on`.
    """
    origin: Origin = "left over"
    for task in reversed(tasks):
        is_root = task is tasks[0]
        if not holds(task, key, value) or (is_root and key in given):
            return "written"
        if not task.was_written(key):
            break
        if not (writers := task.writers(key) - {START}):
            if is_root:
                return "written"
        elif all(map(task.is_subgraph, writers)):
            origin = "passed on"
        else:
            return "written"
    return origin


def holds(task: GraphTask, key: str, value: Any) -> bool:
    """Whether `value` is the graph's own at `key`, and was not made up for one call or branch."""
    if task.is_sent or key not in task.channels or not task.channels[key].is_available():
        return False
    own = task.channels[key].get()
    if isinstance(own, list) and isinstance(value, list) and own and value and own[-1] is value[-1]:
        return len(own) == len(value)
    return own is value or fingerprint(own) == fingerprint(value)
