"""Drives a run in front of the user, and reports how it ended."""

import asyncio
import sys
from contextlib import AbstractContextManager, aclosing, chdir, nullcontext, suppress
from pathlib import Path

from rich.text import Text

from victor.cli import formatting
from victor.cli.changes import offer_changes
from victor.cli.output import Exit, Output, line
from victor.cli.process import on_interrupt
from victor.cli.progress import Progress
from victor.cli.prompts import ask
from victor.errors import AnswerError
from victor.journal.records import Requested
from victor.journal.rules import is_same_person
from victor.runs import Job, RunRef, Runs
from victor.runs.approver import login, signed
from victor.runs.job import DEMO
from victor.streaming import wording
from victor.streaming.lanes import RunState

GRACE = 3.0
"""The seconds that steps under way get to finish, after Ctrl-C or SIGTERM."""
_TIDYING = 5.0


def has_screen(out: Output) -> bool:
    """The TUI draws on stderr, and the answer follows on stdout."""
    return _can_ask(out) and out.stdout.file.isatty() and out.stdout.is_interactive


def _can_ask(out: Output) -> bool:
    return not out.json and sys.stdin.isatty() and out.stderr.file.isatty()


async def drive(
    runs: Runs,
    out: Output,
    job: Job,
    *,
    plain: bool,
    yes: bool = False,
    unattended: bool = False,
    seen: int | None = None,
) -> Exit:
    """In the TUI where there is a screen for it. `yes` approves what anyone may approve.

    Lines are printed for the events after the first `seen`, or else after all that there are.
    An `unattended` run puts no question and stays for no wait, even at a terminal.
    """
    with _inside(job):
        run: RunRef
        if has_screen(out) and not (plain or yes):
            run, state = await _on_screen(runs, out, job)
        else:
            run, state = job, await _state_of(runs, job, seen)
            await _Plain(runs, out, job, state, yes=yes).run(
                attended=yes or (_can_ask(out) and not unattended)
            )
    has_begun = await runs.list(thread=run.thread, prefix=run.id)
    return await _report(runs, out, run, state) if has_begun else Exit.INTERRUPTED


async def _on_screen(runs: Runs, out: Output, job: Job) -> tuple[RunRef, RunState]:
    """The run to report on: the job's own, or once that is done, the one last on the screen."""
    from victor.tui.app import VictorApp

    run: RunRef = job
    state = await VictorApp(runs, job=job).run_async()
    if state is None or state.run != job.id:
        if state and state.run and (await runs.get(job)).final:
            run = await runs.find(state.run)
        else:
            state = await _state_of(runs, job)
    if Exit.of(state.status) in (Exit.FAILED, Exit.LIMIT):
        out.say(f"The run ended as {state.status}: {state.result}")
    return run, state


async def _state_of(runs: Runs, job: Job, seen: int | None = None) -> RunState:
    """Of a run that is not driven here, or not yet."""
    state = RunState((await runs.history(job))[:seen])
    if state.status == "running":
        state.stop("paused")
    return state


def _inside(job: Job) -> AbstractContextManager[None]:
    """A user's own tools find the folder that the run began in, wherever it is resumed from."""
    return chdir(job.folder) if job.team != DEMO and Path(job.folder).is_dir() else nullcontext()


