"""The model-and-tools loop. On replay it walks the same turns, and finds each on record."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from victor.calls.screening import screened, shown
from victor.journal.content import answer_of
from victor.journal.plain import as_text
from victor.journal.records import CallEnded, MemberEnded, ModelStarted, Noted, Replied
from victor.members.compaction import MOST_CHARACTERS_PER_TOKEN, working_size
from victor.members.entries import Entry
from victor.members.memory import Memory
from victor.members.model_caller import ModelCaller, ModelConfig
from victor.members.reading import read_more
from victor.members.recall import note_text, system_texts
from victor.members.repeats import PATIENCE, POLLING_SECONDS, Repeats
from victor.members.steps import (
    HINT,
    PROMPT,
    TOLD,
    CallOutcome,
    StepWriter,
    compactions_before,
    end_of_call,
)
from victor.members.structured import answer_in, json_request, name_of
from victor.members.toolbox import ToolSession
from victor.members.transcript import Item, Transcript
from victor.runtime.assignment import Assignment
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.bridge import call_user
from victor.runtime.briefing import UNBLOCKED
from victor.runtime.excerpts import LONGEST
from victor.runtime.signals import Dismissed, Failure, Interrupted, TimedOut


@dataclass(frozen=True)
class Answer:
    value: Any
    hands_on: bool = False
    """The member has passed its work to another, who is to read any new message."""


class Loop:
    """One assignment of a model member."""

    def __init__(
        self,
        config: ModelConfig,
        ctx: AssignmentContext,
        assignment: Assignment,
        tools: ToolSession,
    ) -> None:
        self._config = config
        self._ctx = ctx
        self._assignment = assignment
        self._output = assignment.output
        self._tools = tools
        chat = config.chat
        tools.charge_models(config.price, chat.facts)
        self._writer = StepWriter(chat.author, chat.context_tokens, ctx.run.excerpts)
        self._caller: ModelCaller | None = None
        self._heard = 0
        """How many of the messages before this turn's request the transcript has."""
        self._unusable = 0
        self._repeats = Repeats(config.max_repeats)
        self._open_transcript()

    async def run(self) -> Any:
        await self._begin()
        turn, answer = 0, None
        async with self._tools:
            while answer is None:
                turn, self._heard, reply = turn + 1, 0, None
                while reply is None:
                    with suppress(Interrupted):
                        reply = await self._reply(turn)
                self._ctx.said = reply.text
                answer = await self._act(turn, reply)
                if answer and not answer.hands_on and await self._messages(turn + 1):
                    answer = None
        return answer.value

    async def _begin(self) -> None:
        assignment = self._assignment
        for tool in assignment.tools:
            self._tools.lend(tool)
        if self._output:
            self._tools.expect(self._output)
        if self._tools.has_results:
            # Adding a tool later would void all that the provider has cached.
            self._lend_read_more()
        is_first = await self._remember()
        prompt = self._writer.prompt(assignment, is_first=is_first)
        filters = self._config.input_filters
        note_text(self._ctx, PROMPT, shown(filters, prompt))
        # Later turns must read what this one does. A blocked text is left for its hook to refuse.
        prompt = screened(filters, prompt) or prompt
        self._add([self._writer.opening(self._ctx.key, prompt, is_task=is_first)])

    async def _reply(self, turn: int) -> Replied:
        ctx, config = self._ctx, self._config
        for entry in await self._unheard(turn):
            self._hear(entry)
        if reply := ctx.get(Replied, turn):
            self._extend([*compactions_before(ctx.journal, ctx.key, turn)])
            return reply
        if self._caller is None:
            self._caller = ModelCaller(ctx, config.chat, config, await self._system())
        return await self._caller.reply(turn, self._transcript, self._tools)

    async def _messages(self, turn: int) -> list[str]:
        """All that a person sent before this turn's request, which is open until it has a reply."""
        mail = self._ctx.mail
        return mail.delivered(turn) if self._ctx.get(Replied, turn) else await mail.take(turn)

    async def _unheard(self, turn: int) -> list[Entry]:
        return self._writer.messages(self._ctx.key, turn, await self._messages(turn))[self._heard :]

    def _hear(self, message: Entry) -> None:
        self._add([message])
        self._heard += 1

    async def _act(self, turn: int, reply: Replied) -> Answer | None:
        return await (self._conclude if self._is_final(reply) else self._call_tools)(turn, reply)

    def _open_transcript(self) -> None:
        ctx, self._transcript = self._ctx, Transcript()
        if self._assignment.remember:
            self._transcript = ctx.team.memory.setdefault(ctx.member.id, self._transcript)

    async def _remember(self) -> bool:
        """Take in what comes before the prompt. False if an earlier assignment has done so."""
        transcript, config = self._transcript, self._config
        transcript.assignments += 1
        if transcript:
            return False
        tokens = working_size(config.chat.context_tokens, config.working_tokens)
        memory = self._memory()
        transcript.extend(await memory.recent(tokens * MOST_CHARACTERS_PER_TOKEN))
        transcript.remembered = len(transcript.history)
        if memory.has_cuts:
            self._lend_read_more()
        return True

    def _memory(self) -> Memory:
        has_tools = bool(self._tools.specs or self._config.toolbox.toolsets)
        return Memory(self._ctx, self._assignment, self._config.chat, has_tools=has_tools)

    async def _history(self, is_whole: bool) -> Sequence[Entry]:
        """For `read_more`. Only the `whole` has the turns that the transcript began without."""
        transcript = self._transcript
        if not is_whole:
            return transcript.history
        earlier = (item for item in await self._memory().everything() if isinstance(item, Entry))
        return [*earlier, *transcript.history[transcript.remembered :]]

    async def _system(self) -> str:
        ctx, assignment, own = self._ctx, self._assignment, self._config.instructions
        if callable(own):
            await ctx.begin()
            async with ctx.lease.deadline():
                own = await call_user(own, ctx.run.node.runtime.context)
            if not isinstance(own, str):
                raise Failure(f"its instructions returned a {type(own).__name__}, not text.")
        shared = system_texts(ctx, assignment)
        briefing = assignment.briefing.text if assignment.briefing else ""
        form = _how_to_answer(self._output, self._config.chat.calls_tools)
        parts = [own, *shared, briefing, assignment.role, form]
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
        if not reply.calls and (reason := self._assignment.blocked_by(answer_of(reply.content))):
            self._add(self._writer.answer(reply, None))
            self._ctx.give_up(str(turn), reason, "blocked")
            self._add([self._writer.remark(reply, UNBLOCKED)])
            note_text(self._ctx, f"{TOLD}{turn}", UNBLOCKED)
            return None
        # An answer that the team has built on stands, though today it would read as a typed call.
        ended, is_last = self._ctx.get(MemberEnded), not self._ctx.get(Replied, turn + 1)
        tools = () if ended and ended.status == "completed" and is_last else self._tools.names
        try:
            answer, problem = Answer(answer_in(reply, self._output, tools)), None
        except ValueError as error:
            answer, problem = None, str(error)
        if answer:
            problem = await self._assignment.objection(self._ctx, turn, answer.value)
        self._add(self._writer.answer(reply, problem))
        if not problem:
            return answer
        note_text(self._ctx, f"{TOLD}{turn}", problem)
        self._unusable += 1
        if self._unusable >= PATIENCE:
            self._give_up(turn, f"it gave no usable answer in {PATIENCE} tries. {problem}")
        return None

    async def _call_tools(self, turn: int, reply: Replied) -> Answer | None:
        ctx, tools, began = self._ctx, self._tools, time.monotonic()
        results = await self._results(turn, reply)
        pairs = list(zip(reply.calls, results, strict=True))
        # What an earlier entrant went on from was decided then, by its clock and its rules.
        is_past = bool(ctx.get(ModelStarted, turn + 1) or ctx.get(Replied, turn + 1))
        if time.monotonic() - began >= POLLING_SECONDS and not is_past:
            ctx.note(f"waited/{turn}")
        verdict = self._repeats.judge(pairs, has_waited=bool(ctx.get(Noted, f"waited/{turn}")))
        answered = ctx.journal.view.answered
        outcomes = [
            CallOutcome(end, tools.is_lent(call), (ctx.key, f"{turn}/{index}") in answered)
            for index, (call, end) in enumerate(pairs)
        ]
        self._add(self._entries(reply, outcomes, self._hint(turn, verdict.warning, is_past)))
        for index, outcome in enumerate(outcomes):
            # The call's own record holds only the start of what a team's tool returns.
            step, result = f"{turn}/{index}", outcome.ended.result
            stored = self._ctx.get(CallEnded, step) if outcome.is_whole else None
            if stored and stored.result != result:
                note_text(self._ctx, TOLD + step, result)
        if any(ended.status == "ok" for ended in results):
            self._unusable = 0
        if verdict.reason and is_past:
            self._repeats.forgive()
        elif verdict.reason:
            self._give_up(turn, verdict.reason)
        takes_any = not self._output and not self._assignment.vetoes
        for call, end in reversed(pairs):
            if end.status == "ok" and tools.ends_work(call) and (takes_any or tools.is_lent(call)):
                return Answer(as_text(end.result), hands_on=tools.is_lent(call))
        return None

    async def _results(self, turn: int, reply: Replied) -> list[CallEnded]:
        ctx, in_order = self._ctx, self._assignment.one_at_a_time
        try:
            return await self._tools.results(turn, reply.calls, in_order=in_order)
        except (Dismissed, TimedOut, Failure):
            # The member's next assignment must know which of these calls took effect.
            ends = (
                end_of_call(ctx.journal, ctx.key, f"{turn}/{n}") for n in range(len(reply.calls))
            )
            self._add(self._writer.calls(reply, [*map(CallOutcome, ends)], ""))
            raise

    def _entries(self, reply: Replied, outcomes: list[CallOutcome], hint: str) -> list[Entry]:
        """An earlier replay's, if it had the same to word, since their messages are built."""
        derived, place = self._ctx.journal.derived, (Entry, reply.key, reply.step)
        basis = self._config.chat.author, self._config.chat.context_tokens, reply, outcomes, hint
        earlier, entries = derived.get(place, (None, []))
        # Cutting a text also tells this run of the whole, for `read_more`.
        if earlier != basis or any(entry.cut_texts for entry in entries):
            derived[place] = basis, (entries := self._writer.calls(reply, outcomes, hint))
        return [*entries]

    def _hint(self, turn: int, warning: str, is_past: bool) -> str:
        """What is added to the turn's last result. It is recorded, since it must stay there."""
        ctx, step = self._ctx, f"{HINT}{turn}"
        if noted := ctx.get(Noted, step):
            return str(noted.value)
        hints = [] if is_past else [warning, *(h(ctx, turn + 1) for h in self._assignment.hints)]
        text = "\n\n".join(filter(None, hints))
        return str(ctx.note(step, text)) if text else ""

    def _give_up(self, turn: int, reason: str) -> None:
        self._ctx.give_up(str(turn), reason)
        self._unusable = 0
        self._repeats.forgive()

    def _add(self, entries: Sequence[Entry]) -> None:
        self._extend(entries)
        if any(entry.cut_texts for entry in entries):
            self._lend_read_more()

    def _extend(self, items: Sequence[Item]) -> None:
        self._transcript.extend(items)

    def _lend_read_more(self) -> None:
        self._tools.lend(read_more(min(self._config.chat.context_tokens, LONGEST), self._history))


def _how_to_answer(output: type[BaseModel] | None, calls_tools: bool) -> str:
    """The schema is sent once: as a tool, or else here."""
    if output is None:
        return ""
    if calls_tools:
        return f"Give your final answer by calling {name_of(output)}."
    return f"For the final answer, {json_request(output)}"
