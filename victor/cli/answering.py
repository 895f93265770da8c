"""Commands that answer requests, from any terminal."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import click
from rich.text import Text

from victor.cli import formatting
from victor.cli.options import after_option, command, label_filter, label_flags, pairs, run_argument
from victor.cli.output import Exit, Output, line
from victor.cli.prompts import edit, parse_json
from victor.errors import AnswerError
from victor.journal.decisions import too_late
from victor.journal.inbox import decision_on
from victor.journal.superseding import refusal_of
from victor.runs import Runs, RunSummary, Waiting
from victor.runs.approver import login, signed
from victor.streaming import wording
from victor.text import nearest

_SEARCHED = 200
"""In how many of the latest runs a request that no longer waits is looked for."""

_request = click.argument("request")
_comment = click.option("--comment", help="A note for the record. The member is not told it.")
_resume = click.option("--resume", is_flag=True, help="Then go on with the run, unless it is live.")


@command
@run_argument
@click.option("-n", "--last", type=click.IntRange(1, 10**9), help="How many. Default: all.")
@label_filter
@after_option
async def approvals(
    runs: Runs,
    out: Output,
    run: str,
    last: int | None,
    labels: Mapping[str, str],
    after: str | None,
) -> None:
    """List the requests that wait for a person, in all runs or in one."""
    only = await runs.find(run) if run else None
    listed = await runs.requests(only, labels=labels, after=after, limit=last and last + 1)
    found = listed[:last]
    given = [await runs.approvals(waiting.run, waiting.request) for waiting in found]

    def text() -> Iterator[Text]:
        for index, waiting in enumerate(found):
            if index:
                yield Text()
            of = waiting.run
            yield Text.assemble(
                line(f"Run {of.id} of {of.team}, ", "dim"), formatting.state(of.state)
            )
            yield from formatting.request_lines(waiting.request, given[index])
            yield from formatting.answer_lines(out, waiting.request)

    data = [
        formatting.request_data(w.run, w.request, so_far)
        | {"labels": w.run.labels, "cursor": w.cursor}
        for w, so_far in zip(found, given, strict=True)
    ]
    out.result(data, text())
    if not found and not out.json:
        out.say("Nothing waits for an answer.")
    elif len(listed) > len(found):
        same = [*filter(None, [run]), *label_flags(labels), "-n", str(last)]
        out.say(out.offer("The next page", "approvals", *same, "--after", found[-1].cursor))


@command
@_request
@click.option(
    "--set",
    "changes",
    metavar="NAME=VALUE",
    multiple=True,
    callback=pairs,
    help="Change one argument. VALUE is JSON, unless the argument is text.",
)
@click.option("--args", metavar="JSON", help="Replace all the arguments.")
@click.option("--always", is_flag=True, help="Also allow this tool or pattern, for this run.")
@_comment
@_resume
async def approve(
    runs: Runs,
    out: Output,
    request: str,
    changes: Mapping[str, str],
    args: str | None,
    always: bool,
    comment: str | None,
    resume: bool,
) -> Exit | None:
    """Let a call run, as shown or with other arguments."""
    waiting = await _find(runs, request)
    question, decision = waiting.request.question, {"type": "approve"}
    if changes or args is not None:
        given = question.args if args is None else parse_json("--args", args)
        if not isinstance(given, dict):
            raise AnswerError('--args takes a JSON object, such as {"to": "team@example.com"}.')
        decision = edit(question, given, changes)
    if always and question.kind != "approval":
        raise AnswerError("--always is for approvals. An unknown outcome is decided each time.")
    if always and question.rule.needs_names:
        raise AnswerError("Its rule says who must answer each time. Approve it without --always.")
    if always and not question.offered:
        raise AnswerError("No pattern covers this command safely. Approve it without --always.")
    return await _answer(runs, out, waiting, decision, comment, resume, always=always)


@command
@_request
@click.option("-r", "--reason", help="What the member is told.")
@_comment
@_resume
async def reject(
    runs: Runs, out: Output, request: str, reason: str | None, comment: str | None, resume: bool
) -> Exit | None:
    """Refuse a call. Its member goes on without it."""
    waiting, decision = await _find(runs, request), {"type": "reject", "message": reason}
    return await _answer(runs, out, waiting, decision, comment, resume)


@command
@_request
@click.argument("text")
@_comment
@_resume
async def respond(
    runs: Runs, out: Output, request: str, text: str, comment: str | None, resume: bool
) -> Exit | None:
    """Answer a question, or give a call's result without running it."""
    waiting, decision = await _find(runs, request), {"type": "respond", "message": text}
    return await _answer(runs, out, waiting, decision, comment, resume)


