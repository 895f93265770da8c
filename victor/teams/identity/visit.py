"""One visit of a team's node: the job that it is given, and the run that it takes up for it."""

import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import cached_property
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from victor.errors import AmbiguousRetryError, AnswerError, TeamError
from victor.journal.decisions import decisions_among
from victor.journal.journal import Journal
from victor.journal.records import CallStarted, Noted
from victor.journal.superseding import refusals
from victor.runtime.node import NodeContext
from victor.runtime.reads import CONTEXT_READ, Reads
from victor.teams.definition import TeamDefinition
from victor.teams.identity import facts, format1
from victor.teams.identity.checkpoints import Checkpoints, until_saved
from victor.teams.identity.fingerprints import fields_of, fingerprint, messages_in
from victor.teams.identity.history import VisitHistory
from victor.teams.identity.records import Pointer
from victor.teams.identity.requests import as_first_seen, growth, request_in
from victor.teams.identity.spent import TaskKeys
from victor.teams.identity.submission import (
    Submission,
    journal_of,
    pointers_of,
    store_pointer,
    submission_of,
    supersede_runs,
)
from victor.teams.state import ANSWER_ID, TeamInput, values_of
from victor.text import digest

_calls: WeakKeyDictionary[object, dict[object, list[object]]] = WeakKeyDictionary()
"""By graph task, then by attempt and slot: for each call so far, the team if it raised."""
_counting = threading.Lock()


@asynccontextmanager
async def visited(
    team: TeamDefinition, node: NodeContext, job: TeamInput
) -> AsyncIterator[tuple[Journal, TeamInput]]:
    """The run of this visit, and its job, given the `job` that the state holds on its face."""
    pages = node.pages
    if node.named_run is not None:
        # The checkpointer may refuse this input, and the run must then do no work.
        await until_saved(node.tasks[0])
        journal = Journal(pages, node.named_run)
        await journal.load()
        yield journal, job
        return
    with _counting:
        arrivals = _calls.setdefault(node.task.execution, {}).setdefault(node.task.attempt, [])
        arrival = len(arrivals)
        arrivals.append(None)
    submission = await submission_of(node)
    task_keys = TaskKeys(node, submission, team.keys, job)
    if spent := await task_keys.spent():
        job = team.keys.read(node.state, takes_items=team.formation.takes_items, spent=spent)

    # A node may call teams more than once. Calls with the same task are told apart by their order,
    # and after a call has raised, the next one of the same team is its retry.
    asked = _asked(team, node, job)
    with _counting:
        calls = _calls[node.task.execution].setdefault((node.task.attempt, asked), [])
        number = calls.index(team.shape) if team.shape in calls else len(calls)
        calls[number : number + 1] = [None]
    try:
        visit = _RunFinder(team, node, submission, job, digest(asked, number), number, arrival)
        pointer, journal, job = await visit.find()
        if visit.is_new:
            await task_keys.note(pointer, spent)
            await store_pointer(pages, submission.invocation.submission, pointer)
        for task in node.tasks:
            await until_saved(task)
        yield journal, job
    except BaseException:
        calls[number] = team.shape
        raise


def _asked(team: TeamDefinition, node: NodeContext, job: TeamInput) -> str:
    """What is asked of which node. The graph's own conversation grows, and is compared apart."""
    keys, state = team.keys, values_of(node.state)
    is_chat = job.messages and facts.holds(node.task, keys.messages or "", state[keys.messages])
    apart = keys.messages, keys.result, keys.team_output
    is_send = node.task.is_sent and isinstance(node.task.branch[0], int)
    payload = {k: v for k, v in state.items() if k not in apart} if is_send else node.task.branch
    return fingerprint(node.path, None if is_chat else job.task, job.items, payload)


