"""Judges the calls that a graph's models ask for, turn by turn, as a model member's are judged.

One turn's calls may be spread over tasks, and those over restarts. So each task notes its results,
and the one that completes the turn judges it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from victor.calls.caller import Caller
from victor.calls.results import output_of
from victor.journal.plain import as_text
from victor.journal.records import CallEnded, CallStatus, ModelStarted, Noted, ToolCall
from victor.members.graph.elision import with_lists
from victor.members.repeats import SHOWN_RESULT, RepeatCheck, Repeats
from victor.members.steps import joined
from victor.text import digest, shorten

_STUCK = "stuck"


class Turns:
    def __init__(self, caller: Caller, max_repeats: int) -> None:
        self._ctx = caller.ctx
        self._secrets = caller.secrets
        self._max_repeats = max_repeats
        self._counts: dict[str, Repeats] = {}
        """By the last turn that each has judged. Agents that work side by side count apart."""

    def stop_if_stuck(self) -> None:
        """Call this before a node, by when the graph has stored the results that were judged."""
        if noted := self._ctx.get(Noted, _STUCK):
            turn, reason = noted.value
            self._ctx.give_up(f"turn/{turn}", reason)

    def judged(
        self,
        messages: Sequence[object],
        output: Any,
        statuses: Mapping[str | None, CallStatus],
        *,
        has_waited: bool,
    ) -> Any:
        """What a `ToolNode` returned for `messages`, with any warning in its last result.

        `statuses` are by call id. They tell a rejection from an error, which a message does not.
        """
        ctx, replies = self._ctx, _replies_in(messages)
        reply = next(replies, None)
        # Where no model has been called, the graph's own code has written the calls.
        if reply is None or not ctx.get(ModelStarted, 1):
            return output
        turn, awaited = _key(reply), _unanswered(reply, messages)
        results = _results_in(output, awaited)
        for id, result in results.items():
            ctx.note(_step(turn, id), [*self._outcome(result, statuses.get(id)), has_waited])
        if not results or not all(ctx.get(Noted, _step(turn, id)) for id in awaited):
            return output
        self._counts[turn] = repeats = self._count(replies)
        verdict = self._judge(repeats, reply)
        if verdict.reason:
            ctx.journal.append(Noted(key=ctx.key, step=_STUCK, value=[turn, verdict.reason]))
        if not verdict.warning:
            return output
        *_, last = results.values()
        told = last.model_copy(update={"content": joined(last.content, verdict.warning)})
        return with_lists(output, lambda said: [told if m is last else m for m in said])

    def _outcome(self, result: ToolMessage, recorded: CallStatus | None) -> tuple[CallStatus, str]:
        """The status, and a short text that is the same for the same result."""
        output = output_of(result, result.tool_call_id).redacted(self._secrets)
        if output.status == "ok":
            return "ok", digest(output.result)
        status = recorded if recorded and recorded != "ok" else output.status
        return status, shorten(as_text(output.result), SHOWN_RESULT)

    def _count(self, earlier: Iterator[AIMessage]) -> Repeats:
        """The count after the `earlier` turns, which come latest first."""
        repeats, uncounted = Repeats(self._max_repeats), []
        for reply in earlier:
            if known := self._counts.pop(_key(reply), None):
                repeats = known
                break
            uncounted.append(reply)
        for reply in reversed(uncounted):
            self._judge(repeats, reply)
        return repeats

    def _judge(self, repeats: Repeats, reply: AIMessage) -> RepeatCheck:
        turn, pairs, has_waited = _key(reply), [], False
        for call in reply.tool_calls:
            if noted := self._ctx.get(Noted, _step(turn, call["id"])):
                status, text, is_slow = noted.value
                made = ToolCall("", call["name"], call["args"])
                pairs.append((made, CallEnded(result=text, status=status)))
                has_waited |= is_slow
        verdict = repeats.judge(pairs, has_waited=has_waited) if pairs else RepeatCheck()
        if verdict.reason:
            # Only a resume leads past this turn, and it starts the count again.
            repeats.forgive()
        return verdict


def _replies_in(messages: Sequence[object]) -> Iterator[AIMessage]:
    """Latest first, back to the last prompt or answer, before which the work was another."""
    for message in reversed(messages):
        if isinstance(message, AIMessage) and message.tool_calls and message.id:
            yield message
        elif isinstance(message, AIMessage | HumanMessage):
            return


def _unanswered(reply: AIMessage, messages: Sequence[object]) -> set[str | None]:
    """A review or an output schema may have answered some calls before any `ToolNode` ran."""
    ids = {call["id"] for call in reply.tool_calls}
    for message in reversed(messages):
        if message is reply:
            break
        if isinstance(message, ToolMessage):
            ids.discard(message.tool_call_id)
    return ids


def _results_in(output: Any, ids: set[str | None]) -> dict[str, ToolMessage]:
    found: dict[str, ToolMessage] = {}

    def collect(messages: list[Any]) -> list[Any]:
        results = (m for m in messages if isinstance(m, ToolMessage))
        found.update({m.tool_call_id: m for m in results if m.tool_call_id in ids})
        return messages

    with_lists(output, collect)
    return found


def _key(reply: AIMessage) -> str:
    return digest(reply.id, [call["id"] for call in reply.tool_calls])


def _step(turn: str, call: str | None) -> str:
    return f"result/{digest(turn, call)}"
