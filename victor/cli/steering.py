"""Commands that talk to a run's members, from any terminal."""

import click

from victor.cli.options import command, run_option
from victor.cli.output import Exit, Output, line
from victor.cli.prompts import parse_json
from victor.errors import ConfigurationError, TooLateError
from victor.runs import Runs, RunSummary
from victor.text import nearest


@command
@click.argument("text")
@click.option("--to", metavar="MEMBER", help="Default: the supervisor, or else those at work.")
@click.option("--now", is_flag=True, help="Cut short a model call that is under way.")
@run_option
async def say(runs: Runs, out: Output, text: str, to: str | None, now: bool, run: str) -> Exit:
    """Send a member a message, to read before its next model call."""
    found = await runs.find(run)
    try:
        message = await runs.send(found, text, to=to, interrupt=now)
    except TooLateError as error:
        out.error(error)
        if await runs.stored_job(found):
            out.say(out.offer("Follow it up", "follow-up", "--run", found.id, "--", text))
        return Exit.FAILED
    data = {"id": message.id, "run": found.id, "to": message.to, "state": message.state}
    out.result(data, [line(f"Sent to {to or 'the team'} in run {found.id}.")])
    await _tell_if_idle(runs, out, found)
    return Exit.DONE


@command
@click.argument("event")
@click.argument("text", required=False)
@click.option("--data", metavar="JSON", help="A payload that is not text.")
@click.option("--id", help="Of the signals with this event and id, only the first counts.")
@click.option("--resume", is_flag=True, help="Then go on with the run, unless it is live.")
@run_option
async def signal(
    runs: Runs,
    out: Output,
    event: str,
    text: str | None,
    data: str | None,
    id: str | None,
    resume: bool,
    run: str,
) -> Exit | None:
    """Deliver an event, with TEXT as its payload, to a member that waits for it or will.

    Without --run, it goes to the one run that waits for EVENT, or else to the latest.
    """
    if text is not None and data is not None:
        raise click.UsageError("Give the payload as TEXT or with --data, not both.")
    found = await (runs.find(run) if run else _waiting_for(runs, event))
    awaited = {wait.event for wait in await runs.waits(found) if wait.event}
    await runs.signal(found, event, text if data is None else parse_json("--data", data), id=id)
    if event not in awaited:
        hint = nearest(event, sorted(awaited)) if awaited else ""
        out.say(line(f"Nobody waits for {event!r} yet, so it is kept. {hint}".strip(), "yellow"))
    told, found = line(f"Signalled {event!r} to run {found.id}."), await runs.get(found)
    if resume and not (found.is_live or found.final):
        from victor.cli.driving import drive  # It is slow to import, and seldom needed here.

        out.say(told)
        return await drive(runs, out, await runs.job(found), plain=True)
    out.result({"run": found.id, "event": event}, [told])
    await _tell_if_idle(runs, out, found)
    return None


@command
@click.argument("member")
@run_option
async def stop(runs: Runs, out: Output, member: str, run: str) -> None:
    """Stop one member, while the rest go on. It counts as failed."""
    found = await runs.find(run)
    await runs.stop_member(found, member)
    told = f"{member} in run {found.id} stops once any tool that it is running has ended."
    out.result({"run": found.id, "member": member}, [line(told)])
    await _tell_if_idle(runs, out, found)


@command
@click.argument("member")
@run_option
async def retry(runs: Runs, out: Output, member: str, run: str) -> None:
    """Have a member that failed or was stopped go on from there."""
    found = await runs.find(run)
    await runs.retry_member(found, member)
    told = f"{member} in run {found.id} is to try again."
    out.result({"run": found.id, "member": member}, [line(told)])
    await _tell_if_idle(runs, out, found)


async def _waiting_for(runs: Runs, event: str) -> RunSummary:
    """The one run that waits for `event`, or the latest if none does yet."""
    found = [
        run
        for run in await runs.list(unfinished=True)
        if run.state != "cancelled" and any(wait.event == event for wait in await runs.waits(run))
    ]
    if len(found) > 1:
        raise ConfigurationError(
            f"Several runs wait for {event!r}, such as {found[0].id} and {found[1].id}. "
            "Name one with --run."
        )
    return found[0] if found else await runs.find()


async def _tell_if_idle(runs: Runs, out: Output, run: RunSummary) -> None:
    run = await runs.get(run)
    if run.is_live or run.final:
        return
    idle = f"The run is {run.state}, so this waits until it goes on"
    if await runs.stored_job(run):
        out.say(out.offer(idle, "resume", run.id))
    else:
        out.say(f"{idle}. Invoke its graph again with thread_id {run.thread!r}.")
