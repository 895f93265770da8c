"""Gives a graph or a Runnable its assignment, and takes its answer."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.pregel import Pregel

from victor.calls.caller import Caller
from victor.calls.policy import OTHERS, Policy
from victor.calls.reach import reached
from victor.calls.screening import input_filters
from victor.calls.tool import Tool
from victor.calls.traits import traits_of
from victor.errors import ConfigurationError
from victor.journal.pages import store_errors
from victor.journal.records import Noted, Replied
from victor.members.function import run_body, usable
from victor.members.graph.copies import Graph, has_breakpoints, middleware_in, tools_in
from victor.members.graph.elision import Elision
from victor.members.graph.memory import OWNER, Earlier, GraphMemory, config_of, prompt_id
from victor.members.graph.models import ModelMeter
from victor.members.graph.runner import GraphRunner
from victor.members.graph.state import InputMapper, NoAnswer, answer_in, task_in
from victor.members.graph.steering import as_messages, can_go_on
from victor.members.repeats import MOST_REPEATS, PATIENCE
from victor.members.settings import MemberSettings
from victor.members.structured import as_one_text, parse
from victor.members.surroundings import informed, surroundings_of
from victor.runtime.assignment import Assignment
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.briefing import UNBLOCKED
from victor.runtime.reads import Reads
from victor.runtime.retries import failure_of, is_refusal, reason_for
from victor.runtime.signals import Failure, Suspended

_FORKED = (
    "a fork cannot begin in the middle of a graph member, whose checkpoints stay with the first "
    "run. Resume to have it start this assignment afresh."
)


class _RefusedBody(Suspended):
    """Carries a provider's refusal out of a Runnable, so that a resume runs it again."""


class GraphAdapter:
    kind = "graph"

    def __init__(self, member: MemberSettings) -> None:
        self._member = member
        self._agent: Runnable[Any, Any] = member.agent
        self._graph = graph = member.agent if isinstance(member.agent, Pregel) else None
        if graph and has_breakpoints(graph):
            raise ConfigurationError(
                f"The graph of {member.id!r} has interrupt_before or interrupt_after, which show "
                "a person nothing to decide on. Use the member's `policy`, or call interrupt()."
            )
        if member.max_repeats and not graph:
            raise ConfigurationError(
                f"The agent of {member.id!r} is not a compiled graph, so `max_repeats` would have "
                "no effect."
            )
        self.input_filters = input_filters(middleware_in(graph)) if graph else []
        self.reads = Reads(keys=InputMapper(graph).reads if graph else frozenset())
        self._tool_names = [*{tool.name: None for tool in tools_in(graph)}] if graph else []
        self._policy = Policy(member.id, member.policy)
        self._policy.require_tools(self._tool_names, member.agent)

    @cached_property
    def _is_agent(self) -> bool:
        """Whether a model reads its messages. Other graphs may take a briefing for their data."""
        takes_messages = self._graph is not None and InputMapper(self._graph).takes_messages
        return takes_messages and any(True for _ in reached([self._agent], BaseChatModel))

    @cached_property
    def known_tools(self) -> Mapping[str, Tool]:
        tools = tools_in(self._graph) if self._graph else ()
        return {tool.name: Tool(tool, self._policy) for tool in tools}

    @property
    def tool_names(self) -> Collection[str] | None:
        """Middleware may bring tools of its own, which only the rule for all others can gate."""
        return None if OTHERS in self._member.policy else self._tool_names

    async def prepare(self) -> None:
        pass

    async def work(self, ctx: AssignmentContext, assignment: Assignment) -> Any:
        meter = ModelMeter(ctx, self._member.price)
        if self._graph:
            return await self._converse(ctx, assignment, self._graph, meter)
        return await self._invoke_once(ctx, assignment, meter)

    async def _invoke_once(
        self, ctx: AssignmentContext, assignment: Assignment, meter: ModelMeter
    ) -> Any:
        """A Runnable has no checkpoints, so it is one effect, as a plain function is."""

        is_idempotent = traits_of(self._agent).idempotent

        async def invoke(config: RunnableConfig) -> Any:
            try:
                output = await self._agent.ainvoke(task_in(assignment), meter.attached(config))
                return usable(answer_in(output, meter.last_reply), assignment, is_idempotent)
            except Exception as error:
                if error is not meter.error:
                    raise
                if is_refusal(error):
                    raise _RefusedBody(failure_of(error)) from None
                raise Failure(reason_for(error)) from None
            finally:
                meter.record_replies()

        caller = Caller(ctx, self._policy, retry=meter.retry)
        try:
            return await run_body(caller, assignment, invoke, idempotent=is_idempotent)
        except _RefusedBody as refused:
            raise refused.args[0] from None

    async def _converse(
        self, ctx: AssignmentContext, assignment: Assignment, graph: Graph, meter: ModelMeter
    ) -> Any:
        """Run the graph until its answer is usable. Replay finds each round's answer on record."""
        memory = ctx.team.memory.setdefault(ctx.member.id, []) if assignment.remember else []
        before = list(memory)
        memory.append(Earlier(ctx.journal, ctx.key, assignment.prompt()))
        inputs, runner, opening, remark = InputMapper(graph), None, None, None
        for round in itertools.count(1):
            step = f"answer/{round}"
            if noted := ctx.get(Noted, step):
                answer = noted.value
            else:
                if runner is None:
                    with ctx.run.activity.working():
                        runner, opening = await self._open(ctx, assignment, graph, meter, before)
                output = await runner.run(round, opening, remark or opening)
                answer = ctx.note(step, _judged(output, meter))
            if (reason := assignment.blocked_by(answer.get("value"))) and self._is_agent:
                ctx.give_up(step, reason, "blocked")
                remark = inputs.remark(UNBLOCKED)
                continue
            try:
                value = _usable(answer, assignment)
            except ValueError as error:
                remark = inputs.remark(str(error), answer.get("faulty", ()))
                if round % PATIENCE == 0 or not inputs.takes_messages:
                    ctx.give_up(step, f"it gave no usable answer. {error}")
                continue
            if not can_go_on(graph) or not (told := await _last_words(ctx, round)):
                break
            remark = {"messages": told}
        return value

    async def _open(
        self,
        ctx: AssignmentContext,
        assignment: Assignment,
        graph: Graph,
        meter: ModelMeter,
        in_this_run: Sequence[Earlier],
    ) -> tuple[GraphRunner, Any]:
        """The graph as its memory leaves it, and its input for this assignment."""
        owner, inputs, outer = await _owner(ctx), InputMapper(graph), ctx.run.node.state
        memory = GraphMemory(ctx, graph)
        await memory.restore(assignment, in_this_run)
        remembered, prompt = memory.messages(), prompt_id(owner, ctx.key)
        # The outer value replaces the member's own, but a dict of files goes through its reducer.
        replaced = [k for k, value in inputs.shared(outer).items() if not isinstance(value, dict)]
        seeded, elision = memory.seeded(without=replaced), Elision(remembered, prompt)
        max_repeats = self._member.max_repeats or MOST_REPEATS
        runner = GraphRunner(ctx, seeded, meter, self._policy, owner, elision, max_repeats)
        if assignment.follow_on and in_this_run and self._is_agent:
            assignment = replace(assignment, task=assignment.follow_on, given={}, briefing=None)
        placed = await _placed(ctx, assignment, graph, remembered) if self._is_agent else assignment
        text = as_one_text(placed, briefed=self._is_agent)
        if (told := assignment.briefing) and any(m.text.startswith(told.text) for m in remembered):
            text = text.removeprefix(f"{told.text}\n\n")
        return runner, inputs.opening(assignment, remembered, HumanMessage(text, id=prompt), outer)