class _RunFinder:
    def __init__(
        self,
        team: TeamDefinition,
        node: NodeContext,
        submission: Submission,
        job: TeamInput,
        slot: str,
        number: int,
        arrival: int,
    ) -> None:
        self._team = team
        self._node = node
        self._submission = submission
        self._invocation = submission.invocation
        self._job = job
        self._slot = slot
        self._number = number
        self._place = digest(node.path, [task.branch for task in node.tasks], arrival)
        self._pages = node.pages
        self._history = VisitHistory(node, submission)
        self._passed_over: set[str] = set()
        self.is_new = True
        """Whether the visit has no stored pointer to its run yet."""

    async def find(self) -> tuple[Pointer, Journal, TeamInput]:
        relation = self._history.relation
        if same := [pointer for pointer in self._pointers() if relation(pointer) == "same"]:
            journal = await journal_of(self._pages, same[-1])
            if await self._stands(journal, same[-1]) and (job := self._resumed(same[-1])):
                self.is_new = False
                self._submission.passed.add(same[-1].order)
                return same[-1], journal, job
            self._passed_over.add(same[-1].run)

        previous = await self._history.previous(self._pointers())
        floor = -1 if previous is None else previous.rank - await self._is_taken_again(previous)
        while earlier := self._next_candidate(floor):
            self._passed_over.add(earlier.run)
            journal = await journal_of(self._pages, earlier)
            is_next_pass = previous is not None and earlier.run == previous.run
            job = await self._continued(earlier, journal, is_next_pass=is_next_pass)
            with self._submission.lock:
                if job and earlier.run not in self._runs_beside():
                    return self._point(replace(earlier, run=journal.run)), journal, job
        return await self._start()

    def _pointers(self) -> list[Pointer]:
        by_slot = self._submission.by_slot
        return [*by_slot.get(self._format1_slot, ()), *by_slot.get(self._slot, ())]

    @cached_property
    def _format1_slot(self) -> str:
        pointers = self._submission.pointers
        is_old = pointers and pointers[0].facts is None
        return format1.slot_of(self._node, self._job, self._number) if is_old else ""

    @cached_property
    def _facts(self) -> dict[str, str]:
        return facts.facts_of(self._node, self._team.keys, self._invocation.submission)

    def _runs_beside(self) -> set[str]:
        return {p.run for p in self._pointers() if self._history.relation(p) == "beside"}

    async def _is_taken_again(self, previous: Pointer) -> bool:
        """Whether the node's last pass may serve this one too.

        It does if it never finished, or if `update_state` sent the graph back here from a run that
        is still unfinished, which the graph is then on its way to continue.
        """
        updated = self._history.updated
        left = [
            pointer
            for pointer in (self._submission.pointers if updated else ())
            if pointer.positions[0].checkpoint in updated
        ]
        if any(pointer.slot == previous.slot for pointer in left):
            return False
        for pointer in (previous, *left):
            if not (await journal_of(self._pages, pointer)).view.is_over:
                return True
        return False

    def _next_candidate(self, floor: int) -> Pointer | None:
        """The latest pointer to the run that is next in line for this visit."""
        taken = self._passed_over | self._runs_beside()
        latest = {p.run: p for p in self._pointers() if p.rank > floor and p.run not in taken}
        recency = {p.invocation: p.order for p in self._pointers()}
        # Branches arrive in any order, and are known again by what they were given.
        is_branch = any(task.is_sent for task in self._node.tasks)

        def distance(pointer: Pointer) -> tuple[int, int, int]:
            differences = len(facts.differing(pointer.facts, self._facts)) if is_branch else 0
            return differences, -recency[pointer.invocation], pointer.rank

        return min(latest.values(), key=distance, default=None)

    async def _stands(self, journal: Journal, pointer: Pointer) -> bool:
        """False for a superseded run, in whose place a new one may start."""
        ended = journal.view.ended
        if ended is None or ended.status != "superseded":
            return True
        answered = [decision["id"] for decision in decisions_among(self._node.offered_answers)]
        if late := await refusals(self._pages, answered):
            raise AnswerError(
                f"{' '.join(late.values())} To start afresh, give the graph an input."
            )
        is_replay = self._invocation.replayed or self._history.relation(pointer) == "same"
        if is_replay and not ended.abandoned:
            require_standing(self._team.name, journal)
        return False

    def _resumed(self, pointer: Pointer) -> TeamInput | None:
        """The job as the run first saw it, unless its request was removed or rewritten."""
        if pointer.request is None:
            return self._job
        messages = as_first_seen(pointer.request, self._job.messages)
        return self._job.within(messages) if messages else None

    async def _continued(
        self, earlier: Pointer, journal: Journal, *, is_next_pass: bool
    ) -> TeamInput | None:
        """The job with which this visit continues an `earlier` one's run, if it does."""
        if not await self._stands(journal, earlier):
            return None
        is_resume = earlier.invocation == self._invocation.token
        must_repeat = not is_resume or is_next_pass or journal.view.is_over
        if earlier.request and must_repeat and not await self._is_repeated(earlier, journal):
            return None
        if not (job := self._resumed(earlier)):
            return None
        names = self._differences(earlier)
        if names and self._team.job_keys is not None:
            known = {*(earlier.facts or ()), *self._facts, *self._node.channels}
            return None if facts.identifying(names, self._team.job_keys, known) else job
        reads = self._team.reads | Reads(context=bool(journal.get(Noted, "", CONTEXT_READ)))
        names = [name for name in names if facts.is_readable(name, reads)]
        if not names or not journal.view.started or (is_next_pass and not journal.view.is_over):
            return job
        if is_resume and await self._history.was_updated_since(earlier):
            # An update of the past makes another job, and one during a pause does not.
            went_on_from = Checkpoints(self._node).went_on_from
            is_past = journal.view.is_over and await went_on_from(earlier.positions[-1])
            return None if is_past else job
        raise _ambiguous(self._team.name, journal, names)

    async def _is_repeated(self, earlier: Pointer, journal: Journal) -> bool:
        """Whether the conversation still asks what it asked of the `earlier` visit."""
        assert earlier.request
        is_resume = earlier.invocation == self._invocation.token
        # Equal words that began a later pass of a loop were a reply, and no repeat of the input.
        later = (p.request for p in self._pointers() if p.rank > earlier.rank and not is_resume)
        if any(request and request.key != earlier.request.key for request in later):
            return False
        input = fields_of(self._node.tasks[0].input) or {}
        sent = () if is_resume else messages_in(input.get(self._team.keys.messages))
        if not (grown := growth(earlier.request, self._job.messages, sent)):
            return grown is not None
        if self._invocation.after_question or any(message.type == "human" for message in grown):
            return False
        if all((message.id or "").startswith(ANSWER_ID) for message in grown):
            return True
        # What the graph's nodes added on its way from this team to where it stopped is no growth.
        is_on_the_way = journal.view.is_over and not (is_resume or self._invocation.after_end)
        return is_on_the_way and not await self._history.was_updated_since(earlier)

    def _differences(self, earlier: Pointer) -> list[str]:
        """Without what later nodes of the unfinished invocation have left in the state."""
        state, tasks = values_of(self._node.state), self._node.tasks
        return [
            name
            for name in facts.differing(earlier.facts, self._facts)
            if name not in state
            or facts.origin_of(name, state[name], tasks, self._invocation.given) != "left over"
        ]

    async def _start(self) -> tuple[Pointer, Journal, TeamInput]:
        submission, thread = self._submission, self._node.thread
        displaced = await pointers_of(self._pages, *self._invocation.behind)
        there = submission.by_place.get(self._place)
        if there and self._history.relation(there) != "beside":
            await self._refuse_reworded(there)
            last = next(p for p in reversed(submission.by_slot[there.slot]) if p.run == there.run)
            # Another branch may have taken that run up meanwhile.
            displaced += [there] if last is there else []
        await supersede_runs(self._pages, displaced)
        with submission.lock:
            rank = max((pointer.rank for pointer in self._pointers()), default=-1) + 1
            # Two callers that arrive together come to the same id, and only one can enter it.
            run = digest(thread, self._invocation.submission, self._slot, rank)
            first = Pointer(
                run=run,
                thread=thread,
                order=0,
                slot=self._slot,
                rank=rank,
                invocation="",
                positions=(),
                request=request_in(self._job.messages),
            )
            return self._point(first), Journal(self._pages, run), self._job

    async def _refuse_reworded(self, there: Pointer) -> None:
        """Raise if a repeated input has led to another task, in the place of one that had effects.

        An earlier node may have put the same job in other words, or fetched the next job.
        """
        invocation, keys = self._invocation, self._team.keys
        is_retry = invocation.input and not (invocation.after_question or invocation.replayed)
        if not is_retry or there.invocation == invocation.token or there.facts is None:
            return
        names = [name for name in (keys.task, keys.items) if name]
        if there.slot == self._slot or {*names} & {*(self._team.job_keys or ())}:
            return
        pointers = self._submission.pointers
        for pointer in {p.run: p for p in pointers if p.place == self._place}.values():
            journal = await journal_of(self._pages, pointer)
            if _has_acted(journal) and not await self._history.was_updated_since(there):
                last = next(p for p in reversed(pointers) if p.invocation == there.invocation)
                raise _reworded(self._team.name, journal, names, last.positions[0].checkpoint)

    def _point(self, earlier: Pointer) -> Pointer:
        """Add this visit's pointer to the run of `earlier`."""
        pointer = replace(
            earlier,
            thread=self._node.thread,
            order=len(self._submission.pointers),
            slot=self._slot,
            place=self._place,
            invocation=self._invocation.token,
            positions=self._history.positions,
            facts=self._facts,
        )
        self._submission.add(pointer)
        self._submission.passed.add(pointer.order)
        return pointer


