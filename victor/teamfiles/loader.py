"""Builds a team from its file."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from victor.acp.agent import CodingAgent
from victor.acp.presets import PRESETS
from victor.errors import ConfigurationError
from victor.formations import Formation, as_formation
from victor.members.member import Member
from victor.runtime.limits import Limits, Price
from victor.teamfiles import document, equipment, spec
from victor.teamfiles.checker import Checker
from victor.teamfiles.document import Node
from victor.teamfiles.notifying import Notify
from victor.teamfiles.problems import TeamFileError
from victor.teamfiles.references import existing, located, split
from victor.teams.nesting import DEEPEST
from victor.teams.unified_coordinator import UnifiedTeamCoordinator
from victor.tools import command_agent
from victor.workspaces.isolation import WorkspaceIsolation

MOST_MEMBERS = 2000
"""In all, since files that name each other can multiply as aliases do."""

_COMMON = {"id", "description", "output", "timeout"}
_LOOP_KEYS = ("working_tokens", "max_repeats")
_KEYS_OF_KIND = {
    "agent": {"instructions", "policy", "price", "cache", "max_repeats"},
    "team": set(),
    "command": {"ask", "sandbox", "allow_failure"},
    "model": {"instructions", "tools", "policy", "price", "cache", *_LOOP_KEYS},
}


@dataclass(frozen=True)
class _Around:
    """What a team inherits from those that hold it."""

    model: Mapping[str, Any] | None
    files: tuple[Path, ...] = ()
    level: int = 1
    isolated: bool = False


class Loader:
    def __init__(self, model: str | None) -> None:
        self._check = Checker()
        self._model = model
        self._members = 0
        self._documents: dict[Path, Node] = {}

    def load(self, reference: str) -> UnifiedTeamCoordinator:
        check, team = self._check, None
        with check.at(Node(Path(reference), None, reference)):
            model = equipment.require_model_name(self._model) if self._model else None
            team = self._named(reference, Path(), _Around({"model": model} if model else None))
            if team and model:
                team = team.map_members(lambda _, member: equipment.with_model(member, model))
        if check.problems or team is None:
            raise TeamFileError(check.problems)
        return team

    def _named(
        self, reference: str, folder: Path, around: _Around
    ) -> UnifiedTeamCoordinator | None:
        if split(reference):
            team = self._check.modules.find(reference, folder)
            if not isinstance(team, UnifiedTeamCoordinator):
                raise ConfigurationError(f"{reference} is not a UnifiedTeamCoordinator.")
            return team
        file = existing(located(reference, folder))
        if (real := file.resolve()) in around.files:
            raise ConfigurationError(f"{reference} would be a member of itself.")
        if file not in self._documents:
            self._documents[file] = document.read(file, self._check.problems)
        around = replace(around, files=(*around.files, real))
        return self._team(self._documents[file], file.stem, around)

    def _team(self, node: Node, name: str, around: _Around) -> UnifiedTeamCoordinator | None:
        check = self._check
        if around.level > DEEPEST:
            raise ConfigurationError(f"Teams are nested more than {DEEPEST} deep.")
        entries = check.given(spec.Team, node)
        options: dict[str, Any] = {"name": name, **_values(entries, "name", "description")}
        if limits := entries.get("limits"):
            options["limits"] = check.build(Limits, limits)
        if workspace := entries.get("workspace"):
            options["workspace"] = self._workspace(workspace, around)
        if notify := entries.get("notify"):
            options["on_request"] = self._notify(notify)
        if model := entries.get("model"):
            around = replace(around, model=equipment.model_settings(check, model))
        around = replace(around, isolated=around.isolated or bool(options.get("workspace")))
        members = [self._member(member, around) for member in node.items("members")]
        ids = self._ids(node.items("members"))
        formation = None
        if "formation" in node.children:
            formation = self._formation(node.at("formation"), ids)
        if formation and not check.problems:
            with check.at(limits or node):
                return UnifiedTeamCoordinator(formation, members, **options)
        return None

    def _ids(self, members: list[Node]) -> list[str]:
        """Each member's id, even if the rest of it is wrong, so that roles can be checked."""
        ids: list[str] = []
        lines: dict[str, int | None] = {}
        for node in (member.at("id") for member in members):
            is_given = node.key == "id" and isinstance(node.value, str)
            if is_given and node.value in lines:
                message = f"The id {node.value!r} is also used on line {lines[node.value]}."
                self._check.report(node, message)
            is_usable = is_given and node.value not in lines
            ids.append(node.value if is_usable else f"(member {len(ids) + 1})")
            lines[ids[-1]] = node.line
        return ids

    def _formation(self, node: Node, ids: list[str]) -> Formation | None:
        check, kind = self._check, node.at("type")
        if isinstance(node.value, str) and split(node.value):
            found = check.python(node, "a Formation or an async function", _is_formation)
            return found and as_formation(found)
        if isinstance(node.value, dict) and kind is node:
            check.report(node, f"Give the formation a `type`: {', '.join(spec.FORMATIONS)}.")
        elif name := check.choice(kind, "formation", spec.FORMATIONS):
            options = replace(node, value={"type": name}) if kind is node else node
            return check.build(spec.FORMATIONS[name], options, lambda f: ids and f.roles(ids))
        return None

    def _workspace(self, node: Node, around: _Around) -> WorkspaceIsolation | None:
        if isinstance(node.value, dict):
            workspace = self._check.build(WorkspaceIsolation, node)
        elif self._check.choice(node, "workspace", spec.WORKSPACES) == "isolated":
            workspace = WorkspaceIsolation()
        else:
            return None
        if around.level > 1 and not around.isolated:
            self._check.report(node, "A nested team is isolated only if the outermost team is.")
        return workspace if around.level == 1 else None

    def _notify(self, node: Node) -> Notify | None:
        if isinstance(node.value, dict):
            return self._check.build(Notify, node)
        with self._check.at(node):
            if not isinstance(node.value, bool):
                # The value is not repeated here, since it may be a URL with its secret.
                raise ConfigurationError("Put the URL in APPRISE_URLS, and write `notify: true`.")
            return Notify() if node.value else None
        return None

    def _member(self, node: Node, around: _Around) -> Member | None:
        check, before = self._check, len(self._check.problems)
        self._members += 1
        if self._members > MOST_MEMBERS:
            message = f"A team file may have at most {MOST_MEMBERS:,} members in all."
            raise TeamFileError([node.problem(message)])
        entries = check.given(spec.Member, node)
        if not isinstance(node.value, dict):
            return None
        kind = next((k for k in _KEYS_OF_KIND if node.value.get(k) is not None), "model")
        for key in entries.keys() - {kind, *_COMMON, *_KEYS_OF_KIND[kind]}:
            check.report(entries.pop(key), f"{key!r} has no effect on a member with `{kind}`.")
        options = _values(entries, "description", "instructions", "timeout", "cache", *_LOOP_KEYS)
        options |= equipment.tools_and_policy(check, node, entries)
        if output := entries.get("output"):
            options["output"] = check.python(output, "a Pydantic model class", _is_output)
        if kind in entries or kind == "model":
            options |= self._worker(kind, node, entries, around)
        if price := entries.get("price"):
            options["price"] = check.build(Price, price)
        if "id" not in entries:
            return None
        with check.at(entries["id"]):
            if len(check.problems) > before or not (options.get("model") or options.get("agent")):
                # The reason is on the list. A stand-in lets the id be checked as well.
                options = {"agent": lambda task: task}
            return Member(entries["id"].value, **options)
        return None

    def _agent(self, node: Node) -> object:
        check = self._check
        if isinstance(node.value, dict):
            return check.build(CodingAgent, node)
        if isinstance(node.value, str) and (".py" in node.value or ":" in node.value):
            return check.python(node, "a function, graph or team", _is_agent)
        name = check.choice(node, "coding agent", PRESETS)
        return name and CodingAgent(name)

    def _worker(
        self, kind: str, node: Node, entries: dict[str, Node], around: _Around
    ) -> Mapping[str, Any]:
        check, entry = self._check, node.at(kind)
        if kind == "agent":
            return {"agent": self._agent(entry)}
        if kind == "command":
            settings = _values(entries, *_KEYS_OF_KIND[kind], "timeout")
            if not isinstance(settings.get("ask", True), bool):
                settings["ask"] = equipment.conditions(check, entries["ask"])
            with check.at(entry):
                return {"agent": command_agent(entry.value, **settings), "timeout": None}
        elif kind == "team":
            inner = replace(around, level=around.level + 1)
            with check.at(entry):
                if isinstance(entry.value, str):
                    return {"agent": self._named(entry.value, entry.file.parent, inner)}
                name = entries["id"].value if "id" in entries else ""
                return {"agent": self._team(entry, name, inner)}
        elif "model" in entries:
            return equipment.model_settings(check, entry)
        elif around.model is None:
            check.report(node, "This member has no `model`. Give one to it, or to the team.")
        return around.model or {}


def _values(entries: Mapping[str, Node], *keys: str) -> dict[str, Any]:
    return {key: entries[key].value for key in keys if key in entries}


def _is_formation(value: object) -> bool:
    return isinstance(value, Formation) or inspect.iscoroutinefunction(value)


def _is_output(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseModel)


def _is_agent(value: object) -> bool:
    is_function = callable(value) and not isinstance(value, type)
    return is_function or hasattr(value, "ainvoke") or isinstance(value, CodingAgent)
