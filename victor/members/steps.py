"""A model member's records as the entries of its transcript, for its loop and for its memory."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec import structs

from victor.calls.results import edit_notice, is_media
from victor.journal.content import attachments_of, text_of
from victor.journal.journal import Journal
from victor.journal.plain import as_text
from victor.journal.records import (
    CallEnded,
    CallStarted,
    CallSuspended,
    MemberEnded,
    MemberStarted,
    Noted,
    Replied,
    Requested,
    Step,
)
from victor.members.entries import Change, Entry, Told
from victor.members.transcript import Compaction, Item
from victor.memory.past import PastRun
from victor.runtime.assignment import Assignment
from victor.runtime.excerpts import LONGEST, Excerpts
from victor.runtime.mail import delivered_at, worded

Records: TypeAlias = PastRun | Journal

PROMPT = "prompt"
"""The step of the note that holds an assignment's prompt."""
TOLD = "told/"
"""With a turn or a call's step, the note of what the team said to it and no other record holds."""
HINT = "hint/"
"""With a turn, the note of the text that was added to the last of its results."""
COMPACTION = "compaction/"
"""With a turn and a number, the note of a compaction before that turn's request."""
HOOKS = "hooks/"
"""With a turn and a phase, or with a call's step, the note of what middleware decided."""
BASIS = f"{HOOKS}basis"

_SHORTEST_EXCERPT = 500
_TAKEN = "Taken."


class CallOutcome(NamedTuple):
    ended: CallEnded
    is_whole: bool = False
    """A team's tool bounds its own text, and may return JSON, which a cut would break."""
    is_from_person: bool = False


