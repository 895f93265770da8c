"""An agent's account of a tool call, in the names and arguments that policies and people know."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from victor.acp.presets import Preset
from victor.calls.results import ToolOutput
from victor.calls.traits import Args
from victor.journal.plain import as_text
from victor.tools.diffs import unified

SERVER = "victor"
"""The name under which an agent knows the server of its formation's tools."""

SHELL, EDIT, SWITCH = "shell", "edit_file", "switch_mode"
OUTSIDE = "edit_outside"
"""An edit of what the file tools may not touch. No standing grant for `EDIT` covers it."""
ENDED = ("completed", "failed")
READING = ("read_file", "search", "think")
TOOLS = (SHELL, EDIT, *READING, "fetch", "other")

_NAMES = {"execute": SHELL, "read": "read_file", **dict.fromkeys(("edit", "delete", "move"), EDIT)}
_PATH_KEY = re.compile(r"(?i)(path|file(_?name)?|dir(ectory)?|cwd|source|dest(ination)?|target)$")
_GEMINI_FOLDER = re.compile(r"\[in (.*?)\](?: \(|$| \[background\])", re.DOTALL)


class CallReport:
    """All that the agent has said of one call so far."""

    def __init__(self, id: str, folder: Path, preset: Preset) -> None:
        self.id = id
        self._folder = folder
        self._preset = preset
        self._fields: dict[str, Any] = {}
        self._meta: dict[str, Any] = {}
        self._printed: list[str] = []
        self.was_asked = False

    def take(self, update: Mapping[str, Any]) -> None:
        self._fields |= {key: value for key, value in update.items() if value is not None}
        self._meta |= (meta := update.get("_meta") or {})
        if printed := meta.get("terminal_output_delta") or meta.get("terminal_output"):
            self._printed.append(printed.get("data", ""))

    @property
    def has_ended(self) -> bool:
        return self._fields.get("status") in ENDED

    @property
    def is_in_progress(self) -> bool:
        return self._fields.get("status") == "in_progress"

    @property
    def may_be_taking_effect(self) -> bool:
        """Claude Code leaves a call pending while it runs, and runs MCP tools that it may."""
        has_begun = self.is_in_progress or self.name == "other"
        return has_begun and self.name not in (*READING, SWITCH)

    @property
    def name(self) -> str:
        # Codex gives the kind of a command to the tools of MCP servers too.
        kind = "other" if self._meta.get("is_mcp_tool_call") else self._fields.get("kind", "")
        return _NAMES.get(kind) or (kind if kind in (*TOOLS, SWITCH) else "other")

    def is_one_of(self, lent: Collection[str]) -> bool:
        """Whether it calls the private server. Each agent spells such a tool in its own way."""
        own = [self._fields.get("name") or self._fields.get("title", "")]
        labels = {_letters(label) for label in (*own, self.id.partition("__")[0])}
        names = {_letters(f"{start}{SERVER}{name}") for name in lent for start in ("", "mcp")}
        return self.name == "other" and bool(labels & names)

    @property
    def args(self) -> Args:
        """All that bears on what the call does, so that an approval fits no other call."""
        raw = self._fields.get("rawInput") or {}
        given: Args = dict(raw) if isinstance(raw, dict) else {"input": raw}
        if self.name == SHELL:
            return self._command(given)
        paths = [self._relative(place["path"]) for place in self._fields.get("locations", ())]
        files = [self._change(part) for part in self._content("diff")]
        if files and self.name == EDIT:
            # Its texts are in the diffs, but a flag such as `replace_all` or a destination is not.
            named = [self._relative(path) for path in _named_paths(given)]
            given = {k: v for k, v in given.items() if v and not isinstance(v, str)}
            changed = {file["path"] for file in files}
            paths = [path for path in dict.fromkeys([*paths, *named]) if path not in changed]
            given |= {"files": files} if files[1:] else files[0]
        elif self.name == "other" or not (given or paths):
            given = {"tool": self._fields.get("name") or self._fields.get("title", "")} | (
                {"input": given} if given else {}
            )
        elif paths:
            given = {k: v for k, v in given.items() if self._relative(str(v)) not in paths}
        if len(paths) == 1 and "path" not in given:
            return {"path": paths[0]} | given
        return given | ({"paths": paths} if paths else {})

    @property
    def output(self) -> ToolOutput:
        raw, failed = self._fields.get("rawOutput"), self._fields.get("status") == "failed"
        text = "".join(self._printed) or (raw if isinstance(raw, str) else self._text)
        code = (self._meta.get("terminal_exit") or {}).get("exit_code")
        if code is not None:
            return ToolOutput(f"{text.rstrip()}\n[Exit code {code}.]".lstrip())
        return ToolOutput(text or as_text(raw or ""), "error" if failed else "ok")

    @property
    def _text(self) -> str:
        return "\n".join(part["content"].get("text", "") for part in self._content("content"))

    def _content(self, kind: str) -> list[Any]:
        return [part for part in self._fields.get("content", ()) if part.get("type") == kind]

    def _command(self, given: Args) -> Args:
        """Gemini sends no arguments: its title is the command, and a remark names the folder."""
        title = self._fields.get("title", "")
        if not given and self._preset.titles_are_commands:
            elsewhere = _GEMINI_FOLDER.match(self._text)
            given = {"command": title, "cwd": elsewhere and elsewhere[1]}
        command = given.pop("command", None)
        given.pop("description", None)
        if (folder := self._relative(given.pop("cwd", None) or ".")) != ".":
            given["cwd"] = folder
        if not command:
            return {"title": title} | given
        return {"command": command if isinstance(command, str) else shlex.join(command)} | given

    def _change(self, diff: Mapping[str, Any]) -> Args:
        path, old, new = self._relative(diff["path"]), diff.get("oldText"), diff.get("newText", "")
        change = {"path": path} | ({"old": old, "new": new} if old else {"content": new})
        is_deleted = "delete" in (self._fields.get("kind"), (diff.get("_meta") or {}).get("kind"))
        return change | ({"delete": True} if is_deleted else {})

    def _relative(self, path: str) -> str:
        root = f"{self._folder}{os.sep}"
        return "." if f"{path}{os.sep}" == root else path.removeprefix(root)


def paths_in(args: Args) -> Iterator[str]:
    """The files that a call names, and the folder in which it runs."""
    for place in _files(args):
        yield from _named_paths(place)
    yield from map(str, args.get("paths", ()))


def description(name: str, args: Args) -> str:
    """What a person is shown of a call, where its arguments are not the best account of it."""
    if name == SHELL and args.keys() - {"cwd"} == {"command"}:
        return f"$ {args['command']}" + (f"\nIn {args['cwd']}" if "cwd" in args else "")
    changes = [file for file in _files(args) if name in (EDIT, OUTSIDE) and "path" in file]
    return "".join(
        unified(file["path"], file["old"].encode(), file["new"].encode())
        if "old" in file
        else unified(file["path"], None, file["content"].encode())
        for file in changes
        if {"old", "new"} <= file.keys() or "content" in file
    )


def _named_paths(args: Args) -> list[str]:
    """The protocol leaves the names of arguments to the agent, and its list of places optional."""
    return [v for k, v in args.items() if v and isinstance(v, str) and _PATH_KEY.search(k)]


def _files(args: Args) -> list[Args]:
    listed = args.get("files")
    return [args, *(f for f in listed if isinstance(f, dict))] if type(listed) is list else [args]


def _letters(label: str) -> str:
    return re.sub(r"[\W_]", "", label).lower()
