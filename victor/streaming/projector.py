"""Turns records into events. A live run and a reader of its journal so tell the same story."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from victor.journal import records as r
from victor.journal.content import thinking_of
from victor.journal.decisions import action_request
from victor.journal.plain import as_text, plain
from victor.journal.waits import Wait
from victor.streaming.actions import RenderAction

_ENDINGS = {
    "completed": "member_completed",
    "failed": "member_error",
    "dismissed": "member_dismissed",
}

_Told = tuple[str, str, Mapping[str, Any]]
"""An event's kind, text and data."""


class _AssignmentNotes(Struct, gc=False):
    """What later records leave out because an earlier one said it."""

    member: str = ""
    labels: Mapping[str, str] = {}
    turn: int = 0
    attempt: int = 0
    said: str = ""
    calls: dict[r.Step, tuple[str, Mapping[str, Any]]] = {}


class EventProjector:
    """Give it a run's commits in order, from the first."""

    def __init__(self, run: str) -> None:
        self.commits = 0
        """How many it has been given."""
        self._run = run
        self._team = ""
        self._seq = 0
        self._assignments: defaultdict[str, _AssignmentNotes] = defaultdict(_AssignmentNotes)
        self._messages: dict[str, r.Sent] = {}
        self._unread: dict[str, r.Sent] = {}
        self._waits: dict[r.Step, Wait] = {}
        self._is_over = False

    def project(self, commit: r.Commit) -> Iterator[RenderAction]:
        self.commits += 1
        for record in commit.records:
            assignment = self._assignments[record.key]
            told = (
                _of_member(record, assignment)
                or _of_call(record, assignment)
                or self._of_wait(record)
                or self._of_team(record)
                or self._of_steering(record)
            )
            if told:
                is_end = isinstance(record, r.RunEnded) and record.final
                for each in [*self._undelivered(), told] if is_end else [told]:
                    self._seq += 1
                    yield self._action(record.key, commit.at, self._seq, *each)

    def pending(self, posted: Iterable[r.Posted]) -> Iterator[RenderAction]:
        """The events of the messages in a run's inbox that no commit so far has taken in."""
        kind = "message_undelivered" if self._is_over else "message_sent"
        for sent in posted:
            if isinstance(sent, r.Sent) and sent.id not in self._messages:
                yield self._action("", time.time(), 0, *_of_message(kind, sent))

    def aside(self, key: str, kind: str, text: str) -> RenderAction:
        """An event that no record stands for, such as a token."""
        return self._action(key, time.time(), 0, kind, text, {})

    def _action(
        self, key: str, at: float, seq: int, kind: str, text: str, data: Mapping[str, Any]
    ) -> RenderAction:
        assignment = self._assignments[key]
        return RenderAction(
            kind=kind,
            team=self._team,
            run=self._run,
            at=at,
            seq=seq,
            member=assignment.member,
            key=key,
            turn=assignment.turn,
            attempt=assignment.attempt,
            text=text,
            data=data,
            labels=assignment.labels,
        )

    def _undelivered(self) -> list[_Told]:
        self._is_over, unread, self._unread = True, self._unread, {}
        return [_of_message("message_undelivered", sent) for sent in unread.values()]

    def _of_steering(self, record: r.AnyRecord) -> _Told | None:
        match record:
            case r.Sent():
                self._messages[record.id] = self._unread[record.id] = record
                return _of_message("message_sent", record)
            case r.Delivered():
                self._unread.pop(record.id, None)
                return _of_message("message_delivered", self._messages[record.id])
            case r.Ordered():
                late = "" if record.keys else ", too late"
                text = f"A person asked to {record.action} {record.member}{late}."
                data = {"member": record.member, "keys": record.keys}
                return f"member_{record.action}", text, data
        return None

    def _of_wait(self, record: r.AnyRecord) -> _Told | None:
        match record:
            case r.Requested() if record.is_wait:
                self._waits[record.id] = wait = Wait.of(record)
                return "wait_start", wait.text, plain(wait)
            case r.Decided() | r.Withdrawn() if record.step in self._waits:
                wait, ending = self._waits[record.step], {"outcome": "withdrawn"}
                if isinstance(record, r.Decided):
                    outcome = "signalled" if record.signal else "due"
                    ending = {"outcome": outcome, "payload": plain(record.message)}
                return "wait_end", wait.ending(ending["outcome"]), plain(wait) | ending
            case r.Signalled():
                data = {"id": record.id, "event": record.event, "payload": plain(record.payload)}
                return "signal", f"The event {record.event!r} was signalled.", data
        return None

    def _of_team(self, record: r.AnyRecord) -> _Told | None:
        match record:
            case r.RunStarted():
                self._team = record.shape.id
                shape = plain(record.shape)
                return "team_start", record.task, {"shape": shape, "limits": record.limits}
            case r.RunEntered():
                return "team_resume", "", {"limits": record.limits}
            case r.RunEnded():
                data = {"status": record.status, "waiting": record.waiting, "final": record.final}
                return (
                    "team_end",
                    record.text,
                    data | ({"waits": record.waits} if record.waits else {}),
                )
            case r.Requested():
                question = record.question
                review: dict[str, Any] = {"allowed": question.allowed, "schema": question.schema}
                review |= {} if question.grants is None else {"grants": question.grants}
                return "member_awaiting_approval", "", {**action_request(record), **review}
            case r.Decided():
                closed: dict[str, Any] = {
                    "id": record.step,
                    "type": "expired" if record.expired else record.type,
                }
                return "request_closed", "", closed | ({"by": record.names} if record.names else {})
            case r.Withdrawn():
                return "request_closed", "", {"id": record.step, "type": "withdrawn"}
            case r.Noted() if record.event:
                return record.event, "", plain(record.value)
        return None