def require_standing(team: str, journal: Journal) -> None:
    """Raise `TeamError` for a run that has been superseded."""
    if (ended := journal.view.ended) and ended.status == "superseded":
        error = f"{ended.text} It cannot be resumed. To start afresh, give the graph an input."
        raise TeamError({"team": team, "run": journal.run, "status": ended.status, "error": error})


def _has_acted(journal: Journal) -> bool:
    """Whether a run that still stands has begun a call that may have changed something."""
    if (ended := journal.view.ended) and ended.status == "superseded":
        return False
    records = (record for commit in journal.commits for record in commit.records)
    return any(isinstance(record, CallStarted) and not record.read_only for record in records)


def _for_another_job(journal: Journal) -> str:
    abandon = f", or abandon the run (`victor abandon {journal.run}`, or Runs.abandon)"
    return (
        f"For another job, give it an input that differs{'' if journal.view.is_over else abandon}."
    )


def _reworded(
    team: str, journal: Journal, names: Sequence[str], checkpoint: str
) -> AmbiguousRetryError:
    return AmbiguousRetryError(
        f"The graph was given the input of run {journal.run} again, but its earlier nodes gave "
        f"team {team!r} another task, which could repeat what that run has done. The team spent "
        f"nothing. For a retry, call the graph with None and {{'checkpoint_id': {checkpoint!r}}} "
        f"in its `configurable`. {_for_another_job(journal)} Or say once that another task is "
        f"another job, with the team's option job_keys={list(names[:1])!r}.",
        names,
    )


def _ambiguous(team: str, journal: Journal, names: Sequence[str]) -> AmbiguousRetryError:
    return AmbiguousRetryError(
        f"Team {team!r} was given the input of run {journal.run} again, but {', '.join(names)} "
        f"{'differ' if names[1:] else 'differs'}, which its members can have read. Nothing was "
        "spent. For a retry, call the graph with the earlier values. "
        f"{_for_another_job(journal)} Or say once which keys identify a job, with the team's "
        f"option job_keys={list(names)!r}, or job_keys=[] if none does.",
        names,
    )
