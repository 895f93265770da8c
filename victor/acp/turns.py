"""Records what an agent says and calls as a model's turns, so that every reader knows the form."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from victor.acp.usage import Meter
from victor.calls.models import ModelExecution
from victor.calls.traits import Args
from victor.journal.records import Noted, Replied, ReplyEnding, ToolCall
from victor.runtime.assignment_context import AssignmentContext
from victor.text import without

Way: TypeAlias = Literal["asked", "repeated", "reported", "cut_short", "lent"]
"""It asked first, asked for what may have been done, only told of it, told only of its start, or
called a team's tool."""

UNASKED, COST = "agent unasked", "agent cost"
"""The steps of the notes with the calls under way that have not asked, and a session's cost."""

_PLAN = "agent plan"
_STATUSES = defaultdict(lambda: "waiting", in_progress="running", completed="done")


class AgentCall(NamedTuple):
    step: str
    name: str
    args: Args
    way: Way

    @classmethod
    def of(cls, reply: Replied) -> "AgentCall | None":
        """None for the reply that ends a prompt."""
        if way := reply.extras.get("way"):
            return cls(f"{reply.step}/0", reply.calls[0].name, reply.calls[0].args, way)
        return None


class TurnWriter:
    """A turn is what the agent says up to one call, or up to the end of a prompt."""

    def __init__(
        self, ctx: AssignmentContext, last: int, secrets: Sequence[str], meter: Meter
    ) -> None:
        self._ctx = ctx
        self.meter = meter
        self._secrets = secrets
        self.turn = last + 1
        self._is_open = False
        self._said: dict[str, list[str]] = {"token": [], "thinking": []}
        self._message: str | None = None

    async def open(self) -> None:
        """Count a call of the agent's model, unless this turn has one."""
        if not self._is_open:
            await ModelExecution(self._ctx, self.turn).begin()
            self._is_open = True

    def add(self, kind: str, text: str, message: str | None) -> None:
        """`kind` is "token" or "thinking", and `message` the id of what the text is a part of."""
        if message != self._message and self._said[kind]:
            text = f"\n\n{text}"
        self._message = message
        self._said[kind].append(text)
        if self._ctx.run.node.is_watched:
            self._ctx.run.emit(self._ctx.key, kind, without(text, self._secrets))

    def plan(self, entries: Sequence[Mapping[str, str]]) -> None:
        """Show the agent's plan as tasks of the team's. It sends all of it with each change."""
        ctx = self._ctx
        for number, entry in enumerate(entries, 1):
            task = {"kind": "task", "id": f"{ctx.key}/{number}", "owner": ctx.member.id}
            task |= {"text": entry["content"], "status": _STATUSES[entry["status"]]}
            self._note_task(number, task)
        self._drop_tasks(len(entries) + 1)

    def _drop_tasks(self, number: int, unless: str = "") -> None:
        """Drop the tasks from `number` on, other than those with the status `unless`."""
        while noted := self._ctx.get(Noted, f"{_PLAN}/{number}"):
            if noted.value["status"] != unless:
                self._note_task(number, noted.value | {"status": "dropped"})
            number += 1

    def _note_task(self, number: int, task: dict[str, str]) -> None:
        ctx, step = self._ctx, f"{_PLAN}/{number}"
        if not (noted := ctx.get(Noted, step)) or noted.value != task:
            ctx.journal.append(Noted(key=ctx.key, step=step, value=task, event="register"))

    def note_unasked(self, calls: list[list[Any]]) -> None:
        """Keep the names and arguments of the calls that a crash would otherwise hide."""
        ctx = self._ctx
        if calls != (noted.value if (noted := ctx.get(Noted, UNASKED)) else []):
            ctx.journal.append(Noted(key=ctx.key, step=UNASKED, value=calls))

    def call(self, name: str, args: Args, way: Way) -> AgentCall:
        step, spent = f"{self.turn}/0", self.meter.so_far(self._is_open)
        self._close(calls=(self._call(name, args),), extras={"way": way}, **spent)
        return AgentCall(step, name, args, way)

    def end(
        self, ending: ReplyEnding, answer: tuple[str, Args] | None, usage: Mapping[str, Any]
    ) -> None:
        """End the prompt, with the call that gave a typed `answer`."""
        if ending == "done":
            self._drop_tasks(1, unless="done")
        calls = (self._call(*answer),) if answer else ()
        self._close(ending=ending, calls=calls, **self.meter.rest(usage))

    def _call(self, name: str, args: Args) -> ToolCall:
        return ToolCall(f"call_{self.turn}", name, args)

    def _close(self, **fields: Any) -> None:
        text, thinking = (without("".join(s), self._secrets).strip() for s in self._said.values())
        blocks = [{"type": "reasoning", "reasoning": thinking}, {"type": "text", "text": text}]
        content = blocks if thinking else text
        reply = Replied(key=self._ctx.key, step=self.turn, content=content, **fields)
        ModelExecution(self._ctx, self.turn).finish(reply)
        if reply.cost and (total := self.meter.session_cost):
            self._ctx.journal.append(Noted(key=self._ctx.key, step=COST, value=total))
        self.turn, self._is_open = self.turn + 1, False
        self._said = {kind: [] for kind in self._said}
