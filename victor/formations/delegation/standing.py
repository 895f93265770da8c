"""How the work stands after the supervisor's moves so far, and what keeps it from completion."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from victor.formations.delegation.files import has_changed_files
from victor.formations.delegation.forms import Batch, Delegation, Review, Waiver
from victor.runtime.assignment import Result
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.evidence import EvidenceStore, Item
from victor.runtime.evidence.store import latest
from victor.runtime.signals import MemberFailed
from victor.text import shorten

MOST_REPEATS = 3
_FEEDBACK = 20_000


@dataclass(frozen=True)
class Slot:
    """A delegation and what came of it. The outcome is None where nobody started."""

    delegation: Delegation
    outcome: Result | MemberFailed | None
    review: Review | None = None
    answer: str | None = None
    """The supervisor's, if the reviewer was given one."""
    files: str = ""
    """Those that the member changed."""
    no_files: str = ""
    """What is said in their place, of a member that could have changed some."""
    conflicts: Any = ()
    """Those that stood in the team's files when its batch ended."""

    @property
    def status(self) -> str:
        if self.review:
            return "accepted" if self.review.accepted else "objected"
        if self.outcome is None:
            return "progress_required"
        return "completed" if isinstance(self.outcome, Result) else "failed"

    @property
    def content(self) -> str:
        if self.review:
            return self.review.feedback
        if self.outcome is None:
            return "Nothing has changed since this reviewer objected. Have the work mended first."
        return self.outcome.text if isinstance(self.outcome, Result) else self.outcome.reason

    def outline(self) -> dict[str, Any]:
        delegation = self.delegation
        ids = {"task_id": delegation.entry} if delegation.entry else {}
        ids |= {"delegation_id": delegation.id, "member_id": delegation.member}
        return ids | {"status": self.status}


