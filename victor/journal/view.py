"""The state of a run as a pure fold over its records, for the run itself and for every reader."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from victor.journal.records import (
    AnyRecord,
    CallEnded,
    CallStarted,
    Charged,
    Decided,
    MemberStarted,
    ModelFailed,
    ModelStarted,
    Replied,
    Requested,
    RunEnded,
    RunEntered,
    RunStarted,
    Shape,
    Step,
    Withdrawn,
)
from victor.journal.steering import SteeringView, lineage
from victor.journal.waits import Signals

_RETRIED = ("failed", "no_consensus", "not_accepted")


class Usage(Struct):
    """What was spent. Calls count from the moment they start, unless a provider refuses them."""

    model_calls: int = 0
    tool_calls: int = 0
    delegations: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    """Of the replies whose cost is known."""
    unpriced_calls: int = 0
    """How many replies had no known price, or did not say what they used."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    """Both are part of `input_tokens`."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def known_cost(self) -> float | None:
        """The whole cost, or None if some of it is unknown."""
        return None if self.unpriced_calls else round(self.cost, 10)

    @property
    def cached_share(self) -> float:
        """The part of the input that was read from a cache."""
        return self.cache_read_tokens / self.input_tokens if self.input_tokens else 0.0

    def as_data(self) -> dict[str, Any]:
        return asdict(self) | {"cost": self.known_cost, "cached_share": round(self.cached_share, 4)}


class Uncounted(NamedTuple):
    """A member whose reply had no known cost."""

    member: str
    has_tokens: bool


class RunView:
    def __init__(self) -> None:
        self.started: RunStarted | None = None
        self.shape: Shape | None = None
        """That of the team which last took the run up."""
        self.ended: RunEnded | None = None
        """How the last entrant left, or None if it is still there or crashed."""
        self.generation = 0
        """How often the run has ended in failure. Each time earns its failed members a retry."""
        self.steering = SteeringView()
        self.has_waited = False
        self.requests: dict[str, Requested] = {}
        """The requests that wait for an answer, by id."""
        self.waits: dict[str, Requested] = {}
        """The open waits for a time or an event, by id."""
        self.signals = Signals()
        self.due: float | None = None
        """From when the run is to be resumed, if nobody drives it. See `RunSummary.due`."""
        self.asked: dict[str, Requested] = {}
        """Every request and wait so far, by id."""
        self.answered: set[tuple[str, str]] = set()
        """The key and step of each call for which a person gave a reason or a response."""
        self.usage: defaultdict[str, Usage] = defaultdict(Usage)
        """By member path. A nested team includes its members, and "" is the whole run."""
        self.calls: Counter[str] = Counter()
        """By assignment, the starts and the ends of its calls that may change something."""
        self._changing: set[tuple[str, Step]] = set()
        self.model_calls: Counter[str] = Counter()
        """How many model calls have started at each key, or at one below it."""
        self.uncounted: dict[str, Uncounted] = {}
        """By member path, as `usage` is. It is emptied when a limit stops the run, so that the
        run can go on once the model is mended.
        """
        self._members: dict[str, str] = {"": ""}
        self._payers: dict[str, list[Usage]] = {"": [self.usage[""]]}
        """By member path."""

    @property
    def is_over(self) -> bool:
        """Whether the run has ended for good, so that it cannot be resumed."""
        return bool(self.ended and self.ended.final)

    def open(self, id: str) -> Requested | None:
        """The request or the wait with this id, unless it has ended."""
        return self.requests.get(id) or self.waits.get(id)

    def generation_of(self, key: str) -> int:
        """Grows each time that a failure of this assignment earns a retry."""
        return self.generation + self.steering.retries[key]

    def apply(self, record: AnyRecord) -> None:
        self.steering.apply(record)
        self.signals.apply(record)
        match record:
            case ModelStarted() | Replied() | CallStarted() | Charged():
                self._count(record)
            case ModelFailed(refused=True):
                self._refund(record.key)
            case CallEnded() if (record.key, record.step) in self._changing:
                self._changing.remove((record.key, record.step))
                self.calls[record.key] += 1
            case MemberStarted():
                self._members[record.key] = record.member
                self._payers[record.member] = [self.usage[path] for path in lineage(record.member)]
            case Requested():
                kept = self.waits if record.is_wait else self.requests
                kept[record.id] = self.asked[record.id] = record
                self.due = 0.0
            case Decided() | Withdrawn():
                self._close(record)
            case RunStarted():
                self.started, self.shape, self.ended = record, record.shape, None
            case RunEntered():
                self.due = 0.0 if self.ended and self.ended.status == "waiting" else self.due
                self.shape, self.ended = record.shape or self.shape, None
            case RunEnded():
                self._end(record)

    def _close(self, record: Decided | Withdrawn) -> None:
        self.requests.pop(id := str(record.step), None)
        self.waits.pop(id, None)
        if isinstance(record, Decided) and record.message and (request := self.asked.get(id)):
            self.answered.add((request.key, request.call.partition("#")[0]))

    def _count(self, record: ModelStarted | Replied | CallStarted | Charged) -> None:
        for usage in self._payers[self._members[record.key]]:
            _charge(usage, record)
        if isinstance(record, CallStarted) and not (record.free or record.read_only):
            self._changing.add((record.key, record.step))
            self.calls[record.key] += 1
        elif isinstance(record, ModelStarted):
            self.model_calls.update(lineage(record.key))
        elif isinstance(record, Replied):
            self._note_uncounted(record)

    def _refund(self, key: str) -> None:
        for usage in self._payers[self._members[key]]:
            usage.model_calls -= 1
        self.model_calls.subtract(lineage(key))

    def _note_uncounted(self, reply: Replied) -> None:
        """A client that cannot read a malformed call loses its usage, as with a failed call."""
        if reply.known_cost is None and reply.ending != "malformed":
            found = Uncounted(self._members.get(reply.key, ""), any(reply.tokens))
            for path in lineage(found.member):
                if path not in self.uncounted or not found.has_tokens:
                    self.uncounted[path] = found

    def _end(self, record: RunEnded) -> None:
        if record.status == "limit_reached":
            self.uncounted.clear()
        self.ended, self.due = record, record.due
        if record.status in _RETRIED and not record.final:
            self.generation += 1
            self.steering.stopped_items.clear()
        self.has_waited |= record.status == "waiting"
        if record.final or record.status == "waiting":
            self.requests = {id: self.requests[id] for id in record.waiting}
            self.waits = {id: self.waits[id] for id in record.waits}


def _charge(usage: Usage, record: ModelStarted | Replied | CallStarted | Charged) -> None:
    match record:
        case ModelStarted():
            usage.model_calls += 1
        case Replied():
            usage.input_tokens += record.tokens[0]
            usage.output_tokens += record.tokens[1]
            usage.cost += record.cost
            usage.unpriced_calls += record.known_cost is None
            usage.cache_read_tokens += record.cached[0]
            usage.cache_write_tokens += record.cached[1]
        case CallStarted():
            usage.tool_calls += not record.free
        case Charged():
            usage.tool_calls += record.tool_calls
            usage.delegations += record.delegations
