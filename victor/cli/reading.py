"""Commands that look at runs. None runs code that the store names."""

import time
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, get_args

import click
import msgspec
from rich.text import Text

from victor.cli import formatting
from victor.cli.options import after_option, command, label_filter, label_flags, run_argument
from victor.cli.output import Output, line
from victor.runs import Message, Runs, RunSummary, Step, Wait
from victor.runs.changes import unapplied
from victor.storage.runs import RunStatus
from victor.streaming import wording
from victor.streaming.actions import RenderAction
from victor.streaming.lanes import RunState
from victor.streaming.visible import visible

if TYPE_CHECKING:
    from victor.portfolio.tables import Table

SHORT_ID = 8


@partial(command, name="runs")
@click.argument("words", nargs=-1)
@click.option(
    "-n", "--last", type=click.IntRange(1, 10**9), default=20, help="How many. Default: 20."
)
@click.option("-a", "--all", "every", is_flag=True, help="List all of them.")
@click.option(
    "--state", type=click.Choice(get_args(RunStatus), case_sensitive=False), help="Only these."
)
@label_filter
@after_option
async def list_runs(
    runs: Runs,
    out: Output,
    words: Sequence[str],
    last: int,
    every: bool,
    state: str | None,
    labels: Mapping[str, str],
    after: str | None,
) -> None:
    """List runs, the latest first.

    With WORDS, only those that have each of them in their id, their team or their task.
    """
    limit = None if every or state or words else last + 1
    found = await runs.list(labels=labels, after=after, limit=limit)
    found = [run for run in found if state in (None, run.state) and await _has(runs, run, words)]
    shown = [await _with_spending(runs, run) for run in (found if every else found[:last])]
    header = "RUN", "STATE", "UPDATED", "COST", "TEAM", "TASK"
    marked = await unapplied(runs, shown)
    waits = {run.id: await runs.waits(run) for run in shown if run.state == "waiting"}
    data = [
        msgspec.structs.asdict(run)
        | {"unapplied": run.id in marked, "cursor": run.cursor, "waits": waits.get(run.id, ())}
        for run in shown
    ]
    rows = (_row(run, waits.get(run.id, ()), is_unapplied=run.id in marked) for run in shown)
    out.result(data, out.table(header, rows) if shown else ())
    if not shown and not out.json:
        kind = f"{state} runs" if state else "runs"
        out.say(
            line(
                f"There are no {'such runs' if words or labels or after else kind} in {runs.name}."
            )
        )
    elif len(found) > len(shown):
        same = [*words, *(("--state", state) if state else ()), *label_flags(labels)]
        out.say(out.offer("There are more", "runs", *same, "--all"))
        out.say(
            out.offer("The next page", "runs", *same, "-n", str(last), "--after", shown[-1].cursor)
        )


async def _has(runs: Runs, run: RunSummary, words: Sequence[str]) -> bool:
    """A summary holds only the start of a long task, and the run's job all of it."""
    job = await runs.stored_job(run) if words and run.task.endswith("…") else None
    text = f"{run.id} {run.team} {(job or run).task}".casefold()
    return all(word.casefold() in text for word in words)


async def _with_spending(runs: Runs, run: RunSummary) -> RunSummary:
    if run.tokens is not None:
        return run
    usage = (await runs.journal(run)).view.usage[""]
    return msgspec.structs.replace(run, tokens=usage.tokens, cost=usage.known_cost)


def _row(run: RunSummary, waits: Sequence[Wait], *, is_unapplied: bool) -> Sequence[Text]:
    state = formatting.state(run.state)
    if waits:
        state.append(line(f" {waits[0].brief}", "yellow"))
    if run.waiting and (waits or run.state != "waiting"):
        state.append(f" ({wording.count(run.waiting, 'request')})", "yellow")
    if is_unapplied:
        state.append(" (not applied)", "yellow")
    cost = f"${run.cost:.4f}" if run.cost else wording.count(run.tokens or 0, "token")
    cells = formatting.ago(run.updated), cost, run.team, " ".join(run.task.split())
    return line(run.id[:SHORT_ID]), state, *map(line, cells)


@command
@run_argument
@click.option("--steps", is_flag=True, help="List the numbered steps, for `victor fork`.")
async def show(runs: Runs, out: Output, run: str, steps: bool) -> None:
    """Show how a run stands: members, spending, requests and answer."""
    found = await runs.find(run)
    if steps:
        listed = await runs.steps(found)
        out.result(listed, out.table(("STEP", "MEMBER", "KIND", "TEXT"), map(_step, listed)))
    else:
        await _describe(runs, out, found)


def _fate(message: Message) -> str:
    readers = ", ".join(dict.fromkeys(message.readers))
    return f"delivered to {readers}" if readers else message.state


