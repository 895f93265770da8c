"""The git tools, as a model sees them."""

from typing import Annotated

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from pydantic import Field

from victor.calls.traits import with_traits
from victor.tools.folder import Folder, Root
from victor.tools.reading import MOST_NAMES
from victor.tools.repository import Repository, first_lines
from victor.tools.surroundings import working_in


def git_tools(root: Root = None) -> list[BaseTool]:
    """Make `git_status`, `git_diff` and `git_log`. They only read, so none of them asks.

    Args:
        root: Where they work if the run has no `workspace`, by default the current folder.
    """

    def git_status(config: RunnableConfig) -> str:
        """Show the branch, and the changed and untracked files, in git's short format."""
        return first_lines(Repository(Folder.of(config, root)).status(), MOST_NAMES)

    def git_diff(
        config: RunnableConfig, revision: str = "", path: str = ".", staged: bool = False
    ) -> str:
        """Show all uncommitted changes, or only the `staged` ones. `revision` is a commit to
        compare the files with, or a range: main...HEAD for a branch, abc123~..abc123 for one
        commit."""
        repository = Repository(Folder.of(config, root))
        return repository.diff(revision, path, staged=staged) or "[No changes.]"

    def git_log(
        config: RunnableConfig,
        revision: str = "",
        path: str = ".",
        count: Annotated[int, Field(ge=1, le=1000)] = 20,
    ) -> str:
        """List the latest commits that touch `path`. `revision` is a branch, or a range such as
        main..HEAD."""
        return Repository(Folder.of(config, root)).log(revision, path, count) or "[No commits.]"

    tools = git_status, git_diff, git_log
    return [working_in(root, with_traits(t, idempotent=True, read_only=True)) for t in tools]