class _Plain:
    """One run without the TUI."""

    def __init__(self, runs: Runs, out: Output, job: Job, state: RunState, *, yes: bool) -> None:
        self._runs, self._out, self._job, self._state, self._yes = runs, out, job, state, yes
        self._progress = Progress(out, state)
        self._left: set[str] = set()
        """The requests that only someone else can answer."""
        self._changed = asyncio.Event()
        self._interrupted = asyncio.Event()

    async def run(self, *, attended: bool) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                work = group.create_task(self._consume(attended=attended))
                attach = group.create_task(self._attend() if attended else asyncio.sleep(0))
                stop = group.create_task(self._stop_when_asked(work, attach))
                animate = group.create_task(self._progress.animate())
                with on_interrupt(lambda: self._interrupt(work), GRACE + _TIDYING):
                    await asyncio.wait([work])
                for task in (attach, stop, animate):
                    task.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if work.cancelled():
            self._state.stop("paused")

    async def _consume(self, *, attended: bool) -> None:
        actions = self._runs.drive(self._job, attended=attended, seen=self._state.seq)
        async with aclosing(actions):
            async for action in actions:
                self._progress.tell(action)
                if self._out.is_closed and self._state.status == "running":
                    self._interrupted.set()
                if action.kind not in ("token", "thinking"):
                    self._changed.set()

    async def _attend(self) -> None:
        """Put each open request to the person, until it is answered here or elsewhere."""
        while True:
            await self._changed.wait()
            self._changed.clear()
            if not self._state.requests:
                continue
            grants = await self._runs.grants(self._job)
            for waiting in await self._runs.requests(self._job):
                request = waiting.request
                if request.id not in self._state.requests or request.id in self._left:
                    continue
                if not await self._may_answer(request):
                    self._left.add(request.id)
                    self._runs.defer(request.id)
                    self._out.say(f"Request {request.id} is left for those who may answer it.")
                elif self._yes:
                    with suppress(AnswerError):  # It has expired, or another answer came first.
                        approval = signed({"type": "approve"})
                        await self._runs.answer(self._job, request.id, approval, via="--yes")
                elif not request.is_granted(grants):
                    with self._progress.held():
                        await self._ask_while_open(request)
                    self._changed.set()
                    break

    async def _may_answer(self, request: Requested) -> bool:
        question, me = request.question, login()
        if self._yes:
            return "approve" in question.allowed and not question.rule.needs_names
        given = await self._runs.approvals(self._job, request)
        return question.rule.admits(me) and not any(is_same_person(me, each.by) for each in given)

    async def _ask_while_open(self, request: Requested) -> None:
        asking = asyncio.create_task(ask(self._runs, self._out, self._job, request))
        asking.add_done_callback(lambda _: self._changed.set())
        try:
            while request.id in self._state.requests and not asking.done():
                await self._changed.wait()
                self._changed.clear()
        finally:
            asking.cancel()
            await asyncio.wait([asking])
        try:
            if not asking.cancelled():
                asking.result()
        except EOFError:
            self._interrupted.set()

    def _interrupt(self, work: asyncio.Task[None]) -> None:
        if self._interrupted.is_set() or self._state.status != "running":
            work.cancel()
        self._interrupted.set()

    async def _stop_when_asked(self, work: asyncio.Task[None], attach: asyncio.Task[None]) -> None:
        """A call that is cut short has an unknown outcome, so calls first get time to finish."""
        await self._interrupted.wait()
        attach.cancel()
        await self._runs.pause(self._job)
        self._out.say(Text("Pausing. Press Ctrl-C again to stop at once.", "yellow"))
        await asyncio.sleep(GRACE)
        work.cancel()


async def _report(runs: Runs, out: Output, run: RunRef, state: RunState) -> Exit:
    code = Exit.of(state.status)
    out.say(Text(), line(f"Run {run.id}: {wording.totals(state.root.usage)}", "dim"))
    if code is Exit.DONE and not out.json:
        out.answer(state.result)
    await offer_changes(runs, out, run)
    await _report_unread(runs, out, run)
    requests = await runs.requests(run) if code is Exit.WAITING else []
    for waiting in requests:
        given = await runs.approvals(run, waiting.request)
        out.say(Text(), *formatting.request_lines(waiting.request, given))
        out.say(*formatting.answer_lines(out, waiting.request, "--resume"))
    if code is Exit.WAITING and (waits := await runs.waits(run)):
        out.say(Text(), *formatting.wait_lines(out, run, waits))
    # A provider's quota is no limit of the team's, so `--limit` would not help.
    if code is Exit.LIMIT and any(name in state.result for name in state.limits):
        out.say(out.offer("Raise the limit and go on", "resume", run.id, "--limit", "NAME=NUMBER"))
    elif code is not Exit.DONE and not requests:
        out.say(out.offer("The work so far is kept. Go on", "resume", run.id))
    return code


async def _report_unread(runs: Runs, out: Output, run: RunRef) -> None:
    unread = [message for message in await runs.messages(run) if message.state == "undelivered"]
    for message in unread:
        out.say(line(f"Nobody read this before the run ended: {message.text}", "yellow"))
    if unread:
        out.say(out.offer("Send it as a follow-up", "follow-up", "--run", run.id, ""))
