"""How the work stands after the supervisor's moves so far, and what keeps it from completion."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from victor.formations.delegation.forms import Batch, Delegation, Review, Waiver
from victor.journal.records import Noted
from victor.runtime.assignment import Result
from victor.runtime.context import RunContext
from victor.runtime.evidence import Dossier, Item
from victor.runtime.evidence.dossier import latest
from victor.runtime.signals import MemberFailed
from victor.text import shorten
from victor.workspaces.notes import FILES


@dataclass(frozen=True)
class Slot:
    """A delegation and what came of it. The outcome is None where nobody started."""

    delegation: Delegation
    outcome: Result | MemberFailed | None
    review: Review | None = None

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
        return {
            "delegation_id": delegation.id,
            "member_id": delegation.member,
            "status": self.status,
        }


class Standing:
    def __init__(
        self, team: RunContext, supervisor: str, reviewers: Sequence[str], dossier: Dossier
    ) -> None:
        self._team = team
        self._supervisor_key = f"{team.key}/{supervisor}".lstrip("/")
        self._dossier = dossier
        self.reviewers = reviewers
        self.batches = 0
        self.slots: dict[str, Slot] = {}
        self.work: list[Slot] = []
        """The slots of members other than reviewers."""
        self.results: dict[str, Result] = {}
        """The latest result of each of those members."""
        self.failures: dict[str, str] = {}
        """The open failures, each with the first wording of the task that it leaves undone."""
        self.waivers: dict[str, str] = {}
        self.reviews: dict[str, Slot] = {}
        """Each reviewer's latest attempt."""
        self.reviewed: dict[str, int] = {}
        """How much of `work` each reviewer has judged."""
        self._editors: list[str] = []
        self._asked: set[tuple[str, str]] = set()
        self._repeats: Counter[tuple[str, str]] = Counter()
        self._calls = 0

    @property
    def calls(self) -> int:
        """The supervisor's own tool calls. Nothing tells which of them change the work."""
        return self._team.run.journal.view.calls[self._supervisor_key]

    def changes(self, position: int | None = None) -> list[Item]:
        """This team's part of the dossier, which it may share with an enclosing one."""
        return [item for item in self._dossier.changes[:position] if item.is_within(self._team.key)]

    def revision(self, reviewer: str) -> int:
        """The number of changes to the work. A reviewer's own are none, to that reviewer."""
        own = f"{self._team.path_of(reviewer)}/"
        notes = sum(not f"{item.member}/".startswith(own) for item in self.changes())
        edits = sum(editor != reviewer for editor in self._editors)
        return len(self.work) + len(self.waivers) + self.calls + notes + edits

    def lacks_progress(self, reviewer: str) -> bool:
        """A failure may have changed things, so it counts in the revision. It is no progress."""
        last = self.reviews.get(reviewer)
        if last is None or last.status != "objected":
            return False
        failures = sum(slot.status == "failed" for slot in self.work[self.reviewed[reviewer] :])
        return self.revision(reviewer) - failures == last.delegation.revision

    def repeats(self, member: str, task: str) -> int:
        """How often this was asked since the supervisor last asked or did anything new."""
        return self._repeats[member, task] if self.calls == self._calls else 0

    def close(self, batch: Batch, slots: Sequence[Slot]) -> None:
        self.batches += 1
        self._count_repeats(batch)
        # Judged beforehand: a sibling's success on the same task is no reassignment.
        retried = [self._retried_by(delegation) for delegation in batch.delegations]
        failures = {}
        for slot, tasks in zip(slots, retried, strict=True):
            delegation = slot.delegation
            self.slots[delegation.id] = slot
            if delegation.member in self.reviewers:
                self._close_review(slot)
                continue
            self.work.append(slot)
            if isinstance(slot.outcome, Result):
                self.results[delegation.member] = slot.outcome
                self.failures = {id: t for id, t in self.failures.items() if t not in tasks}
            else:
                failures[delegation.id] = tasks[0] if tasks else delegation.task
        self.failures |= failures

    def waive(self, waiver: Waiver) -> None:
        del self.failures[waiver.delegation]
        self.waivers[waiver.delegation] = waiver.reason

    def open_failures(self) -> list[str]:
        return [
            f"{id}, given to {self.slots[id].delegation.member!r}, failed: delegate it again with "
            f"replaces={id!r}, or waive it."
            for id in self.failures
        ]

    def open_reviews(self) -> list[str]:
        return list(filter(None, map(self._open_review, self.reviewers)))

    def details(self) -> dict[str, Any]:
        """The formation's part of `team_output`."""
        items = latest(self.changes())
        return {
            "delegations": [slot.outline() for slot in self.slots.values()],
            "failures": list(map(self._failure, self.failures)),
            "waivers": [self._failure(id) | {"reason": why} for id, why in self.waivers.items()],
            "reviews": {id: self._review(slot) for id, slot in self.reviews.items() if slot.review},
            "evidence": [i.outline() | {"content": i.content} for i in items if not i.is_entry],
            "register": [item.outline() for item in items if item.is_entry],
        }

    def _retried_by(self, delegation: Delegation) -> list[str]:
        return [
            task
            for id, task in self.failures.items()
            if id == delegation.replaces or self.slots[id].delegation.task == delegation.task
        ]

    def _close_review(self, slot: Slot) -> None:
        if slot.outcome:
            self.reviews[slot.delegation.member] = slot
        if slot.review:
            self.reviewed[slot.delegation.member] = len(self.work)
        if isinstance(slot.outcome, Result) and self._changed_files(slot.outcome):
            self._editors.append(slot.delegation.member)

    def _changed_files(self, result: Result) -> bool:
        """Only isolated workspaces can tell."""
        files = self._team.run.journal.get(Noted, result.key, FILES)
        return files is not None and files.value["now"] != files.value["start"]

    def _count_repeats(self, batch: Batch) -> None:
        asked = {(delegation.member, delegation.task) for delegation in batch.delegations}
        if batch.calls != self._calls or not asked <= self._asked:
            self._repeats.clear()
        self._calls = batch.calls
        self._asked |= asked
        self._repeats.update(asked)

    def _open_review(self, reviewer: str) -> str | None:
        slot = self.reviews.get(reviewer)
        if slot is None or slot.review is None:
            return f"{reviewer!r} has yet to review the work."
        if kind := slot.review.objection_kind:
            return f"{reviewer!r} objects ({kind}): {shorten(slot.review.feedback, 300)!r}."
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