async def _placed(
    ctx: AssignmentContext, assignment: Assignment, graph: Graph, remembered: Sequence[BaseMessage]
) -> Assignment:
    """`assignment` with what the graph's tools tell of their place, less guidance that it has."""
    told = await informed(ctx, replace(assignment, role=""), surroundings_of(tools_in(graph)), ())
    is_new = told.role and not any(told.role in message.text for message in remembered)
    role = f"{assignment.role}\n\n{told.role}".strip() if is_new else assignment.role
    return replace(told, role=role)


async def _last_words(ctx: AssignmentContext, round: int) -> list[BaseMessage]:
    """The messages that came while an agent gave its answer. They are the next round's input."""
    step = f"round/{round + 1}"
    # That input may be in a checkpoint already, so nothing is added to it later.
    return as_messages(ctx, step, ctx.mail.delivered(step) or await ctx.mail.take(step))


async def _owner(ctx: AssignmentContext) -> str:
    """The run under whose name the assignment's checkpoints are.

    A copied thread has those of the run that it copied. A fork on a new thread has none.
    """
    run, node = ctx.journal.run, ctx.run.node
    owner: str = ctx.note(OWNER, run)
    if owner != run:
        with store_errors():
            if await node.saver.aget_tuple(config_of(node.thread, owner, ctx.key)):
                return owner
        if ctx.get(Replied, 1):
            ctx.give_up(f"fork/{run}", _FORKED)
        ctx.journal.append(Noted(key=ctx.key, step=OWNER, value=run))
    return run


def _judged(values: Any, meter: ModelMeter) -> dict[str, Any]:
    try:
        return {"value": answer_in(values, meter.last_reply)}
    except NoAnswer as error:
        return {"problem": str(error), "faulty": error.faulty}


def _usable(answer: dict[str, Any], assignment: Assignment) -> Any:
    if "problem" in answer:
        raise ValueError(answer["problem"])
    return parse(assignment.output, answer["value"]) if assignment.output else answer["value"]
