"""The tools that a formation lends an agent, and the one that takes a typed answer."""

import asyncio
from typing import Any

from victor.acp.turns import AgentCall
from victor.calls.traits import Args
from victor.journal.records import CallEnded, Replied, ToolCall
from victor.members.structured import answer_in, arguments_of, name_of, plain_schema_of
from victor.members.toolbox import use_lent
from victor.runtime.assignment import Assignment
from victor.runtime.assignment_context import AssignmentContext
from victor.text import nearest


class Lending:
    def __init__(self, ctx: AssignmentContext, assignment: Assignment) -> None:
        self._ctx = ctx
        self._assignment = assignment
        self.tools = {tool.name: tool for tool in assignment.tools}
        self.specs = [
            _spec(tool.name, tool.description, plain_schema_of(tool.schema))
            for tool in assignment.tools
            if tool.is_listed
        ]
        if output := assignment.output:
            self.specs.append(
                _spec(name_of(output), "Give your final answer.", arguments_of(output))
            )
        self.names = [spec["name"] for spec in self.specs]
        self.final_text: str | None = None
        """The result of a call that has ended the assignment."""
        self._results: dict[str, CallEnded] = {}
        self._one_at_a_time = asyncio.Lock()

    async def use(self, call: AgentCall) -> CallEnded:
        """Calls run in the order in which they came, which is the order of their replay."""
        async with self._one_at_a_time:
            if call.step not in self._results:
                tool = self.tools[call.name]
                ended = await use_lent(self._ctx, call.step, tool, call.args)
                self._results[call.step] = ended
                if tool.ends_work and ended.status == "ok":
                    self.final_text = ended.result
        return self._results[call.step]

    def hint(self, turn: int) -> str:
        return "\n\n".join(filter(None, (hint(self._ctx, turn) for hint in self._assignment.hints)))

    def problem_with_answer(self, name: str, args: Args) -> str:
        output = self._assignment.output
        if output is None or name != name_of(output):
            return f"There is no tool {name!r}. {nearest(name, self.names)}"
        try:
            answer_in(Replied(calls=(ToolCall("", name, args),)), output, ())
        except ValueError as error:
            return str(error)
        return ""


def _spec(name: str, description: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"name": name, "description": description, "inputSchema": schema}
