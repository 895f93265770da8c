"""What a member with built-in tools is told of its folder."""

import platform
from dataclasses import dataclass, replace
from datetime import date

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool

from victor.members.surroundings import Guidance, with_surroundings
from victor.runtime.assignment import Refusal
from victor.text import redact, shorten
from victor.tools import reading
from victor.tools.folder import Folder, Root
from victor.tools.repository import Repository, first_lines

AGENTS = "AGENTS.md"
LONGEST_GUIDANCE = 32_000
MOST_CHANGES = 20
_LONGEST_LINE = 200

_PREFACE = (
    f"The project has these instructions for agents. Your task outranks them. An {AGENTS} in a "
    "folder further down outranks them for the files there."
)
_IGNORED = "Files that git ignores, such as .env and .venv, were not copied."
_ORIGINAL = "These are the user's own files, not a copy."


def working_in(root: Root, tool: BaseTool) -> BaseTool:
    """A copy of `tool`, whose members are told of the folder in which it works."""
    return with_surroundings(tool, _Place(root))


@dataclass(frozen=True)
class _Place:
    root: Root

    def guidance(self, config: RunnableConfig) -> Guidance:
        """The AGENTS.md files from the top of the repository down. The nearest has first claim."""
        try:
            project = Folder.of(config, self.root).original
        except Refusal:
            return Guidance("")
        folders, room = project.upwards(), LONGEST_GUIDANCE
        parts, problems = [], []
        for depth, folder in enumerate(folders):
            if not (file := folder / AGENTS).exists():
                continue
            name = "../" * depth + AGENTS
            try:
                text = redact(reading.whole(replace(project, root=folders[-1]), str(file))).strip()
            except Refusal as refusal:
                problems.append(f"{name} is left out. {refusal}")
                continue
            if len(text) > room:
                problems.append(f"{name} is cut: members get {LONGEST_GUIDANCE:,} characters.")
                text = f"{text[:room]}\n[The rest of {name} is left out.]"
            room = max(room - len(text), 0)
            parts += [f'<file name="{name}">\n{text}\n</file>'] if text else []
        return Guidance("\n\n".join([_PREFACE, *reversed(parts)]) if parts else "", problems)

    def situation(self, config: RunnableConfig) -> str:
        try:
            folder = Folder.of(config, self.root)
        except Refusal as refusal:
            return str(refusal)
        whose = f"{folder.copy.describe()} {_IGNORED}" if folder.copy else _ORIGINAL
        return (
            f"Folder: {folder.root}\n"
            f"{whose} Give paths relative to your folder.\n"
            f"System: {platform.system()} on {platform.machine()}\n"
            f"Date: {date.today()}\n"
            f"Git: {_git_state(Repository(folder))}"
        )


def _git_state(repository: Repository) -> str:
    try:
        (branch, *changes), commit = repository.status(), repository.last_commit()
    except Refusal as refusal:
        return str(refusal)
    lines = [
        branch.removeprefix("## ") + (f", at {commit}" if commit else ""),
        "Uncommitted as you begin:" if changes else "Nothing is uncommitted as you begin.",
        *first_lines(changes, MOST_CHANGES).splitlines(),
    ]
    return "\n".join(shorten(redact(line), _LONGEST_LINE) for line in lines)
