"""The members that a supervisor directs, and what each is given with a delegation."""

from collections.abc import Coroutine, Mapping
from dataclasses import replace
from typing import Any

from victor.formations.base import is_function
from victor.formations.delegation import briefs
from victor.formations.delegation.files import conflicts_after, may_change_files
from victor.formations.delegation.forms import Batch, Delegation, Review
from victor.formations.delegation.standing import Slot, Standing
from victor.formations.judging import asking_why, is_isolated, unchanged
from victor.members.member import Member
from victor.runtime.assignment import Hint, Result, render
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.context import RunContext, runtime_of
from victor.runtime.evidence import Board, EvidenceStore, Item, call_ids, store_lent_to, tools_for
from victor.runtime.signals import MemberFailed, Stop
from victor.workspaces.review import changed_files, diff_tool


class Staff:
    """`key` is that of the supervisor's assignment, and at most `size` members work at once."""

    def __init__(
        self,
        team: RunContext,
        supervisor: Member,
        members: Mapping[str, Member],
        reviewers: tuple[str, ...],
        size: int,
    ) -> None:
        self._team = team
        self.supervisor = supervisor
        self.key = self._key_of(supervisor.id)
        self.members = members
        self.workers = [id for id in members if id not in reviewers]
        self.agents = [id for id in self.workers if not is_function(members[id])] or self.workers
        """Those that take tasks which name nobody. A function does just one kind of thing."""
        self.size = size
        inherited = store_lent_to(team)
        self.store = inherited or EvidenceStore(team)
        # `read_register` reads evidence too, and each listed tool is sent with every request.
        self.tools = [
            replace(tool, is_listed=tool.name != "read_evidence")
            for tool in ([] if inherited else tools_for(self.store))
        ]
        self.standing = Standing(team, self.key, reviewers, self.store)
        has_files = may_change_files(team, [supervisor, *members.values()])
        self.diff_tools = [diff_tool(team, self._all_work)] if has_files else []

    def hints(self, place: str, start: int) -> list[Hint]:
        """The members of a nested team share one assignment, and are no peers of each other."""
        team, own = runtime_of(self._team).key, self._key_of(place)

        def is_news(ctx: AssignmentContext, item: Item) -> bool:
            is_progress = item.key == item.supervisor
            return item.is_within(team) and not item.is_within(own) and not is_progress

        return [call_ids, Board(self.store, start, is_news)]

    def fill(self, batch: Batch) -> Coroutine[Any, Any, list[Slot]]:
        """What the members are given is settled at once, since other work goes on meanwhile."""
        return self._fill(batch, [self._options(batch, d) for d in batch.delegations])

    async def _fill(self, batch: Batch, options: list[dict[str, Any]]) -> list[Slot]:
        team, pairs = self._team, zip(batch.delegations, options, strict=True)
        slots = await team.gather(self._slot(batch, *pair) for pair in pairs)
        conflicts = await conflicts_after(team, batch.id, self.key)
        team.tolerate(slot.outcome for slot in slots)
        return [replace(slot, conflicts=conflicts) for slot in slots]

    async def _slot(self, batch: Batch, delegation: Delegation, options: dict[str, Any]) -> Slot:
        if not delegation.starts:
            return Slot(delegation, None)
        team, member = self._team, self.members[delegation.member]
        if member.id not in self.workers:
            options["given"] = await self._files_for(batch) | options["given"]
        try:
            result = await team.ask(member, delegation.task, **options)
        except MemberFailed as failure:
            if failure.cause != "model":
                return Slot(delegation, failure)
            # No reassignment mends an outage. A signal also passes a function's `except`.
            runtime_of(team).run.halt(stop := Stop("failed", str(failure)))
            raise stop from failure
        if member.id in self.workers:
            files = await changed_files(team, [result], alone=True) if self.diff_tools else ""
            return Slot(delegation, result, files=files, no_files=unchanged(team, [member]))
        return Slot(delegation, result, result.value, batch.answer)

    def _options(self, batch: Batch, delegation: Delegation) -> dict[str, Any]:
        team, standing, id = self._team, self.standing, delegation.member
        key = f"batch/{batch.number}/{id}"
        labels = {"batch_id": batch.id, "delegation_id": delegation.id}
        labels |= {"task_id": delegation.entry} if delegation.entry else {}
        options: dict[str, Any] = {
            "key": key,
            "remember": True,
            "tools": self.tools,
            "hints": self.hints(key, batch.position),
            "labels": {**runtime_of(team).defaults.get("labels", {}), **labels},
            "after": list(standing.results.values()),
        }
        has_answered = id in standing.results or id in standing.reviewed
        knows = has_answered and briefs.remembers(self.members[id])
        task = "" if knows else runtime_of(team).run.screen(render(team.task))
        if id in self.workers:
            # A function that supervises may be there to keep a part of the task from its workers.
            is_told = self.supervisor.model is not None and task != delegation.task
            briefing = briefs.worker(self.supervisor.id, task if is_told else "")
            return options | {"briefing": briefing, "given": briefs.for_task(delegation, standing)}
        given = briefs.for_review(task, id, batch, standing, knows=knows)
        briefing = briefs.reviewer(self.supervisor.id, is_alone=len(standing.reviewers) == 1)
        options["tools"] = [*self.tools, *self.diff_tools]
        options["vetoes"] = [asking_why("feedback")]
        return options | {"briefing": briefing, "given": given, "output": Review}

    def _all_work(self) -> list[Result]:
        """Isolated work is merged into the supervisor's files. Other work stays if it fails."""
        slots = () if is_isolated(self._team) else self.standing.work
        keys = [self.key, *(slot.outcome.key for slot in slots if slot.outcome)]
        return [Result("", None, key) for key in keys]

    async def _files_for(self, review: Batch) -> dict[str, str]:
        """Recorded, since the supervisor's own files change from one review to the next."""
        team, step = self._team, f"files/{review.id}"
        if not self.diff_tools:
            return {}
        if (files := runtime_of(team).noted(step)) is None:
            # `changed_files` remembers its answer by the keys, so each review adds one of its own.
            work = [*self._all_work(), Result("", None, step)]
            files = team.note(step, await changed_files(team, work))
        if files:
            return {"Changed files, whose diff read_diff gives": files}
        none = unchanged(team, [self.supervisor, *(self.members[id] for id in self.workers)])
        return {"Changed files": none} if none else {}

    def _key_of(self, place: str) -> str:
        return f"{runtime_of(self._team).key}/{place}".lstrip("/")