async def _describe(runs: Runs, out: Output, found: RunSummary) -> None:
    history = await runs.history(found)
    state = RunState(history)
    messages = await runs.messages(found)
    if found.state == "crashed":
        state.stop("crashed")
    job = await runs.stored_job(found)
    # Each of these reads the journal again.
    requests = [each.request for each in await runs.requests(found)] if state.requests else []
    waits = await runs.waits(found) if state.is_waiting else []
    tables = _portfolio(history)
    grants = sorted(await runs.grants(found))

    def text() -> Iterator[Text]:
        yield Text.assemble(line(f"Run {found.id}", "bold"), "  ", formatting.state(found.state))
        facts = {
            "Team": f"{found.team} ({found.formation})" + (f", from {job.team}" if job else ""),
            "Thread": found.thread if found.thread != found.id else "",
            "Fork of": "{} at step {}".format(*job.forked_from) if job and job.forked_from else "",
            "Labels": ", ".join(f"{name}={value}" for name, value in found.labels.items()),
            "Task": state.task,
            "Progress": state.root.progress.get("text"),
            "Updated": formatting.ago(found.updated),
            "Spent": wording.totals(state.root.usage),
            "Granted": ", ".join(f"{tool} by {member}" for member, tool in grants),
        }
        yield from (Text.assemble((f"{k:9}", "dim"), line(v)) for k, v in facts.items() if v)
        yield Text()
        yield from out.table(("MEMBER", "STATE", "SPENT"), _members(state))
        if state.plan:
            rows = ([*map(line, row)] for row in wording.plan_rows(state.plan))
            yield from (Text(), *out.prose_table([*map(str.upper, wording.PLAN_COLUMNS)], rows))
        if messages:
            told = ([m.to or "the team", _fate(m), m.text] for m in messages)
            rows = ([*map(line, row)] for row in told)
            yield from (Text(), *out.prose_table(("TO", "STATE", "MESSAGE"), rows))
        for table in tables:
            yield from (Text(), line(table.title, "bold"))
            yield from out.prose_table(table.columns, ([*map(line, row)] for row in table.rows))
        for request in requests:
            yield from (Text(), *formatting.request_lines(request))
            yield from formatting.answer_lines(out, request)
        if waits:
            yield from (Text(), *formatting.wait_lines(out, found, waits))
        if state.result:
            title = "Answer" if found.ending == "completed" else f"Ended as {found.ending}"
            yield from (Text(), Text(title, "bold"), Text(visible(wording.answer(state.result))))
        if job and not (found.final or requests or found.is_live):
            yield from (Text(), out.offer("Go on", "resume", found.id))

    data = {
        **msgspec.structs.asdict(found),
        "task": state.task,
        "result": state.result,
        "job": job,
        "usage": state.root.usage.as_data(),
        "members": {
            x.path: {"state": x.state, "usage": x.usage.as_data()} for x in state.root.below()
        },
        "plan": list(state.plan.values()),
        "messages": messages,
        "portfolio": tables,
        "requests": [formatting.request_data(found, request) for request in requests],
        "waits": waits,
        "grants": grants,
    }
    out.result(data, text())


def _portfolio(history: Sequence[RenderAction]) -> "Sequence[Table]":
    if not any(action.kind == "portfolio" for action in history):
        return []
    from victor.portfolio.tables import tables

    return tables(history)


def _members(state: RunState) -> Iterator[Sequence[Text]]:
    for lane in state.root.below():
        doing = line(lane.waiting, "yellow") if lane.waiting else formatting.state(lane.state)
        yield line(lane.path), doing, line(wording.totals(lane.usage))


def _step(step: Step) -> Sequence[Text]:
    return [line(cell) for cell in (step.number, step.member, step.kind, step.text)]


@command
@run_argument
@click.option("-f", "--follow", is_flag=True, help="Go on printing while the run is live.")
async def logs(runs: Runs, out: Output, run: str, follow: bool) -> None:
    """Print everything that happened in a run."""
    found, state = await runs.find(run), RunState()
    async with aclosing(runs.follow(found) if follow else _so_far(runs, found)) as actions:
        async for action in actions:
            state.apply(action)
            clock = time.strftime("%H:%M:%S  ", time.localtime(action.at))
            told = formatting.event_lines(action, state)
            out.result(action, (Text.assemble((clock, "dim"), part) for part in told))
            if out.is_closed:
                return
    if (await runs.get(found)).state == "crashed":
        out.say(out.offer("Its process died. Go on", "resume", found.id))


async def _so_far(runs: Runs, run: RunSummary) -> AsyncGenerator[RenderAction]:
    for action in await runs.history(run):
        yield action
