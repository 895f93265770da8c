"""The loop of a member with middleware. Replay applies what the hooks decided, and runs none."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Overwrite

from victor.calls.models import ModelExecution
from victor.calls.results import output_of, redacted, unpack
from victor.journal.content import text_of
from victor.journal.records import CallEnded, Noted, Replied
from victor.members.entries import Change, Entry
from victor.members.loop import Answer, Loop
from victor.members.middleware.model import Spent, WrappedModel
from victor.members.middleware.scope import HookScope, current_scope
from victor.members.middleware.stack import MiddlewareStack
from victor.members.middleware.state import AgentState, Draft
from victor.members.middleware.tools import WrappedTools, answer_for
from victor.members.model_caller import ModelConfig
from victor.members.replies import charged, message_of, record_of
from victor.members.steps import BASIS, HOOKS, before_phase, compactions_before
from victor.members.tokens import TokenRelay
from victor.members.transcript import Item
from victor.runtime.assignment import Assignment
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.signals import Failure

_BEGUN = f"{HOOKS}begun"
_MOST_JUMPS = 25
_NOT_RUN = "Middleware went on without this call, so it did not run."


class MiddlewareLoop(Loop):
    """Each turn has up to three notes: the changes `before` the model, `after` it, and its `tail`.

    The reply is recorded as the last hook left it. The tail is what hooks put after the reply.
    """

    _tools: WrappedTools

    def __init__(
        self,
        config: ModelConfig,
        stack: MiddlewareStack,
        ctx: AssignmentContext,
        assignment: Assignment,
    ) -> None:
        tools = WrappedTools(ctx, config.toolbox, config.chat.secrets, stack)
        self._stack = stack
        super().__init__(config, ctx, assignment, tools)
        self._scope = tools.scope = HookScope(ctx, self._state, config)
        self._model: WrappedModel | None = None
        self._updates: list[tuple[str, Any]] = []
        """What tools have returned in a `Command`. It joins the next change that is recorded."""
        self._applied: tuple[int, str] | None = None
        """The turn and the phase of the last change before a model call that was applied."""
        self._jump = ""
        self._is_ending = False

    async def run(self) -> Any:
        token = current_scope.set(self._scope)
        try:
            return await super().run()
        finally:
            current_scope.reset(token)

    def _open_transcript(self) -> None:
        ctx = self._ctx
        self._state = AgentState(self._stack.schema, ctx.run.node.saver.serde)
        if self._assignment.remember:
            self._state = ctx.team.memory.setdefault(ctx.member.id, self._state)

    async def _remember(self) -> bool:
        state = self._state
        state.assignments += 1
        if is_first := not state.messages:
            memory = self._memory()
            state.extend(await memory.everything())
            if memory.has_cuts:
                self._lend_read_more()
        state.extend([Change.of(self._ctx.note(BASIS, state.basis), is_basis=True)])
        return is_first

    async def _history(self, is_whole: bool) -> Sequence[Entry]:
        """What the hooks have taken out or redacted cannot be read again."""
        return self._state.transcript(self._state.messages).history

    def _extend(self, items: Sequence[Item]) -> None:
        self._state.extend(items)

    async def _reply(self, turn: int) -> Replied:
        ctx, stack = self._ctx, self._stack
        for entry in await self._unheard(turn):
            self._apply_before(turn)
            self._hear(entry)
            self._is_ending = False
        step = f"{HOOKS}{turn}/{before_phase(self._heard)}"
        if not ctx.get(Replied, turn) and not ctx.get(Noted, step):
            await self._scope.run(step, partial(self._before, turn))
        self._apply_before(turn)
        self._updates.clear()
        if not (reply := ctx.get(Replied, turn)):
            await self._tools.open()
            reply = await self._scope.run(f"{HOOKS}{turn}/after", partial(self._ask, turn))
        self._jump = self._apply(turn, "after")
        self._extend([*compactions_before(ctx.journal, ctx.key, turn)])
        self._is_ending = False
        if stack.wrap_tool_call or stack.tools or stack.reviews:
            self._scope.last_reply = [message_of(reply, self._config.chat.author)]
        return reply

    async def _act(self, turn: int, reply: Replied) -> Answer | None:
        if self._jump == "model" and not reply.calls:
            answer = None
            self._add(self._writer.answer(reply, None))
        elif self._is_final(reply) and self._jump != "model":
            answer = await self._conclude(turn, reply)
        else:
            answer = await self._call_tools(turn, reply)
            self._take_updates(turn, reply)
            if answer and self._stack.after_agent:
                # A tool has given the answer, which the last hooks have yet to see.
                answer, self._is_ending = None, True
        self._apply(turn, "tail")
        return answer

    async def _before(self, turn: int, config: RunnableConfig) -> None:
        scope, stack, draft = self._scope, self._stack, self._state.draft()
        for key, value in self._updates:
            draft.update({key: value})
        is_first = not self._ctx.get(Noted, _BEGUN)
        jump = await self._before_agent(draft, config) if is_first else ""
        jump = "end" if self._is_ending else jump
        for _ in range(_MOST_JUMPS):
            if jump in ("tools", "end"):
                break
            if not (jump := await scope.call_hooks(stack.before_model, draft, config)):
                break
        else:
            raise Failure(f"its middleware jumped back {_MOST_JUMPS} times without a model call.")
        if jump:
            # What the hooks say in the model's place becomes this turn's reply.
            jump = await self._conclude_hooks(draft, jump, config)
            self._record(turn, draft, jump, Spent(turn))
        elif stack.before_model or self._updates or is_first:
            change = self._state.difference(draft, scope.caller.secrets)
            self._note(turn, before_phase(self._heard), change)
        self._ctx.note(_BEGUN)

    async def _before_agent(self, draft: Draft, config: RunnableConfig) -> str:
        outer = self._ctx.run.node.state
        fields = outer if isinstance(outer, Mapping) else getattr(outer, "__dict__", {})
        # The graph's value replaces the member's own, which may have come from it.
        draft.update({k: Overwrite(fields[k]) for k in self._stack.schema.inputs & fields.keys()})
        return await self._scope.call_hooks(self._stack.before_agent, draft, config)

    async def _ask(self, turn: int, config: RunnableConfig) -> Replied:
        if self._model is None:
            system = await self._system()
            self._model = WrappedModel(self._tools, self._config, system)
        draft, spent = self._state.draft(), Spent(turn)
        try:
            await self._model.reply(draft, spent)
            jump = await self._scope.call_hooks(self._stack.after_model, draft, config)
            return self._record(turn, draft, await self._conclude_hooks(draft, jump, config), spent)
        finally:
            self._model.charge(spent)

    async def _conclude_hooks(self, draft: Draft, jump: str, config: RunnableConfig) -> str:
        """Run `after_agent` if the member is about to answer, and give the last jump."""
        place = self._place_of_reply(draft)
        said = draft.messages[place] if place is not None else None
        is_final = said is not None and self._is_final(record_of(said))
        if jump == "end" or (is_final and jump != "model"):
            return await self._scope.call_hooks(self._stack.after_agent, draft, config) or "end"
        return jump

    def _place_of_reply(self, draft: Draft) -> int | None:
        """Of the last AI message, if it is new."""
        known = {message.id for message in self._state.messages}
        for place in reversed(range(len(draft.messages))):
            if draft.messages[place].id in known:
                break
            if draft.messages[place].type == "ai":
                return place
        return None

    def _record(self, turn: int, draft: Draft, jump: str, spent: Spent) -> Replied:
        """Append the reply with all that the hooks decided about it, for one commit to store."""
        ctx, state, secrets = self._ctx, self._state, self._scope.caller.secrets
        message, tail = self._split(draft, jump)
        message = redacted(message, secrets)
        reply = charged(record_of(message, ctx.key, turn, spent.author), spent.reply, spent.pricing)
        change = state.difference(draft, secrets)
        rest = state.addition([m for m in tail if m.type != "tool"], secrets)
        if ctx.run.node.is_watched and not spent.was_streamed and spent.reply:
            TokenRelay(ctx).say(message)
        spent.reply = None
        if change or jump == "model":
            self._note(turn, "after", change, jump)
        if rest:
            self._note(turn, "tail", rest)
        ModelExecution(ctx, turn).finish(reply)
        answers = {m.tool_call_id: m for m in tail if isinstance(m, ToolMessage)}
        for index, call in enumerate(reply.calls):
            refusal = ToolMessage(_NOT_RUN, tool_call_id=call.id, status="error")
            if answer := answers.get(call.id, refusal if jump == "model" else None):
                output, step = output_of(answer, call.id).redacted(secrets), f"{turn}/{index}"
                answer_for(ctx, step, output.bounded().record(ctx.key, step, None))
        return reply

    def _split(self, draft: Draft, jump: str) -> tuple[AIMessage, list[BaseMessage]]:
        """Take this turn's reply out of `draft`, with the messages after it."""
        place = self._place_of_reply(draft)
        if place is None:
            last = draft.messages[-1] if draft.messages else None
            if jump == "end" and (last is None or last.type not in ("ai", "tool")):
                raise Failure("its middleware jumped to the end without a message to answer with.")
            return AIMessage(text_of(last.content) if last and jump == "end" else ""), []
        message, *tail = draft.messages[place:]
        del draft.messages[place:]
        assert isinstance(message, AIMessage)
        if jump == "end" and not self._is_final(record_of(message)):
            said = text_of((tail[-1] if tail else message).content)
            return AIMessage(said), []
        return _with_its_calls(message), tail

    def _take_updates(self, turn: int, reply: Replied) -> None:
        for index in range(len(reply.calls)):
            ended = self._ctx.get(CallEnded, f"{turn}/{index}")
            if ended and ended.updates:
                self._updates += unpack(self._scope.caller.serde, ended.updates)

    def _note(self, turn: int, phase: str, change: Any, jump: str = "") -> None:
        value = {"change": change, "jump": jump}
        self._ctx.note(f"{HOOKS}{turn}/{phase}", {k: v for k, v in value.items() if v})

    def _apply_before(self, turn: int) -> None:
        """Apply, once, what the hooks made of the messages so far, if they have run on those."""
        phase = before_phase(self._heard)
        if self._applied != (turn, phase) and self._ctx.get(Noted, f"{HOOKS}{turn}/{phase}"):
            self._applied = turn, phase
            self._apply(turn, phase)
            self._updates.clear()

    def _apply(self, turn: int, phase: str) -> str:
        """Apply a recorded change, and give the recorded jump."""
        noted = self._ctx.get(Noted, f"{HOOKS}{turn}/{phase}")
        if noted and "change" in noted.value:
            self._state.apply(noted.value["change"])
        return str(noted.value.get("jump", "")) if noted else ""


def _with_its_calls(message: AIMessage) -> AIMessage:
    """Hooks edit `tool_calls`, and leave the provider's own form of each call as it was."""
    if isinstance(message.content, str):
        return message
    args = {call["id"]: call["args"] for call in (*message.tool_calls, *message.invalid_tool_calls)}
    given: list[Any] = message.content
    blocks: list[Any] = []
    for block in given:
        match block:
            case {"type": "tool_use", "id": id} | {"type": "function_call", "call_id": id} if (
                id not in args
            ):
                pass
            case {"type": "function_call", "call_id": id} if isinstance(args[id], dict):
                blocks.append({**block, "arguments": json.dumps(args[id], default=str)})
            case _:
                blocks.append(block)
    return message.model_copy(update={"content": blocks})
