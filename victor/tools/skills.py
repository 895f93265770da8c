"""Agent Skills: folders with a SKILL.md, listed for a model, which reads those that it needs."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from victor.calls.traits import with_traits
from victor.errors import ConfigurationError
from victor.members.surroundings import Guidance, with_surroundings
from victor.runtime.assignment import Refusal
from victor.text import nearest, redact, shorten
from victor.tools import reading
from victor.tools.folder import Folder, Root
from victor.tools.repository import first_lines

SKILL = "SKILL.md"
PLACES = [f".{owner}/skills" for owner in ("agents", "claude", "codex", "cursor", "gemini")]
PLACES += [".github/skills", ".copilot/skills"]
LONGEST_LIST = 16_000
_LONGEST_NAME = 64
_LONGEST_DESCRIPTION = 1024
_MOST_FILES = 100

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_BARE_COLON = re.compile(r"^([\w-]+): +(?![\"'|>{])(.*(?:: |:$|\] ).*)", re.MULTILINE)
_PREFACE = "When one of these skills fits your task, first read it with read_skill, and follow it."


class Skill(NamedTuple):
    name: str
    description: str
    body: str
    folder: Folder


def skill_tool(*folders: str | os.PathLike[str], root: Root = None) -> BaseTool:
    """Make the tool `read_skill`. A member that has it is told each skill's name and description.

    Args:
        *folders: Each is a skill, or holds skills. Without any, they are looked for in the usual
            places of the project and of the user's home.
        root: The project, if the run has no `workspace`. By default, the current folder.

    Raises:
        ConfigurationError: One of `folders` does not exist.
    """
    named = tuple(Path(folder).expanduser().resolve() for folder in folders)
    for folder in named:
        if not folder.is_dir():
            raise ConfigurationError(f"There is no folder of skills at {folder}.")
    skills = _Skills(named, root)

    def read_skill(name: str, config: RunnableConfig, file: str = "") -> str:
        """Read one of the skills that your instructions list, if they list any. With `file`, read
        another of that skill's files."""
        found, _ = skills.find(config)
        if not (skill := found.get(name)):
            raise Refusal(f"There is no skill {name!r}. {nearest(name, found)}")
        if file:
            return reading.whole(skill.folder, file)
        others = [other for other in skill.folder.files(".", None) if other != SKILL]
        listed = f"\n\n[Its other files, in {skill.folder.root}]\n" if others else ""
        return skill.body + listed + first_lines(others, _MOST_FILES)

    return with_surroundings(with_traits(read_skill, idempotent=True, read_only=True), skills)


@dataclass(frozen=True)
class _Skills:
    folders: Sequence[Path]
    root: Root

    def guidance(self, config: RunnableConfig) -> Guidance:
        try:
            found, problems = self.find(config)
        except Refusal:
            return Guidance("")
        lines = [f"- {skill.name}: {skill.description}" for skill in found.values()]
        fitting = sum(size <= LONGEST_LIST for size in itertools.accumulate(map(len, lines)))
        if fitting < len(lines):
            problems.append(f"Only {fitting} of {len(lines)} skills fit in the list for members.")
        return Guidance("\n".join([_PREFACE, *lines[:fitting]]) if lines else "", problems)

    def situation(self, config: RunnableConfig) -> str:
        return ""

    def find(self, config: RunnableConfig) -> tuple[dict[str, Skill], list[str]]:
        """The skills by name, and why others are left out. Of two with one name, the first wins."""
        project = Folder.of(config, self.root).original
        found: dict[str, Skill] = {}
        problems = []
        for folder in dict.fromkeys(x.resolve() for x in skill_folders(project, self.folders)):
            try:
                if skill := _read(replace(project, root=folder)):
                    found.setdefault(skill.name, skill)
            except Refusal as refusal:
                problems.append(f"The skill in {folder} is left out. {refusal}")
        return found, problems


def skill_folders(project: Folder, places: Sequence[Path] = ()) -> Iterator[Path]:
    """Those in `places`, or else in the usual ones. Links are left as they are."""
    usual = (base / place for base in (*project.upwards(), Path.home()) for place in PLACES)
    for place in places or usual:
        for file in sorted([*place.glob(SKILL), *place.glob(f"*/{SKILL}")]):
            yield file.parent


def _read(folder: Folder) -> Skill | None:
    """None for a skill that only a person may call on."""
    text = reading.whole(folder, SKILL)
    if not (front := _FRONT_MATTER.match(text)):
        raise Refusal(f"{SKILL} must begin with a name and a description between lines of ---.")
    fields = _fields(front[1])
    name, description = (fields.get(key) for key in ("name", "description"))
    if not isinstance(description, str) or not description.strip():
        raise Refusal(f"{SKILL} has no description.")
    if str(fields.get("disable-model-invocation")).lower() == "true":
        return None
    return Skill(
        _line(name if name and isinstance(name, str) else folder.root.name, _LONGEST_NAME),
        _line(description, _LONGEST_DESCRIPTION),
        text[front.end() :].strip(),
        folder,
    )


def _fields(text: str) -> dict[str, Any]:
    """Other agents accept a colon in an unquoted value, so many skills have one."""
    from ruamel.yaml import YAML  # It is slow to import.
    from ruamel.yaml.error import YAMLError

    try:
        fields = YAML(typ="base", pure=True).load(_BARE_COLON.sub(r"\1: >-\n \2", text))
    except (YAMLError, RecursionError, OverflowError, ValueError) as error:
        reason = getattr(error, "problem", None) or type(error).__name__
        raise Refusal(f"The start of {SKILL} is not valid YAML: {reason}.") from error
    return fields if isinstance(fields, dict) else {}


def _line(text: str, limit: int) -> str:
    return shorten(redact(" ".join(text.split())), limit)
