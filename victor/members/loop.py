"""The model-and-tools loop. On replay it walks the same turns, and finds each on record."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from victor.calls.screening import screened, shown
from victor.journal.plain import as_text
from victor.journal.records import CallEnded, Replied, ToolCall
from victor.members.memory import Memory, note_window
from victor.members.model_caller import CHARACTERS_PER_TOKEN, ModelCaller, ModelConfig
from victor.members.recall import note_text, system_texts
from victor.members.steps import PROMPT, TOLD, Outcome, StepWriter
from victor.members.structured import answer_in, json_request, name_of
from victor.members.toolbox import ToolSession, read_more
from victor.members.transcript import Entry, Transcript
from victor.runtime.assignment import Assignment
from victor.runtime.bridge import call_user
from victor.runtime.excerpts import LONGEST
from victor.runtime.seat import Seat
from victor.runtime.signals import Failure
from victor.text import shorten

PATIENCE = 3
"""How often a member may give an unusable answer in a row, or make one futile call."""


@dataclass(frozen=True)
class Answer:
    value: Any


class Loop:
    """One assignment of a model member."""

    def __init__(
        self, config: ModelConfig, seat: Seat, assignment: Assignment, tools: ToolSession
    ) -> None:
        self._config = config
        self._seat = seat
        self._assignment = assignment
        self._output = assignment.output
        self._tools = tools
        chat = config.chat
        self._writer = StepWriter(chat.author, chat.context_tokens, seat.run.excerpts)
        self._caller: ModelCaller | None = None
        self._unusable = 0
        self._futile: Counter[tuple[str, str]] = Counter()
        self._open_transcript()

    async def run(self) -> Any:
        await self._begin()
        turn, answer = 0, None
        async with self._tools:
            while answer is None:
                turn += 1
                reply = await self._reply(turn)
                self._seat.said = reply.text
                answer = await self._act(turn, reply)
        return answer.value

    async def _begin(self) -> None:
        assignment = self._assignment
        for tool in assignment.tools:
            self._tools.lend(tool)
        if self._output:
            self._tools.expect(self._output)
        await self._remember()
        prompt, filters = self._writer.prompt(assignment), self._config.input_filters
        note_text(self._seat, PROMPT, shown(filters, prompt))
        # Later turns must read what this one does. A blocked text is left for its hook to refuse.
        prompt = screened(filters, prompt) or prompt
        self._add([Entry.of_prompt(prompt)])

    async def _reply(self, turn: int) -> Replied:
        seat, config = self._seat, self._config
        if reply := seat.get(Replied, turn):
            return reply
        if self._caller is None:
            system, hints = await self._system(), self._assignment.hints
            self._caller = ModelCaller(seat, config.chat, config.price, system, hints)
        reply = await self._caller.reply(turn, self._transcript, self._tools)
        note_window(seat, self._transcript)
        return reply

    async def _act(self, turn: int, reply: Replied) -> Answer | None:
        return await (self._conclude if self._is_final(reply) else self._call_tools)(turn, reply)

    def _open_transcript(self) -> None:
        seat, self._transcript = self._seat, Transcript()
        if self._assignment.remember:
            self._transcript = seat.team.memory.setdefault(seat.member.id, self._transcript)

    async def _remember(self) -> None:
        if not self._transcript:
            memory = self._memory()
            await memory.restore(self._transcript)
            if memory.has_cuts:
                self._lend_read_more()

    def _memory(self) -> Memory:
        chat = self._config.chat
        room = int(chat.context_tokens * CHARACTERS_PER_TOKEN)
        has_tools = bool(self._tools.specs or self._config.toolbox.toolsets)
        return Memory(self._seat, self._assignment, chat, room=room, has_tools=has_tools)

    async def _system(self) -> str:
        seat, assignment, own = self._seat, self._assignment, self._config.instructions
        if callable(own):
            await seat.begin()
            async with seat.shift.deadline():
                own = await call_user(own, seat.run.host.runtime.context)
            if not isinstance(own, str):
                raise Failure(f"its instructions returned a {type(own).__name__}, not text.")
        shared = system_texts(seat, assignment)
        parts = [own, *shared, assignment.role, _how_to_answer(self._output)]
        return "\n\n".join(filter(None, parts))

    def _is_final(self, reply: Replied) -> bool:
        names = [call.name for call in reply.calls]
        return not names or (self._output is not None and names == [name_of(self._output)])

    async def _conclude(self, turn: int, reply: Replied) -> Answer | None:
        """Take the reply as the answer, or tell the model why it is none."""
        if reply.ending == "paused" and not reply.calls:
            # The provider goes on with a turn that it paused when it is sent the reply as it is.
            self._add(self._writer.answer(reply, None))
            return None
        try:
            answer, problem = Answer(answer_in(reply, self._output, self._tools.names)), None
        except ValueError as error:
            answer, problem = None, str(error)
        if answer:
            problem = await self._assignment.objection(self._seat, turn)
        self._add(self._writer.answer(reply, problem))
        if not problem:
            return answer
        note_text(self._seat, f"{TOLD}{turn}", problem)
        self._unusable += 1
        if self._unusable >= PATIENCE:
            self._give_up(turn, f"it gave no usable answer in {PATIENCE} tries. {problem}")
        return None

    async def _call_tools(self, turn: int, reply: Replied) -> Answer | None:
        in_order = self._assignment.one_at_a_time
        results = await self._tools.results(turn, reply.calls, in_order=in_order)
        pairs = list(zip(reply.calls, results, strict=True))
        outcomes = [Outcome(end, self._tools.is_lent(call)) for call, end in pairs]
        self._add(self._writer.calls(reply, outcomes))
        for index, outcome in enumerate(outcomes):
            # The call's own record holds only the start of what a team's tool returns.
            step, result = f"{turn}/{index}", outcome.ended.result
            stored = self._seat.get(CallEnded, step) if outcome.is_whole else None
            if stored and stored.result != result:
                note_text(self._seat, TOLD + step, result)
        self._notice_repeats(turn, pairs)
        direct = [end for call, end in pairs if end.status == "ok" and self._tools.ends_work(call)]
        if direct and not self._output and not self._assignment.vetoes:
            return Answer(as_text(direct[-1].result))
        return None

    def _notice_repeats(self, turn: int, pairs: Sequence[tuple[ToolCall, CallEnded]]) -> None:
        """Errors are forgotten once some call succeeds. Rejections never are."""
        if any(ended.status == "ok" for _, ended in pairs):
            self._unusable = 0
            for key in [key for key in self._futile if key[0] == "error"]:
                del self._futile[key]
        futile = {
            (ended.status, f"{call.name}({as_text(call.args)})"): ended
            for call, ended in pairs
            if ended.status != "ok"
        }
        for key, ended in futile.items():
            self._futile[key] += 1
            if self._futile[key] >= PATIENCE:
                call, result = shorten(key[1], 200), shorten(as_text(ended.result), 500)
                self._give_up(turn, f"it repeated {call} {PATIENCE} times in vain. {result}")

    def _give_up(self, turn: int, reason: str) -> None:
        self._seat.give_up(str(turn), reason)
        self._unusable = 0
        self._futile.clear()

    def _add(self, entries: Sequence[Entry]) -> None:
        self._extend(entries)
        if any(entry.cut_texts for entry in entries):
            self._lend_read_more()

    def _extend(self, entries: Sequence[Entry]) -> None:
        self._transcript.extend(entries)

    def _lend_read_more(self) -> None:
        self._tools.lend(read_more(min(self._config.chat.context_tokens, LONGEST)))


def _how_to_answer(output: type[BaseModel] | None) -> str:
    if output is None:
        return ""
    return f"Give your final answer by calling {name_of(output)}, or {json_request(output)}"
