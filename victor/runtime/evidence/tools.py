"""The four tools through which members use an evidence store."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

from msgspec.structs import replace
from pydantic import BaseModel, Field, StringConstraints, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema

from victor.journal.plain import as_text
from victor.runtime.assignment import Refusal, TeamTool
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.evidence.citing import cited_call, quotation
from victor.runtime.evidence.log import once
from victor.runtime.evidence.store import EvidenceStore, Item, latest
from victor.text import shorten

Visible: TypeAlias = Callable[[AssignmentContext, Item], bool]
Line: TypeAlias = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)
]
Start: TypeAlias = Annotated[int, Field(ge=0), WithJsonSchema({"type": "integer"})]

_PAGE = 12_000
_TEXTS = {"type": "array", "items": {"type": "string"}}


class NewEvidence(BaseModel):
    summary: Line
    content: str | None = Field(None, max_length=1_000_000)
    call: str | None = None
    kind: SkipJsonSchema[Literal["evidence", "artifact"]] = "evidence"
    source: SkipJsonSchema[str] = Field("", max_length=2000)


class EvidencePage(BaseModel):
    id: str
    start: Start = 0


class EntryUpdate(BaseModel):
    id: str | None = None
    kind: Literal["finding", "question", "task"] | None = None
    text: Line | None = None
    status: Literal["open", "resolved"] | None = None
    evidence: Annotated[list[str], Field(max_length=100), WithJsonSchema(_TEXTS)] = []


class RegisterPage(BaseModel):
    id: str | None = None
    start: Start = 0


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
            "Share content, or quote a tool result by its call id.",
        ),
        tool(EvidencePage, clerk.read_evidence, "Read evidence by its id."),
        tool(
            EntryUpdate,
            clerk.update_register,
            "Add an entry, or change one by id. Text on a task is a note.",
        ),
        tool(RegisterPage, clerk.read_register, "Read the team's plan and findings, or any id."),
    ]


@dataclass(frozen=True)
class _EvidenceTools:
    evidence_store: EvidenceStore
    visible: Visible

    def record_evidence(self, ctx: AssignmentContext, step: str, new: NewEvidence) -> object:
        def record() -> str:
            store, cites = self.evidence_store, cited_call(ctx, new.call) if new.call else None
            source, content = quotation(ctx.journal, *cites) if cites else (new.source, new.content)
            if content is None:
                raise Refusal("Give the `content`, or in `call` the id of a call to quote.")
            item = Item(
                kind=new.kind,
                text=new.summary,
                source=source,
                content=content,
                call=step,
                cites=cites,
            )
            return (store.twin_of(ctx, item) or store.write(ctx, item)).id

        return {"id": once(ctx, step, record)}

    def read_evidence(self, ctx: AssignmentContext, step: str, page: EvidencePage) -> object:
        return self._page_of(once(ctx, step, lambda: self._find(ctx, page.id).id), page.start)

    def update_register(self, ctx: AssignmentContext, step: str, update: EntryUpdate) -> object:
        def merge() -> dict[str, Any]:
            entry = self._entry_for(ctx, update)
            cited = [self._find(ctx, id).id for id in update.evidence]
            evidence = tuple(dict.fromkeys([*entry.evidence, *cited]))
            merged = replace(entry, **_changes(ctx, entry, update), evidence=evidence)
            written = self.evidence_store.write(ctx, merged)
            return {"id": written.id, "revision": written.revision}

        return once(ctx, step, merge)

    def read_register(self, ctx: AssignmentContext, step: str, page: RegisterPage) -> object:
        def read() -> dict[str, Any] | None:
            if item := page.id and self._visible(ctx, page.id):
                return item.outline() if item.is_entry else None
            if page.id:
                raise Refusal(f"Nothing has the id {shorten(page.id, 80)!r}. Leave `id` out.")
            items = latest(self.evidence_store.changes)
            entries = [item for item in items if item.is_entry and self.visible(ctx, item)]
            shown = _filling_a_page(entries[page.start :])
            end = page.start + len(shown)
            return {"entries": shown} | ({"next_start": end} if end < len(entries) else {})

        # Evidence never changes, so the journal need not hold what was read of it.
        return once(ctx, step, read) or self._page_of(page.id or "", page.start)

    def _page_of(self, id: str, start: int) -> object:
        item, end = self.evidence_store.get(id), start + _PAGE
        assert item
        rest = {"next_start": end} if end < len(item.content) else {}
        return item.outline() | {"content": item.content[start:end]} | rest

    def _entry_for(self, ctx: AssignmentContext, update: EntryUpdate) -> Item:
        if update.id:
            return self._find(ctx, update.id, entry=True)
        if not update.text:
            raise Refusal("Give the `text` of a new entry, or the `id` of the one to change.")
        new = Item(kind=update.kind or "finding", text=update.text)
        twin = self.evidence_store.twin_of(ctx, new)
        if twin is None or twin.text != new.text:
            return new
        return twin if twin.supervisor else replace(twin, status="open")

    def _visible(self, ctx: AssignmentContext, id: str) -> Item | None:
        item = self.evidence_store.get(id)
        return item if item and self.visible(ctx, item) else None

    def _find(self, ctx: AssignmentContext, id: str, *, entry: bool = False) -> Item:
        if item := self._visible(ctx, id):
            if item.is_entry == entry:
                return item
            if item.is_entry:
                raise Refusal(f"{id!r} is no evidence, but an entry that read_register lists.")
        shown = shorten(id, 80)
        if entry:
            raise Refusal(f"There is no register entry {shown!r}. For a new one, leave `id` out.")
        raise Refusal(f"There is no evidence with the id {shown!r}. record_evidence gives ids.")


def _changes(ctx: AssignmentContext, entry: Item, update: EntryUpdate) -> dict[str, Any]:
    """Only its supervisor words a planned task, and only the work on it changes its state."""
    if not entry.supervisor:
        return update.model_dump(include={"kind", "text", "status"}, exclude_none=True)
    notes = [f"{ctx.path}: {update.text}"] if update.text not in (None, entry.text) else []
    if not (notes or update.evidence):
        raise Refusal(
            "A task is done once its owner answers. You can add a note (`text`) or `evidence`."
        )
    return {"notes": tuple(dict.fromkeys([*entry.notes, *notes]))}


def _filling_a_page(entries: Iterable[Item]) -> list[dict[str, Any]]:
    page, size = [], 0
    for entry in entries:
        page.append(entry.outline())
        if (size := size + len(as_text(page[-1]))) >= _PAGE:
            break
    return page
