"""A folder for each member, and the changes that come of them. Nothing here imports LangGraph."""

from victor.workspaces.changes import Changes, is_out_of_reach, read_changes
from victor.workspaces.fork import fork_points, fork_workspace
from victor.workspaces.git import UnsafeApplyError, WorkspaceError
from victor.workspaces.merging import Conflict
from victor.workspaces.snapshots import FileChange

__all__ = [
    "Changes",
    "Conflict",
    "FileChange",
    "UnsafeApplyError",
    "WorkspaceError",
    "fork_points",
    "fork_workspace",
    "is_out_of_reach",
    "read_changes",
]
