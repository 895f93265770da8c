"""The file tools, as a model sees them."""

import threading
from collections.abc import Callable
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from pydantic import Field

from victor.calls.current import current_call
from victor.calls.traits import with_traits
from victor.journal.records import Question
from victor.runtime.assignment import Refusal
from victor.tools import reading
from victor.tools.changes import FileEdit, plan_edit, plan_write
from victor.tools.diffs import substance
from victor.tools.folder import Folder, Root
from victor.tools.surroundings import working_in

_PLANS: dict[str, Callable[..., FileEdit]] = {"write_file": plan_write, "edit_file": plan_edit}
_Positive = Annotated[int, Field(ge=1)]

# The calls of one turn run at once, and two edits of one file must both land.
_changing = threading.Lock()


def file_tools(root: Root = None) -> list[BaseTool]:
    """Make `read_file`, `list_files`, `search_files`, `write_file` and `edit_file`.

    The last two ask first, with a diff, unless the member's policy allows them.

    Args:
        root: Where they work if the run has no `workspace`, by default the current folder.
    """

    def read_file(
        path: str, config: RunnableConfig, start_line: _Positive = 1, line_count: _Positive = 2000
    ) -> str:
        """Read a text file of the workspace. Each line follows its number and a tab."""
        return reading.read(Folder.of(config, root), path, start_line, line_count)

    def list_files(config: RunnableConfig, path: str = ".", glob: str | None = None) -> str:
        """List the files under a folder of the workspace, at any depth, except those that git
        ignores. `glob` narrows them: *.py, src/**/*.ts."""
        return reading.listing(Folder.of(config, root), path, glob)

    def search_files(
        pattern: str,
        config: RunnableConfig,
        path: str = ".",
        glob: str | None = None,
        ignore_case: bool = False,
    ) -> str:
        """Find the lines that match a Python regular expression, in a file or under a folder.
        `glob` narrows the files: *.py, src/**/*.ts."""
        return reading.search(Folder.of(config, root), pattern, path, glob, ignore_case)

    def write_file(path: str, content: str, config: RunnableConfig) -> str:
        """Create a text file, with its folders, or replace all of one."""
        return _change("write_file", Folder.of(config, root), path=path, content=content)

    def edit_file(
        path: str,
        old: Annotated[str, Field(min_length=1)],
        new: str,
        config: RunnableConfig,
        replace_all: bool = False,
    ) -> str:
        """Replace the exact text `old`, without line numbers, by `new`. It must occur once in
        the file, unless `replace_all` is set."""
        folder = Folder.of(config, root)
        return _change("edit_file", folder, path=path, old=old, new=new, replace_all=replace_all)

    def asking(tool: Callable[..., str]) -> BaseTool:
        def describe(args: dict[str, Any], config: RunnableConfig) -> str:
            return _diff(tool.__name__, Folder.of(config, root), args)

        return with_traits(tool, policy="ask", describe=describe)

    tools = [
        with_traits(read_file, idempotent=True, read_only=True),
        with_traits(list_files, idempotent=True, read_only=True),
        with_traits(search_files, idempotent=True, read_only=True),
        asking(write_file),
        asking(edit_file),
    ]
    return [working_in(root, tool) for tool in tools]


def _diff(tool: str, folder: Folder, args: dict[str, Any]) -> str:
    with reading.as_text(args["path"]):
        return _PLANS[tool](folder, **args).diff()


def _change(tool: str, folder: Folder, **args: Any) -> str:
    shown, path = _shown(), args["path"]
    with _changing, reading.as_text(path):
        change = _PLANS[tool](folder, **args)
        if change.after == change.before:
            return f"{change.name} already has this content."
        if (
            shown
            and (shown.name, shown.args.get("path")) == (tool, path)
            and substance(_diff(tool, folder, shown.args)) != substance(shown.description)
        ):
            raise Refusal(
                f"{path} has changed since its diff was shown for approval, so nothing was "
                "written. Read it again."
            )
        if folder.copy:
            folder.copy.keep(change.file)
        change.make()
    return f"{'Created' if change.before is None else 'Changed'} {change.name}."


def _shown() -> Question | None:
    """What a person approved, if this call is a team's and somebody was asked."""
    try:
        return current_call().shown
    except RuntimeError:
        return None
