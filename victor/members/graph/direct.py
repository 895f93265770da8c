"""Tools that a graph's nodes call themselves. A callback can stop them, but not stand in."""

from collections import Counter
from typing import Any
from uuid import UUID

from langchain_core.messages import ToolMessage
from langgraph.errors import GraphInterrupt

from victor.errors import Rejected
from victor.journal.plain import plain
from victor.journal.records import CallEnded, CallStarted, CallStatus, CallSuspended, Question
from victor.journal.view import Usage
from victor.members.graph.hooks import Hooks
from victor.members.graph.pauses import insist
from victor.members.graph.presence import Presence
from victor.members.graph.tools import performing
from victor.members.policy import Policy
from victor.members.traits import Traits
from victor.runtime.effects import Args
from victor.runtime.seat import Seat
from victor.text import describe, digest, shorten

_ONE_CALL = Usage(tool_calls=1)
_SHOWN = 2000


class DirectCalls(Hooks):
    """Serves one invocation of the graph. A call is known by its node, its tool and its number."""

    def __init__(self, seat: Seat, presence: Presence, policy: Policy) -> None:
        super().__init__()
        self._seat = seat
        self._presence = presence
        self._policy = policy
        self._made: Counter[str] = Counter()
        self._open: dict[UUID, CallStarted] = {}

    @property
    def on_tool_start(self) -> Any:
        # What a performed tool calls in turn is part of its own effect.
        return _ignore if performing.get() is self._seat else self.gate(self._start)

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if started := self._open.pop(run_id, None):
            text = output.text if isinstance(output, ToolMessage) else output
            self._end(started, shorten(str(text), _SHOWN), "ok")

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        if started := self._open.pop(run_id, None):
            if isinstance(error, GraphInterrupt):
                place = f"{started.step}@{started.attempt}"
                self.tell(self._seat.journal.append, CallSuspended(key=started.key, step=place))
            elif isinstance(error, Exception):
                self._end(started, describe(error), "error")

    async def _start(
        self,
        serialized: dict[str, Any],
        input: str,
        *,
        run_id: UUID,
        metadata: dict[str, Any],
        inputs: Args | None = None,
        **kwargs: Any,
    ) -> None:
        seat, name = self._seat, serialized["name"]
        args = {"input": input} if inputs is None else plain(inputs)
        place = digest(metadata.get("langgraph_checkpoint_ns"), name)
        self._made[place] += 1
        step = f"direct/{place}/{self._made[place]}"
        earlier = seat.get(CallStarted, step)
        attempt = earlier.attempt + 1 if earlier else 1
        traits = next((mark for mark in metadata.values() if isinstance(mark, Traits)), Traits())
        verdict = await self._policy.judge(name, args, traits.policy)
        if verdict == "deny":
            raise Rejected(f"Policy forbids this call of {name}.")
        is_suspended = seat.get(CallSuspended, f"{step}@{attempt - 1}")
        repeats = bool(earlier) and not is_suspended and not traits.idempotent
        if repeats or verdict == "ask":
            async with self._presence.away():
                await insist(seat, f"{step}@{attempt}", self._question(name, args, repeats))
        async with seat.spending(_ONE_CALL):
            started = CallStarted(key=seat.key, step=step, attempt=attempt, name=name, args=args)
            seat.journal.append(started)
            self._open[run_id] = started
            await seat.journal.flush()

    def _question(self, name: str, args: Args, repeats: bool) -> Question:
        text = f"{self._seat.path} wants to call {name}."
        if repeats:
            text += " Its node is running again, and has made this call before."
        kind: Any = "outcome_unknown" if repeats else "approval"
        return Question(name, args, text, kind, allowed=("approve", "reject"))

    def _end(self, started: CallStarted, result: str, status: CallStatus) -> None:
        ended = CallEnded(key=started.key, step=started.step, result=result, status=status)
        self.tell(self._seat.journal.append, ended)


def _ignore(*args: Any, **kwargs: Any) -> None:
    pass