class Standing:
    def __init__(
        self,
        team: RunContext,
        supervisor_key: str,
        reviewers: Sequence[str],
        evidence_store: EvidenceStore,
    ) -> None:
        self._team = team
        self._supervisor_key = supervisor_key
        self._evidence_store = evidence_store
        self.reviewers = reviewers
        self.batches = self.delegations = 0
        self.under_way: dict[int, Batch] = {}
        self.unread: dict[str, Slot] = {}
        """The slots of planned tasks, until the supervisor is handed them."""
        self.slots: dict[str, Slot] = {}
        self.work: list[Slot] = []
        """The slots of members other than reviewers."""
        self.results: dict[str, Result] = {}
        """The latest result of each of those members."""
        self.failures: dict[str, Delegation] = {}
        """Those that are neither reassigned nor waived."""
        self.waivers: dict[str, str] = {}
        self.reviews: dict[str, Slot] = {}
        """Each reviewer's latest attempt."""
        self.reviewed: dict[str, int] = {}
        """How much of `work` each reviewer has judged."""
        self.shown: dict[str, int] = {}
        """The board's position at each reviewer's latest verdict."""
        self._refused: defaultdict[tuple[str, int], set[str]] = defaultdict(set)
        """By reviewer and revision, the answers that it objected to."""
        self._authors: Counter[str] = Counter()
        """By member, its changes to evidence before `_counted`, and a reviewer's to files."""
        self._counted = 0
        self._asked: set[tuple[str, str]] = set()
        self._repeats: Counter[tuple[str, str, int]] = Counter()
        self._edits = 0

    @property
    def edits(self) -> int:
        """Grows as a call of the supervisor's own starts and as it ends, unless it only reads."""
        return runtime_of(self._team).run.journal.view.calls[self._supervisor_key]

    @property
    def position(self) -> int:
        return len(self._evidence_store.changes)

    def changes(self, start: int = 0, end: int | None = None) -> list[Item]:
        """This team's part of the evidence store, which it may share with an enclosing one."""
        return [
            item
            for item in self._evidence_store.changes[start:end]
            if item.is_within(runtime_of(self._team).key)
        ]

    def revision(self, reviewer: str) -> int:
        """The number of changes to the work. A reviewer's own are none, to that reviewer."""
        prefix = runtime_of(self._team).path_of("")
        for item in self.changes(self._counted):
            if item.kind != "task" and not item.is_empty:
                self._authors[item.member.removeprefix(prefix).partition("/")[0]] += 1
        self._counted = self.position
        by_others = self._authors.total() - self._authors[reviewer]
        return len(self.work) + len(self.waivers) + self.edits + by_others

    def lacks_progress(self, reviewer: str, answer: str | None) -> bool:
        """A failure may have changed things, so it counts in the revision. It is no progress.

        A new answer is, but only so often, or rewording would wear any reviewer down.
        """
        last = self.reviews.get(reviewer)
        if last is None or last.status != "objected":
            return False
        failures = sum(slot.status == "failed" for slot in self.work[self.reviewed[reviewer] :])
        refused = self._refused[reviewer, last.delegation.revision]
        is_new = answer is not None and answer not in refused and len(refused) < MOST_REPEATS
        return not is_new and self.revision(reviewer) - failures == last.delegation.revision

    def accepts(self, reviewer: str, answer: str) -> bool:
        """Whether the reviewer has accepted this answer, with the work as it stands."""
        seen = None if self._open_review(reviewer) else self.reviews[reviewer].answer
        return seen is not None and seen.strip() == answer.strip()

    @property
    def busy(self) -> set[str]:
        return {d.member for batch in self.under_way.values() for d in batch.delegations}

    @property
    def working(self) -> int:
        """How many members are busy, and do not wait for a person, a time or an event."""
        runtime = runtime_of(self._team)
        view = runtime.run.journal.view
        asking = [f"{request.member}/" for request in (view.requests | view.waits).values()]
        paths = (f"{runtime.path_of(member)}/" for member in self.busy)
        return sum(not any(asker.startswith(path) for asker in asking) for path in paths)

    def repeated(self, member: str, task: str) -> Iterator[str]:
        """Objects to a task that was given too often since the supervisor last did anything new."""
        revision = self.revision(member) if member in self.reviewers else 0
        if self.edits == self._edits and self._repeats[member, task, revision] >= MOST_REPEATS:
            yield (
                f"{member!r} has had this very task {MOST_REPEATS} times, with nothing "
                "new in between. Use those results, or ask for something else."
            )

    def open(self, batch: Batch) -> Batch:
        """Returns the batch with the planned tasks that its reassignments take over."""
        self.batches += 1
        self.delegations += len(batch.delegations)
        self._count_repeats(batch)
        taken = self._reassign(batch)
        delegations = tuple(
            replace(new, entry=old.entry, needs=old.needs, notes=old.notes)
            if not new.entry and (old := taken.get(new.id))
            else new
            for new in batch.delegations
        )
        self.under_way[batch.number] = replace(batch, delegations=delegations)
        return self.under_way[batch.number]

    def close(self, number: int, slots: Sequence[Slot]) -> None:
        batch = self.under_way.pop(number)
        self.shown |= {slot.delegation.member: batch.position for slot in slots if slot.review}
        if batch.origin == "plan":
            self.unread |= {slot.delegation.id: slot for slot in slots}
        for slot in slots:
            delegation = slot.delegation
            self.slots[delegation.id] = slot
            if delegation.member in self.reviewers:
                self._close_review(slot)
                continue
            self.work.append(slot)
            if isinstance(slot.outcome, Result):
                self.results[delegation.member] = slot.outcome
            else:
                self.failures[delegation.id] = delegation

    def waive(self, waiver: Waiver) -> None:
        if self.failures.pop(waiver.delegation, None):
            self.waivers[waiver.delegation] = waiver.reason

    def open_failures(self) -> list[str]:
        return [
            f"The task {failed.entry!r} failed: plan it again, or waive it."
            if failed.entry
            else f"{id}, given to {failed.member!r}, failed: delegate it again with "
            f"replaces={id!r}, or waive it."
            for id, failed in self.failures.items()
        ]

    def open_reviews(self) -> list[str]:
        return list(filter(None, map(self._open_review, self.reviewers)))

    def details(self) -> dict[str, Any]:
        """The formation's part of `team_output`."""
        items = [item for item in latest(self.changes()) if item.kind != "task"]
        return {
            "delegations": [slot.outline() for slot in self.slots.values()],
            "failures": list(map(self._failure, self.failures)),
            "waivers": [self._failure(id) | {"reason": why} for id, why in self.waivers.items()],
            "reviews": {id: self._review(slot) for id, slot in self.reviews.items() if slot.review},
            "evidence": [i.outline() | {"content": i.content} for i in items if not i.is_entry],
            "register": [item.outline() for item in items if item.is_entry],
        }

    def _reassign(self, batch: Batch) -> dict[str, Delegation]:
        """Each takes over one earlier failure at most: the one that it names, or else one with
        the same task, its own member's first. Two tasks of the plan are never the same.
        """
        delegations = [d for d in batch.delegations if d.member not in self.reviewers]
        matches = [
            (new, old)
            for new, old in itertools.product(delegations, self.failures.values())
            if (new.replaces == old.id if new.replaces else new.task == old.task)
            and (new.replaces or not (new.entry and old.entry))
        ]
        matches.sort(key=lambda pair: (not pair[0].replaces, pair[0].member != pair[1].member))
        taken: dict[str, Delegation] = {}
        for new, old in matches:
            if new.id not in taken and old.id in self.failures:
                taken[new.id] = self.failures.pop(old.id)
        return taken

    def _close_review(self, slot: Slot) -> None:
        if slot.outcome:
            self.reviews[slot.delegation.member] = slot
        if slot.review:
            self.reviewed[slot.delegation.member] = len(self.work)
        if slot.status == "objected" and slot.answer is not None:
            self._refused[slot.delegation.member, slot.delegation.revision].add(slot.answer)
        if isinstance(slot.outcome, Result) and has_changed_files(self._team, slot.outcome):
            self._authors[slot.delegation.member] += 1

    def _count_repeats(self, batch: Batch) -> None:
        asked = {(delegation.member, delegation.task) for delegation in batch.delegations}
        if batch.edits != self._edits or not asked <= self._asked:
            self._repeats.clear()
        self._edits = batch.edits
        self._asked |= asked
        self._repeats.update((d.member, d.task, d.revision) for d in batch.delegations)

    def _open_review(self, reviewer: str) -> str | None:
        slot = self.reviews.get(reviewer)
        if slot is None:
            return f"{reviewer!r} has yet to review the work."
        if slot.review is None:
            return f"{reviewer!r} failed to review the work: {shorten(slot.content, _FEEDBACK)}"
        if kind := slot.review.objection_kind:
            return f"{reviewer!r} objects ({kind}): {shorten(slot.content, _FEEDBACK)!r}."
        if slot.delegation.revision != self.revision(reviewer):
            return f"The work has changed since {reviewer!r} accepted it, so it needs a new review."
        return None

    def _failure(self, id: str) -> dict[str, Any]:
        slot = self.slots[id]
        return slot.outline() | {"task": slot.delegation.task, "error": slot.content}

    def _review(self, slot: Slot) -> dict[str, Any]:
        assert slot.review
        revision = slot.delegation.revision
        is_current = revision == self.revision(slot.delegation.member)
        return slot.review.model_dump() | {"revision": revision, "current": is_current}
