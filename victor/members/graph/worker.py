"""Gives a graph or a Runnable its assignment, and takes its answer."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import Runnable, ensure_config
from langgraph.pregel import Pregel

from victor.errors import ConfigurationError
from victor.journal.records import Noted, Replied
from victor.members.graph.copies import has_breakpoints, tools_in
from victor.members.graph.drive import Drive
from victor.members.graph.models import ModelMeter
from victor.members.graph.state import Inlet, NoAnswer, answer_in, task_in
from victor.members.graph.tools import GraphTools
from victor.members.loop import PATIENCE
from victor.members.policy import OTHERS, Policy
from victor.members.structured import parse
from victor.members.traits import idempotent, traits_of
from victor.runtime.assignment import Assignment, render
from victor.runtime.retries import reason_for
from victor.runtime.seat import Seat
from victor.runtime.signals import Failure

if TYPE_CHECKING:
    from victor.members.member import Member

_FORKED = (
    "a fork cannot begin in the middle of a graph member, whose checkpoints stay with the first "
    "run. Resume to have it start this assignment afresh."
)


class GraphWorker:
    kind = "graph"

    def __init__(self, member: Member) -> None:
        self._member = member
        self._agent: Runnable[Any, Any] = member.agent
        self._graph = graph = member.agent if isinstance(member.agent, Pregel) else None
        if graph is None and member.policy:
            raise ConfigurationError(
                f"{member.id!r} is a Runnable and not a graph, so `policy` would have no effect."
            )
        if graph and has_breakpoints(graph):
            raise ConfigurationError(
                f"The graph of {member.id!r} has interrupt_before or interrupt_after, which show "
                "a person nothing to decide on. Use the member's `policy`, or call interrupt()."
            )
        self._tools = GraphTools(tools_in(graph) if graph else (), Policy(member.id, member.policy))

    @property
    def tool_names(self) -> Collection[str] | None:
        """Middleware may bring tools of its own, which only the rule for all others can gate."""
        return None if OTHERS in self._member.policy else self._tools.by_name

    async def prepare(self) -> None:
        pass

    async def work(self, seat: Seat, assignment: Assignment) -> Any:
        meter = ModelMeter(seat, self._member.price)
        if self._graph:
            drive = Drive(seat, self._graph, meter, self._tools)
            return await _converse(seat, assignment, Inlet(self._graph), drive)
        return await self._invoke_once(seat, assignment, meter)

    async def _invoke_once(self, seat: Seat, assignment: Assignment, meter: ModelMeter) -> Any:
        """A Runnable has no checkpoints, so it is one effect, as a plain function is."""

        async def invoke(_: Any) -> Any:
            config = meter.attached(ensure_config())
            try:
                return answer_in(await self._agent.ainvoke(task_in(assignment), config))
            except Exception as error:
                if error is not meter.error:
                    raise
                raise Failure(reason_for(error)) from None
            finally:
                meter.record_replies()

        traits = traits_of(getattr(self._agent, "afunc", self._agent))
        function = idempotent(invoke) if traits.idempotent else invoke
        return await replace(self._member, agent=function, price=None).work(seat, assignment)


async def _converse(seat: Seat, assignment: Assignment, inlet: Inlet, drive: Drive) -> Any:
    """Run the graph until its answer is usable. Replay finds each round's answer on record."""
    memory = seat.team.memory.setdefault(seat.member.id, []) if assignment.remember else []
    sequel = opening = inlet.opening(assignment, memory)
    for round in itertools.count(1):
        step = f"answer/{round}"
        if noted := seat.get(Noted, step):
            answer = noted.value
        else:
            if seat.note("run", seat.journal.run) != seat.journal.run and seat.get(Replied, 1):
                seat.give_up(f"fork/{seat.journal.run}", _FORKED)
            answer = seat.note(step, _judged(await drive.run(round, opening, sequel)))
        try:
            value = _usable(answer, assignment)
            break
        except ValueError as error:
            problem = str(error)
        sequel = inlet.remark(problem, answer.get("faulty", ())) or opening
        if round % PATIENCE == 0 or not inlet.takes_messages:
            seat.give_up(step, f"it gave no usable answer. {problem}")
    memory += [HumanMessage(assignment.prompt()), AIMessage(render(value))]
    return value


def _judged(values: Any) -> dict[str, Any]:
    try:
        return {"value": answer_in(values)}
    except NoAnswer as error:
        return {"problem": str(error), "faulty": error.faulty}


def _usable(answer: dict[str, Any], assignment: Assignment) -> Any:
    if "problem" in answer:
        raise ValueError(answer["problem"])
    return parse(assignment.output, answer["value"]) if assignment.output else answer["value"]