class StepWriter:
    """Words each step for the model `reader`, whose context holds `context_tokens`.

    The ids of the entries begin with `run`, which is empty for the run that is under way.
    """

    def __init__(self, reader: str, context_tokens: int, excerpts: Excerpts, run: str = "") -> None:
        self._reader = reader
        self._context_tokens = context_tokens
        self._excerpts = excerpts
        self._run = run

    def prompt(self, assignment: Assignment, *, is_first: bool) -> str:
        if assignment.follow_on and not is_first:
            return self._excerpt(assignment.follow_on, 1)
        among = len(assignment.given) or 1
        prompt = assignment.briefed_prompt(lambda text: self._excerpt(text, among))
        return prompt if prompt.strip() else "(empty)"

    def opening(self, key: str, prompt: str, *, is_task: bool = False) -> Entry:
        return Entry.of_prompt(prompt, self._id(key, PROMPT), is_task=is_task)

    def messages(self, key: str, turn: int, texts: Sequence[str]) -> list[Entry]:
        """What a person sent before a turn's request. A summary keeps it word for word."""
        return [
            Entry.of_remark(
                worded(text),
                self._id(key, f"message/{turn}/{number}"),
                said=[text],
                is_message=True,
            )
            for number, text in enumerate(texts)
        ]

    def calls(self, reply: Replied, outcomes: Sequence[CallOutcome], hint: str) -> list[Entry]:
        """A reply that calls tools, with the result of each call."""
        told = [
            Told(self._told(o, len(outcomes)), o.ended.status == "ok", o.is_from_person)
            for o in outcomes
        ]
        if hint:
            told[-1] = told[-1]._replace(content=joined(told[-1].content, hint))
        return [self._reply(reply, told)]

    def answer(self, reply: Replied, problem: str | None) -> list[Entry]:
        """A reply that was meant as the answer, and why it is none, if so."""
        told = [Told(problem or _TAKEN, not problem)] * len(reply.calls)
        is_empty = not (reply.calls or reply.text.strip() or reply.ending == "paused")
        entries = [] if is_empty else [self._reply(reply, told)]
        if problem and not reply.calls:
            entries.append(self.remark(reply, problem))
        return entries

    def remark(self, reply: Replied, text: str) -> Entry:
        return Entry.of_remark(text, self._id(reply.key, f"{TOLD}{reply.step}"))

    def recorded(self, run: PastRun, key: str) -> Iterator[Item]:
        """The whole of an earlier run's assignment, however far it got."""
        if basis := run.get(Noted, key, BASIS):
            yield Change.of(basis.value, is_basis=True)
        yield self.opening(key, prompt_in(run, key))
        turn = 0
        while reply := run.get(Replied, key, turn := turn + 1):
            yield from self._before(run, key, turn)
            yield from _changes(run, key, turn, "after")
            yield from map(self._relocated, compactions_before(run, key, turn))
            steps = [f"{turn}/{index}" for index in range(len(reply.calls))]
            problem = _noted_text(run, key, f"{TOLD}{turn}")
            if problem or not steps or _was_taken(run, key, turn):
                yield from self.answer(reply, problem)
            else:
                hint = run.get(Noted, key, f"{HINT}{turn}")
                outcomes = [_outcome(run, key, step) for step in steps]
                yield from self.calls(reply, outcomes, hint.value if hint else "")
            yield from _changes(run, key, turn, "tail")
        yield from self._before(run, key, turn)
        yield from map(self._relocated, compactions_before(run, key, turn))
        if remark := ending_remark(run, key):
            yield Entry.of_remark(remark, self._id(key, "end"))

    def _before(self, run: PastRun, key: str, turn: int) -> Iterator[Item]:
        yield from _changes(run, key, turn, before_phase(0))
        for heard, entry in enumerate(self.messages(key, turn, delivered_at(run, key, turn)), 1):
            yield entry
            yield from _changes(run, key, turn, before_phase(heard))

    def _id(self, key: str, step: Step) -> str:
        return f"{self._run}:{key}/{step}"

    def _relocated(self, compaction: Compaction) -> Compaction:
        """With the ids that its own run's entries have now that the run is an earlier one."""

        def moved(id: str) -> str:
            return self._run + id if id.startswith(":") else id

        if summary := compaction.summary:
            summary = structs.replace(summary, kept=tuple(map(moved, summary.kept)))
        return Compaction(compaction.text, moved(compaction.through), summary)

    def _reply(self, reply: Replied, told: Sequence[Told]) -> Entry:
        return Entry.of_reply(reply, told, self._reader, self._id(reply.key, reply.step))

    def _told(self, outcome: CallOutcome, among: int) -> Any:
        """A call's result as the model reads it."""
        result, edit = outcome.ended.result, edit_notice(outcome.ended)
        if is_media(result):
            text = edit + self._excerpt(text_of(result), among)
            media = attachments_of(result)
            return [{"type": "text", "text": text}, *media] if text else media
        return edit + (result if outcome.is_whole else self._excerpt(as_text(result), among))

    def _excerpt(self, text: str, among: int) -> str:
        """Texts that arrive together share about half of the context."""
        share = max(self._context_tokens // among, _SHORTEST_EXCERPT)
        return self._excerpts.cut(text, min(share, LONGEST))


def before_phase(heard: int) -> str:
    """The hooks before a model call run again when a message comes after they have run."""
    return f"before/{heard}" if heard else "before"


def compactions_before(run: Records, key: str, turn: int) -> Iterator[Compaction]:
    for number in itertools.count():
        if not (noted := run.get(Noted, key, f"{COMPACTION}{turn}/{number}")):
            break
        yield msgspec.convert(noted.value, Compaction)


def prompt_in(run: PastRun, key: str) -> str:
    """Format 1 recorded no prompt, but only the start of the assignment's task."""
    started = run.get(MemberStarted, key)
    brief = started.brief if started else ""
    task = run.started.task if run.started.task.startswith(brief[:-1]) else brief
    return _noted_text(run, key, PROMPT) or task or "(empty)"


def ending_remark(run: Records, key: str) -> str:
    """Tells a member that its assignment did not come to an answer, if so."""
    ended = run.get(MemberEnded, key)
    if ended and ended.status == "completed":
        return ""
    how = "failed" if ended and ended.status == "failed" else "was stopped"
    return f"[Your work on this {how} before you answered. What you had done by then stays done.]"


def end_of_call(run: Records, key: str, step: str) -> CallEnded:
    """How the call at `step` ended, or else what is known of it."""
    if ended := run.get(CallEnded, key, step):
        return ended
    started = run.get(CallStarted, key, step)
    suspended = started and run.get(CallSuspended, key, f"{step}@{started.attempt}")
    if started and not suspended:
        text = "This call was interrupted and may have taken effect. Its outcome is unknown."
    elif suspended and suspended.question:
        asked = suspended.question.description
        text = f"This call began, stopped to ask a person, and never finished. It asked: {asked}"
    elif not (request := _last_request(run, key, step)):
        text = "This call did not run."
    elif request.is_wait:
        text = "This wait was given up before its time or its event came."
    else:
        text = "This call waited for a person's approval and did not run. The request has lapsed."
    return CallEnded(result=text, status="error")


def _last_request(run: Records, key: str, step: str) -> Requested | None:
    requests = (record for record in reversed(run.records) if isinstance(record, Requested))
    return next((r for r in requests if (r.key, r.call) == (key, step)), None)


def _changes(run: PastRun, key: str, turn: int, *phases: str) -> Iterator[Change]:
    notes = (run.get(Noted, key, f"{HOOKS}{turn}/{phase}") for phase in phases)
    return (Change.of(noted.value.get("change")) for noted in notes if noted)


def _outcome(run: PastRun, key: str, step: str) -> CallOutcome:
    ended, whole = end_of_call(run, key, step), _noted_text(run, key, TOLD + step)
    if whole:
        return CallOutcome(CallEnded(result=whole, status=ended.status), is_whole=True)
    return CallOutcome(ended, is_from_person=(key, step) in run.view.answered)


def joined(content: str | Sequence[Any], text: str) -> str | list[Any]:
    if isinstance(content, str):
        return f"{content}\n\n{text}"
    return [*content, {"type": "text", "text": text}]


def _was_taken(run: PastRun, key: str, turn: int) -> bool:
    """A typed answer is a call too, but the only one that ends an assignment without a result."""
    is_last = not run.get(Replied, key, turn + 1) and not ending_remark(run, key)
    is_answer = is_last or bool(delivered_at(run, key, turn + 1))
    return is_answer and not run.get(CallEnded, key, f"{turn}/0")


def _noted_text(run: PastRun, key: str, step: str) -> str | None:
    noted = run.get(Noted, key, step)
    return run.quotes.unpack(noted.value) if noted else None
