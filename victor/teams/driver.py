"""One visit to the team's node: find the run, take it over, and drive it as far as it goes."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NoReturn, TypeAlias

from langgraph.errors import GraphDrained
from msgspec.structs import replace

from victor.calls.screening import shown
from victor.calls.updates import state_update
from victor.errors import (
    AnswerError,
    ApprovalUnavailableError,
    ConfigurationError,
    StoreError,
    TeamError,
)
from victor.journal.decisions import check_decision, decisions_among, interrupt_value
from victor.journal.inbox import Inbox
from victor.journal.journal import Journal
from victor.journal.plain import packable
from victor.journal.records import Noted, Requested, RunEnded, RunEntered, RunStarted
from victor.journal.superseding import refusals
from victor.journal.waits import earliest
from victor.runtime.assignment import AssignmentHook, render
from victor.runtime.context import RunContext
from victor.runtime.limits import Limits
from victor.runtime.node import NodeContext
from victor.runtime.reads import CONTEXT_READ
from victor.runtime.run import Run
from victor.runtime.signals import Failure, MemberApprovalPause, Stop, Unresolved
from victor.runtime.team import TeamRuntime
from victor.teams.changes import require_fit
from victor.teams.conversation import open_conversation
from victor.teams.definition import TeamDefinition
from victor.teams.identity.facts import context_names, lacking
from victor.teams.identity.visit import require_standing, visited
from victor.teams.notices import Notifier
from victor.teams.outcome import RunOutcome
from victor.teams.state import TeamInput
from victor.text import describe, digest
from victor.tracing import traced

Returned: TypeAlias = tuple[str, dict[str, Any], dict[str, Any]]
"""A run's result, its `team_output`, and what its members' tools gave for the graph's state."""

_log = logging.getLogger("victor")


async def drive(team: TeamDefinition, node: NodeContext, job: TeamInput) -> Returned:
    """Raises where the graph is to stop or to wait."""
    await team.prepare()
    async with visited(team, node, job) as (journal, job):
        require_fit(journal, team)
        await _require_context(journal, node)
        async with journal.entered():
            require_standing(team.name, journal)
            driver = _Driver(team, Run(journal, node, partial(shown, team.input_filters)), job)
            try:
                return await driver.go()
            except asyncio.CancelledError:
                due = 0.0 if node.is_swept else None
                with suppress(StoreError):
                    journal.append(RunEnded(status="paused", text="it was interrupted.", due=due))
                raise


def _missing(
    decisions: list[Mapping[str, Any]], answers: Sequence[object]
) -> list[Mapping[str, Any]]:
    """Those that no answer holds. The newest comes first, since it nearly always holds all."""
    for answer in reversed(answers):
        if not decisions:
            break
        held = defaultdict(list)
        for decision in decisions_among([answer]):
            held[decision["id"]].append(decision)
        decisions = [decision for decision in decisions if decision not in held[decision["id"]]]
    return decisions


async def _require_context(journal: Journal, node: NodeContext) -> None:
    """An approved call that failed for want of the context would have spent its approval."""
    view = journal.view
    had = view.started.context if view.started and not view.is_over else ()
    if not (missing := lacking(had, node)):
        return
    # LangGraph would not hand this call's answers to a subgraph a second time.
    inbox = Inbox(journal.pages, journal.run)
    for decision in decisions_among(node.offered_answers):
        if request := view.requests.get(decision["id"]):
            with suppress(AnswerError):
                await inbox.offer(request, check_decision(request, decision, "resume"))
    raise ConfigurationError(
        f"Run {journal.run} began with a runtime context, and this call lacks "
        f"{', '.join(missing)}. Nothing was spent, and every answer still holds. Call the graph "
        "again with `context=`, or give the run up with Runs.abandon."
    )


