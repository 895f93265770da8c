"""What workspaces keep in a run's journal. Of the notes at one place, the latest counts."""

import json
from collections.abc import Iterator

import msgspec

from victor.journal.journal import Journal
from victor.journal.pages import Pages, named, numbered, page_name
from victor.journal.records import AnyRecord, Data, Noted
from victor.storage.pages import SqlitePages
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
    replaced: tuple[str, ...] = ()
    """The files in which a command has undone what the user had not committed."""

    def claim(self, key: str) -> str:
        return f"{self.laid} {key}"


def note(step: str, value: object, key: str = "") -> Noted:
    return Noted(key=key, step=step, value=msgspec.to_builtins(value))


def records_of(journal: Journal) -> Iterator[AnyRecord]:
    return (record for commit in journal.commits for record in commit.records)


def layout_of(journal: Journal) -> WorkspaceLayout | None:
    noted = journal.get(Noted, "", LAYOUT)
    return _beside(msgspec.convert(noted.value, WorkspaceLayout), journal.pages) if noted else None


async def report_layout(journal: Journal, layout: WorkspaceLayout) -> None:
    """Put the layout where a listing of runs can find it without reading the journal."""
    page = page_name("workspace", journal.run)
    await journal.pages.put(
        page, named(layout.home), json.dumps(msgspec.to_builtins(layout)).encode()
    )


async def reported_layouts(pages: Pages, run: str) -> list[WorkspaceLayout]:
    stored = (await pages.read(page_name("workspace", run))).values()
    return [_beside(msgspec.convert(json.loads(data), WorkspaceLayout), pages) for data in stored]


async def report_discarded(journal: Journal) -> None:
    """Tell every machine that the run's files are not wanted, since only one can see them go."""
    await journal.pages.put(page_name("discarded", journal.run), numbered(1), b"1")


async def is_discarded(journal: Journal) -> bool:
    return bool(await journal.pages.read(page_name("discarded", journal.run)))


def _beside(layout: WorkspaceLayout, pages: Pages) -> WorkspaceLayout:
    return layout.beside(pages.file if isinstance(pages, SqlitePages) else None)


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
