"""The runs that belong to one input, shared by every visit that one call of the graph makes."""

import asyncio
import concurrent.futures
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable
from weakref import WeakKeyDictionary

from victor.errors import RunBusyError
from victor.journal.copies import copied_records, copy_id
from victor.journal.journal import Journal
from victor.journal.pages import Pages, named, page_name
from victor.journal.plain import decode, encode
from victor.journal.superseding import mark_undelivered, report_unread, supersede
from victor.runtime.node import NodeContext
from victor.teams.identity import format1
from victor.teams.identity.checkpoints import Checkpoints, until_saved
from victor.teams.identity.invocations import InvocationLog, invocation_of
from victor.teams.identity.records import Invocation, Pointer, Taken

_shared: WeakKeyDictionary[object, concurrent.futures.Future["Submission | None"]]
_shared = WeakKeyDictionary()
_sharing = threading.Lock()


class Submission:
    """The branches of one graph may run on several threads, so choices are made under `lock`."""

    def __init__(self, number: int, invocation: Invocation, pointers: Iterable[Pointer]) -> None:
        self.number = number
        """The place of `invocation` in the thread's log."""
        self.invocation = invocation
        self.lock = threading.Lock()
        self.pointers: list[Pointer] = []
        self.by_slot: defaultdict[str, list[Pointer]] = defaultdict(list)
        self.by_place: dict[str, Pointer] = {}
        """The latest at each place."""
        self.passed: set[int] = set()
        """The `order` of each pointer whose visit this call of the graph has made."""
        for pointer in pointers:
            self.add(pointer)

    def add(self, pointer: Pointer) -> None:
        self.pointers.append(pointer)
        self.by_slot[pointer.slot].append(pointer)
        self.by_place[pointer.place] = pointer


async def submission_of(node: NodeContext) -> Submission:
    """Finds it once for each call of the graph. A new one first supersedes what came before.

    The call's nodes may be on different event loops. If one fails, the next tries for itself.
    """
    call = node.tasks[0].call
    while True:
        mine: concurrent.futures.Future[Submission | None] = concurrent.futures.Future()
        with _sharing:
            first = _shared.setdefault(call, mine)
        if first is not mine:
            if shared := await asyncio.shield(asyncio.wrap_future(first)):
                return shared
            continue
        try:
            submission = await _open(node)
        except BaseException:
            del _shared[call]
            mine.set_result(None)
            raise
        mine.set_result(submission)
        return submission


async def store_pointer(pages: Pages, submission: str, pointer: Pointer) -> None:
    data = encode(pointer)
    await pages.put(page_name("visits", submission), named(data.decode()), data)


async def journal_of(pages: Pages, pointer: Pointer | Taken) -> Journal:
    """The run that `pointer` leads to. In a copied thread, that is a fork of the inherited one."""
    is_own = pointer.thread == pages.thread
    journal = Journal(pages, pointer.run if is_own else copy_id(pages.thread, pointer.run))
    await journal.load()
    if not journal.commits and not is_own:
        inherited = Journal(pages, pointer.run)
        await inherited.refresh()
        async with journal.entered():
            if not journal.commits:
                for record in copied_records(pointer.run, inherited.commits):
                    journal.append(record)
                await journal.flush()
    return journal


async def supersede_runs(
    pages: Pages, pointers: Iterable[Pointer], stopped_at: Collection[str] = ()
) -> None:
    """End the unfinished runs, and mark the finished ones whose answers the state never got.

    A graph applies a step's writes together, so an answer is lost where something else in its step
    did not finish: a run that ends here, or any node at one of the checkpoints `stopped_at`.
    """
    latest = {pointer.run: pointer for pointer in pointers}.values()
    runs = [(p.positions[0].checkpoint, await journal_of(pages, p)) for p in latest]
    runs = [(checkpoint, journal) for checkpoint, journal in runs if journal.view.started]
    stopped = {*stopped_at, *(checkpoint for checkpoint, run in runs if not run.view.is_over)}
    # The marks go first, since after a crash a superseded run would no longer show its step.
    for checkpoint, journal in sorted(runs, key=lambda run: not run[1].view.is_over):
        try:
            if not journal.view.is_over:
                await supersede(journal)
                await report_unread(journal)
            elif checkpoint in stopped:
                await mark_undelivered(journal)
        except RunBusyError as error:
            raise RunBusyError(
                f"This input would supersede run {journal.run}, which another caller still drives. "
                "Wait for that run or cancel it, then resume."
            ) from error


async def pointers_of(pages: Pages, *submissions: str) -> list[Pointer]:
    stored = [await pages.read(page_name("visits", submission)) for submission in submissions]
    pointers = [decode(data, Pointer) for page in stored for data in page.values()]
    return sorted(pointers, key=lambda pointer: pointer.order)


async def _open(node: NodeContext) -> Submission:
    root, pages = node.tasks[0], node.pages
    log, checkpoints = InvocationLog(pages, root.namespace), Checkpoints(node)

    async def has_unfinished_run(invocation: Invocation) -> bool:
        for pointer in reversed(await pointers_of(pages, invocation.submission)):
            is_its_own = pointer.invocation == invocation.token
            if is_its_own and not (await journal_of(pages, pointer)).view.is_over:
                return True
        return False

    while True:
        number, last = await log.last()
        if last is None and node.durable and not root.namespace:
            number, last = await _migrate(pages, log, checkpoints)
        invocation = await invocation_of(root, last, log, checkpoints, has_unfinished_run)
        if invocation is not last:
            # An input that the checkpointer refuses must leave no trace.
            await until_saved(root)
        is_new = last is None or invocation.submission != last.submission
        if last and is_new and not invocation.replayed:
            left = await pointers_of(pages, last.submission, *last.behind)
            ends = [pointer.positions[0] for pointer in left[-1:]]
            stops = [
                end.checkpoint for end in ends if await checkpoints.stopped_at(end, root.start)
            ]
            await supersede_runs(pages, left, stops)
        if invocation is last or await log.add(number := number + 1, invocation):
            return Submission(number, invocation, await pointers_of(pages, invocation.submission))


async def _migrate(
    pages: Pages, log: InvocationLog, checkpoints: Checkpoints
) -> tuple[int, Invocation | None]:
    """Take in the visits that format 1 stored. Each step can be repeated after a crash."""
    earlier = await format1.invocations(pages, checkpoints)
    for invocation, pointers in earlier:
        for pointer in pointers:
            await store_pointer(pages, invocation.submission, pointer)
    if earlier:
        current = {pointer.run for pointer in earlier[-1][1]}
        await supersede_runs(pages, (p for _, ps in earlier for p in ps if p.run not in current))
    # The last goes first, since a log with any entry counts as migrated.
    for number, (invocation, _) in reversed([*enumerate(earlier, 1)]):
        await log.add(number, invocation)
    return await log.last() if earlier else (0, None)
