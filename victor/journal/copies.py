"""The runs of a copied thread, which go on as forks of those that it inherited."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from victor.journal.records import AnyRecord, Commit, Noted, RunEnded, RunStarted, Withdrawn
from victor.journal.view import RunView
from victor.text import digest


def copy_id(thread: str, run: str) -> str:
    """The id of `run` in a copy named `thread`. A copy of a copy gets the same from either."""
    return digest(thread, length=8) + run[8:]


def without_inherited(runs: Collection[tuple[str, str]]) -> list[tuple[str, str]]:
    """Of these threads and ids, those of the runs that no copy has taken the place of."""
    every = set(runs)
    copies = ((run, (run[0], copy_id(*run))) for run in runs)
    return [run for run, copy in copies if copy == run or copy not in every]


def copied_records(run: str, commits: Iterable[Commit]) -> list[AnyRecord]:
    """The journal of a copy of `run`.

    A request's id covers its run, so the copy finds no decision and asks afresh. Start marks stay:
    a call that was running when the thread was copied may have taken effect.
    """
    view, records = RunView(), list[AnyRecord]()
    for record in (record for commit in commits for record in commit.records):
        view.apply(record)
        if isinstance(record, RunStarted):
            records.append(replace(record, forked_from=run))
        elif not (isinstance(record, Noted) and record.event == "grant"):
            records.append(record)
    if view.started and not view.is_over:
        records += [Withdrawn(key=request.key, step=id) for id, request in view.requests.items()]
        records.append(RunEnded(status="paused", text=f"copied from {run} with its thread"))
    return records
