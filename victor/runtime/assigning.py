"""Has a member do one assignment, and records how it ended."""

from contextlib import AsyncExitStack, suppress
from functools import partial

from victor.errors import StoreError, TeamChangedError
from victor.journal.records import MemberEnded, MemberStarted, Noted
from victor.journal.steering import ACCEPTED, for_any_item
from victor.runtime.assignment import Assignment, Participant, Result, fingerprint_of, render
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.signals import (
    Dismissed,
    Failure,
    MemberFailed,
    ProviderRefused,
    Stop,
    Stopped,
    TimedOut,
)
from victor.text import describe, shorten

_STOPPED = "a person stopped it."
_BRIEF = 300


async def carry_out(ctx: AssignmentContext, member: Participant, assignment: Assignment) -> Result:
    """Have the member do its assignment, or replay what it did."""
    ctx.run.on_assignment(ctx, assignment)
    ended, scopes = ctx.get(MemberEnded), ctx.run.steering.scopes
    scopes[ctx.key] = ctx.scope
    if ctx.key in ctx.journal.view.steering.stopped:
        ctx.scope.close(Stopped(ctx.scope))
    try:
        if ended and ended.status == "failed" and _stands(ctx, ended):
            await _rebuild_transcript(ctx, member, assignment)
            raise MemberFailed(ctx.path, ctx.key, ended.text or "", ended.cause)
        is_open = ctx.key in ctx.journal.view.steering.at_work
        if not is_open and (ended is None or ended.status == "failed"):
            await _start(ctx, assignment)
            if for_any_item(ctx.key) in ctx.journal.view.steering.stopped_items:
                raise _failed(ctx, _STOPPED, "stopped")
        return await _work(ctx, member, assignment)
    finally:
        scopes.pop(ctx.key, None)
        # A blocking function's thread may outlive its assignment.
        ctx.scope.close(Dismissed(ctx.scope))
        ctx.lease.release()


def _stands(ctx: AssignmentContext, failure: MemberEnded) -> bool:
    """A failure is tried again after the run has failed, unless the team has built on it."""
    generation = ctx.journal.view.generation_of(ctx.key)
    return failure.generation == generation or bool(ctx.get(Noted, ACCEPTED))


async def _rebuild_transcript(
    ctx: AssignmentContext, member: Participant, assignment: Assignment
) -> None:
    if assignment.remember:
        ctx.scope.close(Dismissed(ctx.scope))
        with suppress(Dismissed, Failure):
            await member.work(ctx, assignment)


async def _start(ctx: AssignmentContext, assignment: Assignment) -> None:
    await ctx.begin()
    brief = shorten(ctx.run.screen(render(assignment.task)), _BRIEF)
    labels, given = dict(assignment.labels), fingerprint_of(ctx.member, assignment)
    started = MemberStarted(key=ctx.key, member=ctx.path, brief=brief, labels=labels, given=given)
    ctx.journal.append(started)


async def _work(ctx: AssignmentContext, member: Participant, assignment: Assignment) -> Result:
    try:
        async with AsyncExitStack() as stack:
            for hook in assignment.hooks:
                await stack.enter_async_context(hook.around(ctx, assignment))
                ctx.after_call.append(partial(hook.after_call, ctx))
            ctx.value = await ctx.run.steering.with_retries(ctx.key, member.work(ctx, assignment))
            if ctx.key in ctx.journal.view.steering.stopped:
                raise Stopped(ctx.scope)
    except Stopped as stopped:
        if stopped.scope is ctx.scope:
            raise _failed(ctx, _STOPPED, "stopped") from None
        # Its team was stopped. As a failure, its work goes on when that team is tried again.
        if ctx.key in ctx.journal.view.steering.at_work:
            _failed(ctx, _STOPPED, "stopped")
        raise
    except Dismissed:
        _end(ctx, MemberEnded(key=ctx.key, status="dismissed", text=""))
        raise
    except TimedOut:
        reason = f"it worked for longer than its time-out of {member.timeout:g} s."
        raise _failed(ctx, reason, "timeout") from None
    except ProviderRefused as refusal:
        ctx.run.halt(stop := Stop("limit_reached", f"member {ctx.path!r} stopped: {refusal}"))
        raise stop from None
    except Failure as error:
        raise _failed(ctx, str(error), error.cause) from error
    except (StoreError, TeamChangedError):
        raise
    except Exception as error:
        raise _failed(ctx, describe(error), "error") from error
    result = Result(member.id, ctx.value, ctx.key)
    text = None if result.text == ctx.said else result.text
    _end(ctx, MemberEnded(key=ctx.key, status="completed", text=text))
    return result


def _failed(ctx: AssignmentContext, reason: str, cause: str) -> MemberFailed:
    generation = ctx.journal.view.generation_of(ctx.key)
    ctx.journal.append(
        MemberEnded(key=ctx.key, status="failed", text=reason, cause=cause, generation=generation)
    )
    return MemberFailed(ctx.path, ctx.key, reason, cause)


def _end(ctx: AssignmentContext, ending: MemberEnded) -> None:
    earlier = ctx.get(MemberEnded)
    if earlier is None or earlier.status != ending.status:
        ctx.journal.append(ending)