@command
@click.argument("member")
@click.argument("tool")
@run_argument
async def revoke(runs: Runs, out: Output, member: str, tool: str, run: str) -> None:
    """Withdraw what `approve --always` allowed."""
    found = await runs.find(run)
    if (member, tool) not in (grants := await runs.grants(found)):
        choice = nearest(f"{member} {tool}", map(" ".join, grants))
        raise AnswerError(f"Run {found.id} has no grant of {tool!r} to {member!r}. {choice}")
    await runs.grant(found, member, tool, on=False, by=login())
    data = {"run": found.id, "member": member, "name": tool}
    out.result(data, [line(f"{member} asks again before it calls {tool}.")])


async def _find(runs: Runs, prefix: str) -> Waiting:
    def matching(every: Iterable[Waiting]) -> list[Waiting]:
        return [w for w in every if prefix and w.request.id.startswith(prefix.lower())]

    found = matching(await runs.requests())
    for run in () if found else await runs.list(waiting=True):
        if run.state == "cancelled":
            found += matching(await runs.requests(run))
    match found:
        case [waiting]:
            return waiting
        case [one, other, *_]:
            raise AnswerError(
                f"Several requests begin with {prefix!r}, such as {one.request.id} and "
                f"{other.request.id}. Give more of the id."
            )
    recent = _SEARCHED
    for run in await runs.list() if prefix else ():
        if run.state == "superseded" or recent > 0:
            await _explain(runs, run, prefix.lower())
        recent -= 1
    raise AnswerError(
        f"No request that waits begins with {prefix!r}. It may have been answered; "
        "`victor approvals` lists those that are left."
    )


async def _explain(runs: Runs, run: RunSummary, prefix: str) -> None:
    """Raise why a request of `run` takes no answer, if it has one that begins with `prefix`."""
    journal = await runs.journal(run)
    for id, request in journal.view.asked.items():
        if id.startswith(prefix):
            if (ended := journal.view.ended) and ended.status == "superseded":
                raise AnswerError(refusal_of(id, run.id, ended.text))
            if first := await decision_on(journal, request):
                raise AnswerError(too_late(request, first))


async def _answer(
    runs: Runs,
    out: Output,
    waiting: Waiting,
    decision: Mapping[str, Any],
    comment: str | None,
    resume: bool,
    *,
    always: bool = False,
) -> Exit | None:
    request, run = waiting.request, waiting.run
    # A worker acts on the answer at once, so the place to follow it from is taken first.
    follows = resume and runs.has_workers and await runs.stored_job(run)
    seen = len(await runs.history(run)) if follows else None
    decision = signed(decision) | {"comment": comment}
    if missing := await runs.answer(run, request.id, decision, via="command"):
        data = {"id": request.id, "run": run.id, "type": "approve", "missing": missing}
        out.result(data, [line(wording.still_needs(missing))])
        return Exit.WAITING if resume else None
    for name in request.question.offered if always else ():
        await runs.grant(run, request.member, name, by=login())
        out.say(line(f"{request.member} may always call {name}."))
    run = await runs.get(run)
    told = line(f"{request.question.name} by {request.member}: {decision['type']}.")
    is_idle = not (run.is_live or run.final)
    if follows or (resume and is_idle):
        from victor.cli.driving import drive  # A live member waits while this command starts.

        out.say(told)
        return await drive(runs, out, await runs.job(run), plain=True, seen=seen)
    data = {"id": request.id, "run": run.id, "type": decision["type"], "state": run.state}
    out.result(data, [told])
    if not is_idle:
        out.say(f"Run {run.id} takes it from here.")
    elif await runs.stored_job(run):
        out.say(out.offer("Go on", "resume", run.id))
    else:
        out.say(f"To go on, invoke its graph again with thread_id {run.thread!r}.")
    return None