def _of_message(kind: str, sent: r.Sent) -> _Told:
    return kind, sent.text, {"id": sent.id, "to": sent.to}


def _of_member(record: r.AnyRecord, assignment: _AssignmentNotes) -> _Told | None:
    match record:
        case r.MemberStarted():
            assignment.member, assignment.labels = record.member, record.labels
            return "member_start", record.brief, {}
        case r.MemberEnded():
            text = assignment.said if record.text is None else record.text
            return _ENDINGS[record.status], text, {"cause": record.cause} if record.cause else {}
        case r.ModelStarted() | r.ModelFailed() | r.Replied() if isinstance(record.step, str):
            return _of_private_call(record)
        case r.ModelStarted():
            assignment.turn, assignment.attempt = int(record.step), record.attempt
            return "turn_start", "", {}
        case r.ModelFailed():
            return "turn_error", record.error, {"refused": record.refused}
        case r.ModelWaiting():
            assignment.turn = record.step if isinstance(record.step, int) else assignment.turn
            time_left = f" ({record.seconds} s or more)" if record.seconds else ""
            return "turn_wait", f"for {record.cause}{time_left}", {"seconds": record.seconds}
        case r.Replied():
            # A reply that middleware gives in the model's place has had no start.
            assignment.turn, assignment.said = max(assignment.turn, int(record.step)), record.text
            for index, call in enumerate(record.calls):
                assignment.calls[f"{record.step}/{index}"] = call.name, call.args
            data = {"thinking": thinking_of(record.content), **_spending(record)}
            return "turn_end", assignment.said, data
    return None


def _of_private_call(record: r.ModelStarted | r.ModelFailed | r.Replied) -> _Told | None:
    """A model call that middleware makes is told only by what it spends."""
    if isinstance(record, r.ModelFailed):
        return ("usage", "", {"model_calls": -1}) if record.refused else None
    return "usage", "", _spending(record) if isinstance(record, r.Replied) else {"model_calls": 1}


def _spending(reply: r.Replied) -> dict[str, Any]:
    return {
        "input_tokens": reply.tokens[0],
        "output_tokens": reply.tokens[1],
        "cache_read_tokens": reply.cached[0],
        "cache_write_tokens": reply.cached[1],
        "cost": reply.known_cost,
    }


def _of_call(record: r.AnyRecord, assignment: _AssignmentNotes) -> _Told | None:
    """A function member's own body is a call without a name, and is not told."""
    match record:
        case r.CallStarted():
            name, args = assignment.calls.get(record.step, ("", {}))
            name, args = record.name or name, args if record.args is None else record.args
            if name:
                assignment.calls[record.step] = name, args
                data = {"call": record.step, "name": name, "args": plain(args)}
                data |= {"sandboxed": True} if record.sandboxed else {}
                return "tool_start", "", data | {"free": record.free}
        case r.CallEnded() if record.step in assignment.calls:
            name, args = assignment.calls.pop(record.step)
            data = {"call": record.step, "name": name, "args": args, "status": record.status}
            data |= {} if record.artifact is None else {"artifact": plain(record.artifact)}
            return "tool_end", as_text(record.result), data
        case r.Charged():
            return "usage", "", {"tool_calls": record.tool_calls, "delegations": record.delegations}
    return None