class _Driver:
    def __init__(self, team: TeamDefinition, run: Run, job: TeamInput) -> None:
        self._team = team
        self._run = run
        self._job = job
        self._journal = run.journal
        self._node = run.node
        self._limits = team.limits or Limits()
        self._notifier = Notifier(run.journal, team.name, team.request_hooks)

    async def go(self) -> Returned:
        is_over = self._journal.view.is_over
        await self._run.start_events()
        await self._enter()
        with nullcontext(()) if is_over else traced(self._run) as hooks, self._notifier.listening():
            return await self._work(hooks)

    async def _work(self, hooks: Sequence[AssignmentHook]) -> Returned:
        self._watch_context()
        history = await open_conversation(self._run, self._job)
        while True:
            context = self._context(history=history, hooks=hooks)
            if outcome := await self._play(context):
                return await self._end(outcome, context)
            if self._run.steering.retried:
                self._run.broker.take_parked()
            elif waiting := await self._still_waiting():
                await self._pause(waiting)

    async def _enter(self) -> None:
        view, job, limits = self._journal.view, self._job, self._limits.as_data()
        ended, placement = view.ended, self._node.placement
        if view.started:
            shape = None if view.shape == self._team.shape else self._team.shape
            self._journal.append(RunEntered(limits=limits, shape=shape, placement=placement))
            await self._run.steering.refresh()
        else:
            task, items, shape = render(job.task), len(job.items or ()), self._team.shape
            labels = self._node.labels
            started = RunStarted(task=task, items=items, shape=shape, limits=limits, labels=labels)
            started = replace(started, context=context_names(self._node), placement=placement)
            if (kept := self._run.screen(task)) != task:
                started = replace(started, task=kept, original=digest(task))
            self._journal.append(started)
        if view.requests:
            await self._run.broker.collect()
        # The node may call `interrupt()` itself after the team, and those answers are not ours.
        if ended and ended.final:
            self._node.take_answers(ended.answers if ended.by in (None, self._node.visit) else 0)
        elif view.has_waited:
            await self._take_answers()

    def _watch_context(self) -> None:
        """A run that has looked at the runtime context cannot be retried under another."""
        loop, journal = asyncio.get_running_loop(), self._journal

        def note() -> None:
            if not journal.get(Noted, "", CONTEXT_READ):
                with suppress(StoreError):
                    journal.append(Noted(step=CONTEXT_READ, value=True))

        def on_read() -> None:
            with suppress(RuntimeError):  # A blocking tool has outlived its run's loop.
                loop.call_soon_threadsafe(note)

        self._node.on_context_read = on_read

    def _context(self, **defaults: Any) -> RunContext:
        runtime = TeamRuntime(self._run, limits=self._limits, approver=self._team.approver)
        runtime.defaults |= defaults
        return RunContext(runtime, self._team.members, self._job.task, self._job.items)

    async def _play(self, context: RunContext) -> RunOutcome | None:
        """None where every member that is left waits for a person, or one has been retried."""
        try:
            return RunOutcome("completed", await self._run.drive(self._team.play(context)))
        except MemberApprovalPause:
            return None
        except Stop as stop:
            return RunOutcome(stop.status, error=stop.reason)
        except Failure as failure:
            status = failure.status if isinstance(failure, Unresolved) else "failed"
            return RunOutcome(status, error=str(failure), cause=failure)
        except StoreError:
            raise
        except Exception as error:
            return RunOutcome("failed", error=describe(error), cause=error)

    async def _still_waiting(self) -> list[Requested]:
        """Empty if some request was answered meanwhile, so that its member can go on."""
        parked = self._run.broker.take_parked()
        if not parked:
            raise ConfigurationError("Only a member or a tool can raise MemberApprovalPause.")
        if await self._notifier.finish():
            await self._run.broker.collect()
        await self._take_answers()
        view = self._journal.view
        waiting = [r for id, r in (view.requests | view.waits).items() if id in parked]
        return waiting if len(waiting) == len(parked) else []

    async def _take_answers(self) -> None:
        if self._node.durable and self._node.answers_taken is None:
            view, answers = self._journal.view, self._node.take_answers()
            offered = decisions_among(self._node.offered_answers)
            # `update_state` gives an interrupt a new id, under which LangGraph finds no answer.
            if missed := _missing([d for d in offered if d["id"] in view.requests], answers):
                answers.append({"decisions": missed})
            late = await refusals(
                self._journal.pages, {d["id"] for d in offered} - view.asked.keys()
            )
            await self._run.broker.submit(answers, late)

    async def _pause(self, waiting: list[Requested]) -> NoReturn:
        errors = self._run.broker.errors
        if not self._node.durable:
            first = waiting[0]
            raise ApprovalUnavailableError(
                f"{first.member!r} needs a person to decide on {first.question.name}, which did "
                f"not run. {' '.join([*errors, ''])}Give the graph a checkpointer, in which the "
                "request can wait, or give the team an `approver`."
            )
        shown = [(request, await self._run.broker.approvals(request)) for request in waiting]
        asked = tuple(r.id for r in waiting if not r.is_wait)
        waits, due = tuple(r.id for r in waiting if r.is_wait), earliest(waiting)
        self._journal.append(RunEnded(status="waiting", waiting=asked, waits=waits, due=due))
        await self._journal.flush()
        self._node.pause(packable(interrupt_value(shown, errors)))

    async def _end(self, outcome: RunOutcome, context: RunContext) -> Returned:
        status, node = outcome.status, self._node
        is_mistake = isinstance(outcome.cause, ConfigurationError)
        is_result = not is_mistake and status not in ("paused", "cancelled")
        final = status == "completed" or (is_result and self._team.on_failure == "return")
        text = outcome.error or outcome.text
        answers = node.answers_taken or 0
        by = node.visit if final and answers else None
        ended = RunEnded(status=status, text=text, final=final, by=by, answers=answers)
        if status != "cancelled":
            await self._notifier.finish()
        await self._run.steering.refresh()
        self._journal.append(ended)
        await self._journal.flush()
        output = packable(outcome.as_output(self._team.name, context))
        if refused := self._run.broker.errors:
            output["refused"] = packable(refused)
        if final and (unread := await self._run.steering.unread()):
            output["undelivered"] = unread
            _log.warning("Run %s ended before it read %d message(s).", output["run"], len(unread))
        if final:
            return (
                outcome.text,
                output,
                state_update(self._journal, node.saver.serde, node.channels),
            )
        if status == "paused":
            raise GraphDrained(text)
        if outcome.cause and is_mistake:
            raise outcome.cause
        raise TeamError(output) from outcome.cause
