"""A team's evidence and its register, as a fold over one log of changes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from msgspec.structs import replace

from victor.journal.records import Data
from victor.runtime.assignment import Refusal
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.evidence.citing import quotation
from victor.runtime.evidence.log import Log, call_at

Kind: TypeAlias = Literal["evidence", "artifact", "finding", "question", "task"]
Status: TypeAlias = Literal["open", "resolved", "waiting", "running", "done", "failed", "dropped"]


class Item(Data, frozen=True, kw_only=True):
    """Evidence or an artifact, which never changes, or one revision of a register entry.

    `member` is the path of its author, and `key` the assignment in which it was written. The
    `content` is stored only in the arguments of that assignment's `call`, or in the result of
    the call that it `cites` by key and step.

    A task is `open` until a supervisor plans it. Then `supervisor` and `call` say where its whole
    text is, and `delegation` is the latest that worked on it.
    """

    id: str = ""
    kind: Kind
    text: str
    member: str = ""
    key: str = ""
    call: str = ""
    source: str = ""
    content: str = ""
    status: Status = "open"
    evidence: tuple[str, ...] = ()
    revision: int = 1
    cites: tuple[str, str] | None = None
    supervisor: str = ""
    owner: str = ""
    after: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    delegation: str = ""

    @property
    def is_entry(self) -> bool:
        return self.kind in ("finding", "question", "task")

    @property
    def is_empty(self) -> bool:
        """Whether it is evidence that shows nothing. A cited call shows at least that it ran."""
        return not (self.is_entry or self.cites or self.content.strip())

    @property
    def size(self) -> int:
        return sum(map(len, (self.text, self.source, self.content, *self.evidence, *self.notes)))

    def is_within(self, key: str) -> bool:
        """Whether it was written in the assignment `key`, or in one inside that."""
        return not key or f"{self.key}/".startswith(f"{key}/")

    def outline(self) -> dict[str, Any]:
        """All but the content."""
        head = {"id": self.id, "kind": self.kind, "member": self.member, "text": self.text}
        if not self.is_entry:
            return head | {"result_of" if self.cites else "source": self.source}
        if self.kind == "task":
            lists = {"after": self.after, "notes": self.notes, "evidence": self.evidence}
            state = {"status": self.status, "owner": self.owner}
            return head | state | {name: list(values) for name, values in lists.items()}
        return head | {
            "status": self.status,
            "evidence": list(self.evidence),
            "revision": self.revision,
        }


@dataclass(frozen=True)
class Quota:
    """What one evidence store holds. Each revision of an entry counts."""

    items: int = 10_000
    characters: int = 10_000_000


class EvidenceStore:
    """On replay it is ahead of its members, so a tool decides nothing from it except `once`."""

    def __init__(self, team: RunContext, quota: Quota | None = None) -> None:
        self._journal = runtime_of(team).run.journal
        self._log = Log(team, "dossier", Item, self._with_content)
        self._quota = quota or Quota()
        self._characters = 0
        self._latest: dict[str, Item] = {}
        self._ids: dict[tuple[str, ...], str] = {}
        self.changes = self._log.entries
        """Every item and revision, oldest first. A position is a number of changes."""
        for item in self.changes:
            self._learn(item)

    def get(self, id: str) -> Item | None:
        return self._latest.get(id)

    def twin_of(self, ctx: AssignmentContext, item: Item) -> Item | None:
        """The item that this member made when it said the same before."""
        return self.get(self._ids.get(_wording(replace(item, member=ctx.path)), ""))

    def write(self, ctx: AssignmentContext, item: Item) -> Item:
        """Add an item that has no id, or revise the one whose id it has, unless nothing differs.

        The id and the quota are taken here, before the journal writes. If that write fails, the
        next entrant finds the quota free, and its epoch keeps it from giving the id out again.
        """
        earlier = self.get(item.id)
        if earlier and earlier == item:
            return earlier
        self.admit([item])
        if not earlier:
            epoch = ctx.journal.epoch
            number = f"{len(self._latest) + 1}" + (f".{epoch}" if epoch > 1 else "")
            item = replace(item, id=("r" if item.is_entry else "e") + number)
        return self.put(replace(item, member=ctx.path, key=ctx.key))

    def put(self, item: Item) -> Item:
        """Store an item under its id, whatever is left of the quota."""
        earlier = self.get(item.id)
        item = replace(item, revision=earlier.revision + 1 if earlier else 1, content="")
        item = self._log.append(item, "register" if item.is_entry else "evidence")
        self._learn(item)
        return item

    def _with_content(self, item: Item) -> Item:
        if item.is_entry:
            return item
        if item.cites:
            return replace(item, content=quotation(self._journal, *item.cites)[1])
        arguments = call_at(self._journal, item.key, item.call).args
        return replace(item, content=arguments.get("content") or "")

    def admit(self, items: Sequence[Item]) -> None:
        """Raise `Refusal` unless all of `items` fit in the quota."""
        quota, size = self._quota, self._characters + sum(item.size for item in items)
        if len(self.changes) + len(items) > quota.items or size > quota.characters:
            raise Refusal(
                f"The team can record {quota.items:,} items and {quota.characters:,} characters, "
                "and this does not fit in what is left. Put it in your answer instead."
            )

    def _learn(self, item: Item) -> None:
        self._latest[item.id] = item
        self._ids[_wording(item)] = item.id
        self._characters += item.size


def latest(changes: Iterable[Item]) -> list[Item]:
    """Each item as these changes leave it, in order of first mention."""
    return list({item.id: item for item in changes}.values())


def _wording(item: Item) -> tuple[str, ...]:
    return item.member, item.kind, item.text, item.source, item.content, *(item.cites or ())
