"""Has a member do one assignment, and records how it ended."""

from contextlib import AsyncExitStack, suppress
from functools import partial

from victor.errors import StoreError, TeamChangedError
from victor.journal.records import MemberEnded, MemberStarted, Noted
from victor.runtime.assignment import Assignment, Participant, Result, render
from victor.runtime.seat import Seat
from victor.runtime.signals import Dismissed, Failure, MemberFailed, Overdue, Refused, Stop
from victor.text import describe, shorten

ACCEPTED = "failure accepted"
_BRIEF = 300


async def carry_out(seat: Seat, member: Participant, assignment: Assignment) -> Result:
    """Have the member do its assignment, or replay what it did."""
    ended = seat.get(MemberEnded)
    try:
        if ended and ended.status == "failed" and _stands(seat, ended):
            await _rebuild_transcript(seat, member, assignment)
            raise MemberFailed(seat.path, seat.key, ended.text or "", ended.cause)
        if not seat.get(MemberStarted) or (ended and ended.status == "failed"):
            await _start(seat, assignment)
        return await _work(seat, member, assignment)
    finally:
        # A blocking function's thread may outlive its assignment.
        seat.scope.close(Dismissed(seat.scope))
        seat.shift.release()


def _stands(seat: Seat, failure: MemberEnded) -> bool:
    """A failure is tried again after the run has failed, unless the team has built on it."""
    return failure.generation == seat.journal.view.generation or bool(seat.get(Noted, ACCEPTED))


async def _rebuild_transcript(seat: Seat, member: Participant, assignment: Assignment) -> None:
    if assignment.remember:
        seat.scope.close(Dismissed(seat.scope))
        with suppress(Dismissed, Failure):
            await member.work(seat, assignment)


async def _start(seat: Seat, assignment: Assignment) -> None:
    await seat.begin()
    brief = shorten(seat.run.screen(render(assignment.task)), _BRIEF)
    labels = dict(assignment.labels)
    started = MemberStarted(key=seat.key, member=seat.path, brief=brief, labels=labels)
    seat.journal.append(started)


async def _work(seat: Seat, member: Participant, assignment: Assignment) -> Result:
    try:
        async with AsyncExitStack() as stack:
            for hook in assignment.hooks:
                await stack.enter_async_context(hook.around(seat, assignment))
                seat.after_call.append(partial(hook.after_call, seat))
            value = await member.work(seat, assignment)
    except Dismissed:
        _end(seat, MemberEnded(key=seat.key, status="dismissed", text=""))
        raise
    except Overdue:
        reason = f"it worked for longer than its time-out of {member.timeout:g} s."
        raise _failed(seat, reason, "timeout") from None
    except Refused as refusal:
        seat.run.halt(stop := Stop("limit_reached", f"member {seat.path!r} stopped: {refusal}"))
        raise stop from None
    except Failure as error:
        raise _failed(seat, str(error), error.cause) from error
    except (StoreError, TeamChangedError):
        raise
    except Exception as error:
        raise _failed(seat, describe(error), "error") from error
    result = Result(member.id, value, seat.key)
    text = None if result.text == seat.said else result.text
    _end(seat, MemberEnded(key=seat.key, status="completed", text=text))
    return result


def _failed(seat: Seat, reason: str, cause: str) -> MemberFailed:
    generation = seat.journal.view.generation
    seat.journal.append(
        MemberEnded(key=seat.key, status="failed", text=reason, cause=cause, generation=generation)
    )
    return MemberFailed(seat.path, seat.key, reason, cause)


def _end(seat: Seat, ending: MemberEnded) -> None:
    earlier = seat.get(MemberEnded)
    if earlier is None or earlier.status != ending.status:
        seat.journal.append(ending)
