"""One member's part of a run, or one team's."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, TypeAlias

from victor.journal.view import Usage
from victor.streaming import wording
from victor.streaming.actions import RenderAction
from victor.streaming.entries import Entry, Growing, Message, Note, ToolUse, Turn

State: TypeAlias = Literal[
    "idle", "working", "delegating", "waiting", "stopped", "done", "failed", "blocked", "dismissed"
]

MOST_ENTRIES = 200
MOST_MARKS = 512
LONGEST_RESULT = 20_000

_ENDINGS: dict[str, State] = {
    "member_completed": "done",
    "member_error": "failed",
    "member_dismissed": "dismissed",
}
_MOST_TELLING: tuple[State, ...] = ("working", "waiting", "stopped", "blocked", "failed", "done")
_CAUSES: dict[str, State] = {"blocked": "blocked", "stopped": "stopped"}


@dataclass(slots=True)
class _Progress:
    """An assignment under way: its latest turn, and its open calls."""

    turn: Turn | None = None
    calls: dict[str, ToolUse] = field(default_factory=dict)

    @property
    def is_delegating(self) -> bool:
        return bool(self.calls) and all(call.free for call in self.calls.values())


class Lane:
    def __init__(self, path: str, parent: "Lane | None" = None) -> None:
        self.path = path
        self.parent = parent
        self.children: list[Lane] = []
        self.kind = ""
        """A team's formation, or the sort of member."""
        self.state: State = "idle"
        self.entries: deque[Entry] = deque(maxlen=MOST_ENTRIES)
        self.call: ToolUse | None = None
        """The call that began or ended last."""
        self.log: list[tuple[Lane, Entry]] | None = parent.log if parent else None
        """Every entry of the whole run in order, where the run's state keeps them."""
        self.count = 0
        """Entries so far, including those that no longer fit."""
        self.usage = Usage()
        """A team's includes its members'."""
        self.progress: Mapping[str, Any] = {}
        """How a team's formation stands."""
        self.marks: list[tuple[float, State]] = []
        """Each change of state, by the run's `clock`."""
        self.version = 0
        """Grows with every change, so that a view can tell when to draw again."""
        self.asking = 0
        self.waits: dict[str, RenderAction] = {}
        """By id, the `wait_start` of each sleep and each wait for an event that has not ended."""
        self._jobs: dict[str, _Progress] = {}
        self.ending: State = "idle"
        """How its last assignment ended."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def depth(self) -> int:
        return self.path.count("/")

    @property
    def waiting(self) -> str:
        """Says what this member waits for, if that is a time, an event or a model call's turn."""
        for wait in self.waits.values():
            return f"waiting {wait.text}"
        turns = (job.turn for job in self._jobs.values())
        return next((turn.waiting for turn in turns if turn and turn.waiting), "")

    @property
    def standing(self) -> str:
        """Its state, except that a judge who has refused the work is not shown as a success."""
        last = self.entries[-1] if self.entries else None
        has_refused = isinstance(last, Note) and last.kind == "not_accepted"
        return "not_accepted" if self.state == "done" and has_refused else self.state

    @property
    def is_at_work(self) -> bool:
        """Whether it has an assignment that has not ended."""
        return bool(self._jobs)

    def below(self) -> Iterator["Lane"]:
        """Every lane inside this one, each team before its members."""
        for child in self.children:
            yield child
            yield from child.below()

    def said(self, key: str) -> str:
        """The text of the latest turn in an assignment that is under way."""
        job = self._jobs.get(key)
        return str(job.turn.text) if job and job.turn else ""

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.count += 1
        if self.log is not None:
            self.log.append((self, entry))

    def read(self, message: Message, key: str) -> None:
        """A turn that the message has cut short ends here, and is tried again below it."""
        if (job := self._jobs.get(key)) and job.turn and job.turn.error:
            job.turn.done, job.turn.waiting, job.turn = True, "", None
        self.add(message)

    def apply(self, action: RenderAction) -> None:
        match action.kind:
            case "member_start":
                self._jobs[action.key] = _Progress()
                self.add(Note("brief", action.text, action.labels))
            case "member_completed" | "member_error" | "member_dismissed":
                self._end(action)
            case "turn_wait" | "turn_start" | "token" | "thinking" | "turn_error" | "turn_end":
                self._speak(action)
            case "tool_start" | "tool_end":
                self._call(action)
            case "usage":
                if turn := self._jobs.get(action.key, _Progress()).turn:
                    turn.waiting = ""
                self._spend(action.data)
            case "wait_start":
                self.waits[action.data["id"]] = action
                self.add(Note(action.kind, f"Waits {action.text}.", action.data))
            case "wait_end":
                self.waits.pop(action.data["id"], None)
                self.add(Note(action.kind, action.text, action.data))
            case "progress":
                self.progress = action.data
            case _:
                self.add(Note(action.kind, action.text or action.data.get("text", ""), action.data))

    def settle(self, clock: float | None, *, running: bool) -> None:
        """Work out the state after a change, and mark it if its time is known."""
        self.version += 1
        state = self.ending
        theirs = {child.state for child in self.children} if self.parent else set()
        if self.asking or self.waits:
            state = "waiting"
        elif self._jobs and not running:
            state = "stopped"
            for job in self._jobs.values():
                _interrupt(job, free=False)
        elif self._jobs and "waiting" in theirs and "working" not in theirs:
            state = "waiting"
        elif self._jobs:
            delegating = all(job.is_delegating for job in self._jobs.values())
            state = "delegating" if delegating else "working"
        elif state == "idle" and theirs:
            # A team that is made during the run has no assignment of its own.
            state = next((first for first in _MOST_TELLING if first in theirs), state)
        self.state = state
        if clock is not None and state != (self.marks[-1][1] if self.marks else "idle"):
            self.marks.append((clock, state))
            if len(self.marks) > MOST_MARKS:
                self.marks = _longer_half(self.marks)

    def _speak(self, action: RenderAction) -> None:
        job = self._jobs.get(action.key)
        if job is None:
            return
        turn = job.turn
        begins = action.kind in ("turn_wait", "turn_start", "turn_end")
        if begins and not (turn and turn.number == action.turn):
            # Before the first turn, only middleware can wait, and no reply will follow.
            turn = job.turn = Turn(action.turn, done=not action.turn)
            self.add(turn)
        if turn is None:
            return
        is_current = (turn.number, turn.attempt, turn.done) == (action.turn, action.attempt, False)
        match action.kind:
            case "token" if is_current:
                turn.text.add(action.text)
            case "thinking" if is_current:
                turn.thinking.add(action.text)
            case "turn_wait":
                turn.waiting, turn.error = f"waiting {action.text}", ""
            case "turn_start" | "turn_error":
                turn.attempt, turn.error, turn.done = action.attempt, action.text, False
                turn.text, turn.thinking = Growing(), Growing()
                turn.waiting, is_refused = "", action.data.get("refused", False)
                self._charge(model_calls=(action.kind == "turn_start") - is_refused)
            case "turn_end":
                data = action.data
                turn.text, turn.thinking = Growing(action.text), Growing(data["thinking"])
                turn.done = True
                self._spend(data)

    def _call(self, action: RenderAction) -> None:
        data, calls = action.data, self._jobs.get(action.key, _Progress()).calls
        use = calls.pop(data["call"], None)
        if use is None:
            self.add(use := ToolUse(data["name"], data["args"], action.at))
        self.call, use.args = use, data["args"]
        if action.kind == "tool_start":
            use.started, use.status, use.free = action.at, "running", data["free"]
            use.is_sandboxed = data.get("sandboxed", False)
            calls[data["call"]] = use
            self._charge(tool_calls=not use.free)
        else:
            use.label, output = wording.outcome(use, action.text)
            use.status = "failed" if use.label else data["status"]
            use.result = _both_ends(output) if self.log is None else output
            use.seconds = action.at - use.started

    def _end(self, action: RenderAction) -> None:
        job = self._jobs.pop(action.key, _Progress())
        _interrupt(job, free=True)
        self.waits = {id: wait for id, wait in self.waits.items() if wait.key != action.key}
        self.ending = _CAUSES.get(action.data.get("cause", ""), _ENDINGS[action.kind])
        said = job.turn and _unspaced(str(job.turn.text)) == _unspaced(action.text)
        if self.ending == "blocked" and job.turn and str(job.turn.text).startswith("<blocked>"):
            job.turn.text = Growing()
        if self.ending == "done" and (judged := wording.verdict(action.text)):
            if job.turn and said:
                job.turn.text = Growing()
            kind = "accepted" if judged.accepted else "not_accepted"
            self.add(Note(kind, self._news(judged.feedback), {"label": judged.label}))
        elif not said and (text := self._news(action.text)):
            self.add(Note("error" if action.kind == "member_error" else "result", text))

    def _news(self, text: str) -> str:
        """`text`, unless it only repeats the output of the command that the lane shows last."""
        last = self.entries[-1] if self.entries else None
        is_repeated = isinstance(last, ToolUse) and text.startswith(
            f"$ {last.args.get('command')}\n"
        )
        return "" if is_repeated else text

    def _spend(self, data: Mapping[str, Any]) -> None:
        amounts = {name: data[name] for name in Usage.__struct_fields__ if name in data}
        if amounts.get("cost", 0) is None:
            amounts |= {"cost": 0.0, "unpriced_calls": 1}
        self._charge(**amounts)

    def _charge(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            setattr(self.usage, name, getattr(self.usage, name) + amount)
        self.version += 1
        if self.parent:
            self.parent._charge(**amounts)


def _both_ends(text: str) -> str:
    """A command's verdict is at the end of its output."""
    half, left_out = LONGEST_RESULT // 2, len(text) - LONGEST_RESULT
    gap = f"\n[{left_out:,} characters left out. `victor logs` has them.]\n"
    return text[:half] + gap + text[-half:] if left_out > 0 else text


def _unspaced(text: str) -> str:
    """A structured answer comes back as the same JSON, spaced differently."""
    return "".join(text.split())


def _interrupt(job: _Progress, *, free: bool) -> None:
    """A free call outlives a stop, because replay takes it up again with no new start."""
    if job.turn:
        job.turn.waiting = ""
    for call in job.calls.values():
        if free or not call.free:
            call.status = "interrupted"


def _longer_half(marks: list[tuple[float, State]]) -> list[tuple[float, State]]:
    """Forget the briefest spans, which no timeline is wide enough to show."""
    lengths = [end[0] - start[0] for start, end in pairwise(marks)]
    longest = sorted(range(len(lengths)), key=lengths.__getitem__)[len(lengths) // 2 :]
    return [marks[index] for index in sorted({0, *longest, len(lengths)})]
