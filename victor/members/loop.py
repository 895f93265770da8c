"""The model-and-tools loop. On replay it walks the same turns, and finds each on record."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from victor.journal.content import attachments_of, text_of
from victor.journal.plain import as_text
from victor.journal.records import CallEnded, Replied, ToolCall
from victor.members.chat import Chat
from victor.members.replies import problem_in
from victor.members.speaker import Speaker
from victor.members.structured import json_request, name_of, parse
from victor.members.toolbox import Kit, Toolbox, read_more
from victor.members.transcript import Transcript, edit_notice, is_media
from victor.runtime.assignment import Assignment
from victor.runtime.excerpts import CUT_MARK, LONGEST
from victor.runtime.limits import Price
from victor.runtime.seat import Seat
from victor.text import shorten

PATIENCE = 3
"""How often a member may give an unusable answer in a row, or make one futile call."""

_SHORTEST_EXCERPT = 500


@dataclass(frozen=True)
class Persona:
    """All that stays the same from one assignment of a model member to the next."""

    chat: Chat
    instructions: str
    toolbox: Toolbox
    price: Price | None


@dataclass(frozen=True)
class _Answer:
    value: Any


class Loop:
    def __init__(self, persona: Persona, seat: Seat, assignment: Assignment) -> None:
        self._persona = persona
        self._seat = seat
        self._assignment = assignment
        self._output = assignment.output
        self._kit = Kit(seat, persona.toolbox, persona.chat.secrets)
        self._transcript = Transcript(persona.chat.author)
        if assignment.remember:
            self._transcript = seat.team.memory.setdefault(seat.member.id, self._transcript)
        self._unusable = 0
        self._futile: Counter[tuple[str, str]] = Counter()

    async def run(self) -> Any:
        seat, kit = self._seat, self._kit
        self._begin()
        turn, answer = 0, None
        async with kit:
            while answer is None:
                turn += 1
                reply = seat.get(Replied, turn)
                reply = reply or await self._speaker.reply(turn, self._transcript, kit)
                seat.said = reply.text
                act = self._conclude if self._is_final(reply) else self._call_tools
                answer = await act(turn, reply)
        return answer.value

    def _begin(self) -> None:
        assignment, transcript = self._assignment, self._transcript
        for tool in assignment.tools:
            self._kit.lend(tool)
        if self._output:
            self._kit.expect(self._output)
        if not transcript:
            transcript.add_history(assignment.history)
        prompt = assignment.prompt(lambda text: self._excerpt(text, len(assignment.given)))
        transcript.add_prompt(self._readable(prompt) if prompt.strip() else "(empty)")

    @cached_property
    def _speaker(self) -> Speaker:
        persona, assignment = self._persona, self._assignment
        parts = [persona.instructions, assignment.role, _how_to_answer(self._output)]
        system = "\n\n".join(filter(None, parts))
        return Speaker(self._seat, persona.chat, persona.price, system, assignment.hints)

    def _is_final(self, reply: Replied) -> bool:
        names = [call.name for call in reply.calls]
        return not names or (self._output is not None and names == [name_of(self._output)])

    async def _conclude(self, turn: int, reply: Replied) -> _Answer | None:
        """Take the reply as the answer, or tell the model why it is none."""
        try:
            answer, problem = _Answer(_answer_in(reply, self._output)), None
        except ValueError as error:
            answer, problem = None, str(error)
        if answer and self._assignment.veto:
            problem = await self._assignment.veto(self._seat, turn)
        self._transcript.add_turn(reply, [(problem or "Taken.", not problem)] * len(reply.calls))
        if not problem:
            return answer
        if not reply.calls:
            self._transcript.add_remark(problem)
        self._unusable += 1
        if self._unusable >= PATIENCE:
            self._give_up(turn, f"it gave no usable answer in {PATIENCE} tries. {problem}")
        return None

    async def _call_tools(self, turn: int, reply: Replied) -> _Answer | None:
        in_order = self._assignment.one_at_a_time
        results = await self._kit.results(turn, reply.calls, in_order=in_order)
        pairs = list(zip(reply.calls, results, strict=True))
        told = [(self._told(call, end, len(pairs)), end.status == "ok") for call, end in pairs]
        self._transcript.add_turn(reply, told)
        self._notice_repeats(turn, pairs)
        direct = [end for call, end in pairs if end.status == "ok" and self._kit.ends_work(call)]
        if direct and not self._output and not self._assignment.veto:
            return _Answer(as_text(direct[-1].result))
        return None

    def _told(self, call: ToolCall, ended: CallEnded, among: int) -> Any:
        """A call's result as the model reads it."""
        result = ended.result
        edit = edit_notice(ended)
        if is_media(result):
            text = edit + self._readable(self._excerpt(text_of(result), among))
            media = attachments_of(result)
            return [{"type": "text", "text": text}, *media] if text else media
        # A team's tool bounds its own text, and may return JSON, which a cut would break.
        is_whole = self._kit.is_lent(call)
        return edit + self._readable(result if is_whole else self._excerpt(as_text(result), among))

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

    def _excerpt(self, text: str, among: int) -> str:
        """Texts that arrive together share about half of the context."""
        share = max(self._persona.chat.context_tokens // among, _SHORTEST_EXCERPT)
        return self._seat.run.excerpts.cut(text, min(share, LONGEST))

    def _readable(self, text: str) -> str:
        if CUT_MARK in text:
            self._kit.lend(read_more(min(self._persona.chat.context_tokens, LONGEST)))
        return text


def _answer_in(reply: Replied, output: type[BaseModel] | None) -> Any:
    if problem := problem_in(reply):
        raise ValueError(problem)
    if output is None:
        return reply.text
    try:
        return parse(output, reply.calls[0].args if reply.calls else reply.text)
    except ValueError as error:
        raise ValueError(f"{error}\nCall {name_of(output)} with your answer.") from None


def _how_to_answer(output: type[BaseModel] | None) -> str:
    if output is None:
        return ""
    return f"Give your final answer by calling {name_of(output)}, or {json_request(output)}"
