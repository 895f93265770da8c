"""A run's gated calls, for an auditor: what was asked, who decided, and what came of it."""

import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from typing import Any

from msgspec import to_builtins

from victor.journal import records as r
from victor.journal.decisions import expiry_of, moment
from victor.journal.inbox import Inbox, decision_on
from victor.journal.journal import Journal
from victor.runs.job import read_job
from victor.storage.runs import RunSummary
from victor.text import digest


async def audit_of(run: RunSummary, journal: Journal) -> AsyncIterator[dict[str, Any]]:
    """The entries in order, as JSON data. Answers that the run has yet to take up are included."""
    job, inbox = await read_job(journal.pages, run.id), Inbox(journal.pages, run.id)
    # A fork's first commit repeats its source's decisions, which were made only once.
    trail = _Trail(journal, first=1 if job and job.forked_from else 0)
    for record in trail.gated:
        if isinstance(record, r.Requested):
            decided = await decision_on(journal, record)
            if (
                not decided
                and record.id in journal.view.requests
                and record.is_overdue(time.time())
            ):
                decided = expiry_of(record)
            earlier = await inbox.approvals(record)
            last = decided.signatures[-1:] if decided else ()
            signatures = (
                decided.signatures if decided and not decided.expired else (*earlier, *last)
            )
            entry = trail.of_request(record, decided)
            entry["decision"]["signatures"] = [*map(_signature, signatures)]
        else:
            entry = trail.of_denial(record)
        yield to_builtins(
            {"run": run.id, "thread": run.thread, "team": run.team, "labels": run.labels, **entry},
            enc_hook=str,
        )


class _Trail:
    def __init__(self, journal: Journal, first: int) -> None:
        self._journal = journal
        self._times: dict[int, float] = {}
        self._calls: dict[str, r.Step] = {}
        """By request, the step of its call."""
        self._reviewed: defaultdict[str, deque[str]] = defaultdict(deque)
        """By assignment and call, the requests of a graph's own review, which name no step."""
        self._asked: set[tuple[str, r.Step]] = set()
        self.requests: dict[str, r.Requested] = {}
        self.gated: list[r.Requested | r.CallEnded] = []
        for commit in journal.commits[first:]:
            for record in commit.records:
                self._times[id(record)] = commit.at
                self._apply(record)

    def _apply(self, record: r.AnyRecord) -> None:
        place = record.key, record.step
        match record:
            case r.Requested(is_wait=False) if record.id not in self.requests:
                self.requests[record.id] = record
                self.gated.append(record)
                self._calls[record.id] = record.call
                self._asked.add((record.key, record.call))
            case r.Decided(type="approve" | "edit") if self._calls.get(str(record.step)) == "":
                question = self.requests[str(record.step)].question
                args = question.args if record.args is None else record.args
                self._reviewed[digest(record.key, question.name, args)].append(str(record.step))
            case r.CallStarted(attempt=1) if self._reviewed:
                if waiting := self._reviewed.get(digest(record.key, *self._call_at(*place))):
                    self._calls[waiting.popleft()] = record.step
            case r.CallEnded(status="rejected") if place not in self._asked:
                self.gated.append(record)

    def of_request(self, request: r.Requested, decided: r.Decided | None) -> dict[str, Any]:
        question, step = request.question, self._calls[request.id]
        asked = {
            "id": request.id,
            "kind": question.kind,
            "at": self._time(request),
            "description": question.description,
            "rule": to_builtins(question.rule),
            "deadline": request.deadline and moment(request.deadline),
            "escalates": request.escalates or None,
        }
        is_open = request.id in self._journal.view.requests
        decision: dict[str, Any] = {
            "type": "pending" if is_open else "withdrawn",
            "args": None,
            "message": None,
        }
        if decided:
            kind = "expired" if decided.expired else decided.type
            decision = {"type": kind, "args": decided.args, "message": decided.message}
        call = {"member": request.member, "name": question.name, "args": question.args}
        outcome = self._outcome(request.key, step) if step else None
        return call | {"request": asked, "decision": decision, "outcome": outcome}

    def of_denial(self, ended: r.CallEnded) -> dict[str, Any]:
        name, args = self._call_at(ended.key, ended.step)
        started = self._journal.get(r.MemberStarted, ended.key)
        call = {"member": started and started.member, "name": name, "args": args}
        decision = {"type": "denied", "args": None, "message": None, "signatures": list[Any]()}
        outcome = self._outcome(ended.key, ended.step)
        return call | {"request": None, "decision": decision, "outcome": outcome}

    def _outcome(self, key: str, step: r.Step) -> dict[str, Any] | None:
        """None until the call begins or ends. One that has begun and not ended is `unknown`."""
        started = self._journal.get(r.CallStarted, key, step)
        ended = self._journal.get(r.CallEnded, key, step)
        if not (last := ended or started):
            return None
        return {
            "status": ended.status if ended else "unknown",
            "attempts": started.attempt if started else 0,
            "args": started and self._call_at(key, step)[1],
            "result": ended and ended.result,
            "at": self._time(last),
        }

    def _call_at(self, key: str, step: r.Step) -> tuple[str, dict[str, Any]]:
        """The name, and the arguments with which it last ran or would have."""
        started, call = (
            self._journal.get(r.CallStarted, key, step),
            self._journal.call_at(key, step),
        )
        name, args = (call.name, call.args) if call else ("", {})
        if started:
            return started.name or name, args if started.args is None else started.args
        ended = self._journal.get(r.CallEnded, key, step)
        return (ended.call.name, ended.call.args) if ended and ended.call else (name, args)

    def _time(self, record: r.Record) -> str:
        return moment(self._times[id(record)], "milliseconds")


def _signature(signature: r.Signature) -> dict[str, Any]:
    by, comment, at = signature.by or None, signature.comment or None, signature.at
    return {"by": by, "at": moment(at, "milliseconds"), "via": signature.via, "comment": comment}
