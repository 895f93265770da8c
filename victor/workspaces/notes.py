"""What workspaces keep in a run's journal. Of the notes at one place, the latest counts."""

from collections.abc import Iterator

import msgspec

from victor.journal.journal import Journal
from victor.journal.records import AnyRecord, Data, Noted
from victor.workspaces.layout import WorkspaceLayout

LAYOUT = "workspace/site"
OWNER = "workspace/owner"
FILES = "workspace/files"
ANSWER = "workspace/answer"
CHANGES = "workspace/changes"


class Files(Data, frozen=True, kw_only=True):
    """How an assignment's files stand. It keeps its `folder` until it is `done`."""

    member: str
    team: str = ""
    """The key of the assignment of the nested team that the member is in."""
    start: str
    now: str
    folder: str = ""
    laid: str = ""
    """The last snapshot that was put into the folder from outside."""
    done: bool = False

    def claim(self, key: str) -> str:
        return f"{self.laid} {key}"


def note(step: str, value: object, key: str = "") -> Noted:
    return Noted(key=key, step=step, value=msgspec.to_builtins(value))


def records_of(journal: Journal) -> Iterator[AnyRecord]:
    return (record for commit in journal.commits for record in commit.records)


def layout_of(journal: Journal) -> WorkspaceLayout | None:
    noted = journal.get(Noted, "", LAYOUT)
    return msgspec.convert(noted.value, WorkspaceLayout) if noted else None


def is_inherited(journal: Journal) -> bool:
    """Whether the run is a copied thread's, and its site is still that of the first thread."""
    started, owner = journal.view.started, journal.get(Noted, "", OWNER)
    return bool(started and started.forked_from) and (owner and owner.value) != journal.run


def files_of(journal: Journal) -> dict[str, Files]:
    """By assignment, in the order in which they started."""
    latest = {
        r.key: r.value for r in records_of(journal) if isinstance(r, Noted) and r.step == FILES
    }
    return msgspec.convert(latest, dict[str, Files])
