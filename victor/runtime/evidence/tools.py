"""The four tools through which members use an evidence store."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

from msgspec.structs import replace
from pydantic import BaseModel, Field, StringConstraints

from victor.journal.plain import as_text
from victor.runtime.assignment import Refusal, TeamTool
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.evidence.log import once
from victor.runtime.evidence.store import EvidenceStore, Item, Status, latest
from victor.text import shorten

Visible: TypeAlias = Callable[[AssignmentContext, Item], bool]
Line: TypeAlias = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)
]

_PAGE = 12_000


class NewEvidence(BaseModel):
    summary: Line
    content: str = Field(max_length=1_000_000)
    kind: Literal["evidence", "artifact"] = "evidence"
    source: str = Field("", max_length=2000, description="Such as a path, URL or command.")


class EvidencePage(BaseModel):
    id: str
    start: int = Field(0, ge=0)


class EntryUpdate(BaseModel):
    id: str | None = Field(None, description="The entry to change. Leave it out for a new one.")
    kind: Literal["finding", "question"] | None = None
    text: Line | None = None
    status: Status | None = None
    evidence: list[str] = Field([], max_length=100, description="Ids of evidence to add.")


class RegisterPage(BaseModel):
    start: int = Field(0, ge=0)


@dataclass(frozen=True)
class _EvidenceTool(TeamTool):
    evidence_store: EvidenceStore = field(kw_only=True)


def store_lent_to(team: RunContext) -> EvidenceStore | None:
    """The evidence store of an enclosing team, whose tools this team's members have already."""
    tools = runtime_of(team).defaults.get("tools", ())
    return next((tool.evidence_store for tool in tools if isinstance(tool, _EvidenceTool)), None)


def tools_for(
    evidence_store: EvidenceStore, visible: Visible = lambda ctx, item: True
) -> list[TeamTool]:
    """A member cannot read, cite or change an item that is not `visible` to it."""
    clerk = _EvidenceTools(evidence_store, visible)

    def tool(
        schema: type[BaseModel],
        act: Callable[[AssignmentContext, str, Any], object],
        description: str,
    ) -> TeamTool:
        async def run(ctx: AssignmentContext, step: str, args: Any) -> str:
            answer = act(ctx, step, args)
            # A function member must not act on an item that a failed write could still undo.
            await ctx.journal.flush()
            return as_text(answer)

        return _EvidenceTool(
            act.__name__, description, schema, run, optional=True, evidence_store=evidence_store
        )

    return [
        tool(
            NewEvidence,
            clerk.record_evidence,
            "Keep something that you observed (evidence) or made (artifact) for your team.",
        ),
        tool(EvidencePage, clerk.read_evidence, "Read evidence or an artifact by its id."),
        tool(
            EntryUpdate,
            clerk.update_register,
            "Add a finding or an open question to the team's register, or change an entry. "
            "What you leave out stays as it is.",
        ),
        tool(RegisterPage, clerk.read_register, "Read the team's findings and questions."),
    ]


@dataclass(frozen=True)
class _EvidenceTools:
    evidence_store: EvidenceStore
    visible: Visible

    def record_evidence(self, ctx: AssignmentContext, step: str, new: NewEvidence) -> object:
        item = Item(
            kind=new.kind, text=new.summary, source=new.source, content=new.content, call=step
        )

        def record() -> str:
            return (
                self.evidence_store.twin_of(ctx, item) or self.evidence_store.write(ctx, item)
            ).id

        return {"id": once(ctx, step, record)}

    def read_evidence(self, ctx: AssignmentContext, step: str, page: EvidencePage) -> object:
        item = self.evidence_store.get(once(ctx, step, lambda: self._find(ctx, page.id).id))
        assert item
        end = page.start + _PAGE
        rest = {"next_start": end} if end < len(item.content) else {}
        return item.outline() | {"content": item.content[page.start : end]} | rest

    def update_register(self, ctx: AssignmentContext, step: str, update: EntryUpdate) -> object:
        def merge() -> dict[str, Any]:
            entry = self._entry_for(ctx, update)
            cited = [self._find(ctx, id).id for id in update.evidence]
            merged = replace(
                entry,
                **update.model_dump(include={"kind", "text", "status"}, exclude_none=True),
                evidence=tuple(dict.fromkeys([*entry.evidence, *cited])),
            )
            written = self.evidence_store.write(ctx, merged)
            return {"id": written.id, "revision": written.revision}

        return once(ctx, step, merge)

    def read_register(self, ctx: AssignmentContext, step: str, page: RegisterPage) -> object:
        def read() -> dict[str, Any]:
            items = latest(self.evidence_store.changes)
            entries = [item for item in items if item.is_entry and self.visible(ctx, item)]
            shown = _filling_a_page(entries[page.start :])
            end = page.start + len(shown)
            return {"entries": shown} | ({"next_start": end} if end < len(entries) else {})

        return once(ctx, step, read)

    def _entry_for(self, ctx: AssignmentContext, update: EntryUpdate) -> Item:
        if update.id:
            return self._find(ctx, update.id, entry=True)
        if not update.text:
            raise Refusal("Give the `text` of a new entry, or the `id` of the one to change.")
        new = Item(kind=update.kind or "finding", text=update.text)
        twin = self.evidence_store.twin_of(ctx, new)
        return replace(twin, status="open") if twin and twin.text == new.text else new

    def _find(self, ctx: AssignmentContext, id: str, *, entry: bool = False) -> Item:
        item = self.evidence_store.get(id)
        if item and self.visible(ctx, item):
            if item.is_entry == entry:
                return item
            if item.is_entry:
                raise Refusal(f"{id!r} is no evidence, but an entry that read_register lists.")
        what = "register entry" if entry else "evidence or artifact"
        raise Refusal(f"There is no {what} with the id {shorten(id, 80)!r}.")


def _filling_a_page(entries: Iterable[Item]) -> list[dict[str, Any]]:
    page, size = [], 0
    for entry in entries:
        page.append(entry.outline())
        if (size := size + len(as_text(page[-1]))) >= _PAGE:
            break
    return page
