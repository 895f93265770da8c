"""A graph's interrupts as its member's requests, and their decisions as its resume values."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from langchain_core.tools import BaseTool
from langgraph.types import Interrupt
from msgspec.structs import replace

from victor.calls.caller import Caller
from victor.calls.execution import open_question
from victor.calls.history import tries
from victor.calls.inner import note_review
from victor.journal.decisions import schema_problem
from victor.journal.plain import as_text, plain
from victor.journal.records import Decided, DecisionType, Noted, Question
from victor.runtime.assignment_context import AssignmentContext

_ALL: tuple[DecisionType, ...] = get_args(DecisionType)


class Pauses:
    def __init__(self, caller: Caller, tools: Mapping[str, BaseTool]) -> None:
        self._ctx = caller.ctx
        self._caller = caller
        self._tools = tools
        self._asked: dict[str, asyncio.Task[Any]] = {}
        self.unstored: set[str] = set()
        """The interrupts that were answered since the graph last stored anything."""

    def unanswered(self, stored: Iterable[Interrupt]) -> list[Interrupt]:
        """Those whose answers the graph cannot have kept. It would give one to the next in line."""
        marks = ((i, self._ctx.get(Noted, f"answered/{i.id}")) for i in stored)
        return [interrupt for interrupt, mark in marks if not (mark and mark.value)]

    def open(self, interrupts: Iterable[Interrupt]) -> None:
        """Raise their requests now. One that was parked while the graph worked waits again."""
        for interrupt in interrupts:
            task = self._asked.get(interrupt.id)
            if task is None or (task.done() and task.exception()):
                self._asked[interrupt.id] = asyncio.Task(self._answer(interrupt))

    async def answers(self, interrupts: Iterable[Interrupt]) -> dict[str, Any]:
        """Resume values by interrupt id, as soon as there is one."""
        interrupts = list(interrupts)
        self.open(interrupts)
        tasks = {interrupt.id: self._asked[interrupt.id] for interrupt in interrupts}
        with self._ctx.lease.idle():
            await asyncio.wait(tasks.values(), return_when=asyncio.FIRST_COMPLETED)
        answers = {id: task.result() for id, task in tasks.items() if task.done()}
        self.unstored.update(answers)
        self._mark_unstored(True)
        return answers

    async def close(self) -> None:
        for task in self._asked.values():
            task.cancel()
        await asyncio.gather(*self._asked.values(), return_exceptions=True)
        self._mark_unstored(False)

    def _mark_unstored(self, answered: bool) -> None:
        for id in self.unstored:
            mark = Noted(key=self._ctx.key, step=f"answered/{id}", value=answered)
            self._ctx.journal.append(mark)

    async def _answer(self, interrupt: Interrupt) -> Any:
        place, value = f"interrupt/{interrupt.id}", plain(interrupt.value)
        schema = interrupt.response_schema if isinstance(interrupt.response_schema, dict) else {}
        match value:
            case {"action_requests": [*actions], "review_configs": [*reviews]}:
                allowed = {r["action_name"]: r["allowed_decisions"] for r in reviews}
                asked = (
                    self._decide(f"{place}/{index}", action, allowed.get(action["name"], _ALL))
                    for index, action in enumerate(actions)
                )
                return {"decisions": await self._ctx.team.gather(asked)}
            case {"type": "tool_approval"}:
                return await self._decide(place, value, _choices_in(schema))
        return await self._reply(place, open_question(self._ctx.member.id, value), schema)

    async def _decide(
        self, place: str, action: dict[str, Any], allowed: Iterable[DecisionType]
    ) -> dict[str, Any]:
        """A decision in the form that `HumanInTheLoopMiddleware` takes."""
        name, args, text = action["name"], action["args"], action.get("description", "")
        schema = (
            self._caller.tool(self._tools[name]).signature.schema if name in self._tools else None
        )
        question = Question(name, args, text, allowed=tuple(allowed), schema=schema)
        decided = await self._ctx.ask_person(place, question)
        decision: dict[str, Any] = {"type": decided.type}
        if "tool_call_id" in action:
            is_overruled = decided.type != "approve" and decided.args != args
            note_review(self._ctx, action["tool_call_id"], args, is_overruled=is_overruled)
        if "id" in action:
            decision["id"] = action["id"]
        if decided.args is not None:
            decision["edited_action"] = {"name": name, "args": decided.args}
        if decided.message is not None:
            decision["message"] = as_text(decided.message)
        return decision

    async def _reply(self, place: str, question: Question, schema: dict[str, Any]) -> Any:
        """An answer that breaks the interrupt's `response_schema` is asked for again."""
        asked = question
        wrapped = {"properties": {"answer": schema}, "$defs": schema.get("$defs", {})}
        for step in tries(place):
            answer = (await _insist(self._ctx, f"{step}/reply", asked)).message
            if not (problem := schema_problem(wrapped, {"answer": answer})):
                break
            text = f"{question.description} The last answer did not fit. {problem}"
            asked = replace(question, description=text)
        return answer


async def _insist(ctx: AssignmentContext, place: str, question: Question) -> Decided:
    """For code that cannot be told of a rejection. That fails the member, whose retry asks anew."""
    for step in tries(place):
        decided = await ctx.ask_person(step, question)
        if decided.type != "reject":
            break
        reason = f" Reason: {decided.message}" if decided.message else ""
        ctx.give_up(step, f"a person rejected its request {question.name!r}.{reason}", "error")
    return decided


def _choices_in(schema: dict[str, Any]) -> list[DecisionType]:
    """The schema is that of one decision, or a union that is told apart by `type`."""
    if "discriminator" in schema:
        return [choice for choice in _ALL if choice in schema["discriminator"]["mapping"]]
    return [schema["properties"]["type"]["const"]] if schema else [*_ALL]
