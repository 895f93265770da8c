"""OpenTelemetry spans, by the GenAI conventions.

They are made from the records that an entry into a run commits. Replay writes none, so it repeats
no span, and a span holds nothing that the store may not.
"""

import json
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from victor.journal import records as r
from victor.journal.journal import Journal
from victor.journal.plain import as_text
from victor.providers.registry import provider_of
from victor.runtime.assignment import Assignment, AssignmentHook
from victor.runtime.assignment_context import AssignmentContext

_LAST_ENTRY = "trace"
"""The step of the note that names the span of the run's latest traced entry."""
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_PROVIDER_NAMES = {
    "azure_openai": "azure.ai.openai",
    "bedrock_converse": "aws.bedrock",
    "google_genai": "gcp.gen_ai",
    "mistralai": "mistral_ai",
    "xai": "x_ai",
}
"""Where the conventions' name differs from LangChain's."""
_UNFAILED = ("completed", "waiting", "paused", "dismissed", "ok")


@contextmanager
def workflow_span(journal: Journal) -> Iterator["Spans | None"]:
    """The span of one entry, linked to that of the last. Gives None unless it is recorded."""
    assert journal.view.started
    tracer, team = trace.get_tracer("victor"), journal.view.started.shape.id
    propagator, last = TraceContextTextMapPropagator(), journal.get(r.Noted, "", _LAST_ENTRY)
    before = [trace.get_current_span(propagator.extract(last.value))] if last else []
    with tracer.start_as_current_span(
        f"invoke_workflow {team}",
        links=[trace.Link(span.get_span_context()) for span in before],
        attributes={
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": team,
            "gen_ai.conversation.id": journal.pages.thread,
            "victor.run": journal.run,
        },
        record_exception=False,
        set_status_on_exception=False,
    ) as root:
        if not root.is_recording():
            yield None
            return
        propagator.inject(carrier := dict[str, str]())
        journal.append(r.Noted(step=_LAST_ENTRY, value=carrier))
        spans = Spans(tracer, root, journal)
        journal.listeners.append(spans.observe)
        try:
            yield spans
        finally:
            journal.listeners.remove(spans.observe)
            spans.close()


class Spans(AssignmentHook):
    """The open spans of one entry. As a hook, it learns which assignment lies within which."""

    def __init__(self, tracer: trace.Tracer, root: Span, journal: Journal) -> None:
        self._tracer = tracer
        self._root = root
        self._journal = journal
        self._has_content = os.environ.get(_CAPTURE, "").lower().startswith(("true", "span"))
        self._enclosing: ContextVar[str] = ContextVar("victor_assignment", default="")
        self._parents: dict[str, str] = {}
        self._authors: dict[str, str] = {}
        self._agents: dict[str, Span] = {}
        self._calls: dict[tuple[type, str, r.Step], Span] = {}

    @asynccontextmanager
    async def around(self, ctx: AssignmentContext, assignment: Assignment) -> AsyncIterator[None]:
        self._parents[ctx.key] = self._enclosing.get()
        ctx.in_call.append(partial(self._enter_call, ctx.key))
        token = self._enclosing.set(ctx.key)
        try:
            yield
        finally:
            self._enclosing.reset(token)

    def _enter_call(self, key: str, step: str) -> None:
        """Puts the spans that a tool's own code makes beneath that of its call."""
        span = self._calls.get((r.CallStarted, key, step)) or self._agent(key)
        context.attach(trace.set_span_in_context(span))

    def observe(self, commit: r.Commit) -> None:
        for record in commit.records:
            match record:
                case r.MemberStarted():
                    self._agent(record.key)
                case r.MemberEnded():
                    self._end_agent(record)
                case r.ModelStarted():
                    self._start_call(record, "chat", {}, SpanKind.CLIENT)
                case r.Replied() | r.ModelFailed():
                    self._end_model_call(record)
                case r.CallStarted():
                    self._start_tool_call(record)
                case r.CallEnded() | r.CallSuspended():
                    self._end_tool_call(record)
                case r.RunEnded():
                    _set_status(self._root, record.status)

    def close(self) -> None:
        """End the spans of whatever this entry leaves unfinished."""
        ended = self._journal.view.ended
        status = "waiting" if ended and ended.status == "waiting" else "unfinished"
        for span in [*self._calls.values(), *reversed(self._agents.values())]:
            span.set_attribute("victor.status", status)
            span.end()

    def _agent(self, key: str) -> Span:
        """The span of an assignment, which begins with the first thing that it does anew."""
        if not (started := self._journal.get(r.MemberStarted, key)):
            return self._root
        if key not in self._agents:
            attributes = {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.agent.name": started.member,
                "gen_ai.conversation.id": self._journal.pages.thread,
                "victor.key": key,
                **{f"victor.{name}": value for name, value in started.labels.items()},
            }
            parent = trace.set_span_in_context(self._agent(self._parents.get(key, "")))
            name = f"invoke_agent {started.member}"
            self._agents[key] = self._tracer.start_span(name, parent, attributes=attributes)
            if self._has_content:
                message = _messages("user", started.brief)
                self._agents[key].set_attribute("gen_ai.input.messages", message)
        return self._agents[key]

    def _end_agent(self, ended: r.MemberEnded) -> None:
        span = self._agent(ended.key)
        if self._agents.pop(ended.key, None):
            _set_status(span, ended.status, ended.cause)
            span.end()

    def _start_call(
        self, started: r.Record, operation: str, attributes: dict[str, Any], kind: SpanKind
    ) -> Span:
        place = type(started), started.key, started.step
        if interrupted := self._calls.get(place):
            interrupted.end()
        parent = trace.set_span_in_context(self._agent(started.key))
        attributes["gen_ai.operation.name"] = operation
        name = f"{operation} {attributes.get('gen_ai.tool.name', '')}".strip()
        self._calls[place] = span = self._tracer.start_span(name, parent, kind, attributes)
        return span

    def _end_model_call(self, record: r.Replied | r.ModelFailed) -> None:
        if not (span := self._calls.pop((r.ModelStarted, record.key, record.step), None)):
            return
        if isinstance(record, r.ModelFailed):
            _set_status(span, "failed", record.error.partition(":")[0])
        else:
            author = self._authors[record.key] = record.author or self._authors.get(record.key, "")
            model_type, _, model = author.partition(":")
            provider = next(iter(provider_of(model_type).prefixes), model_type)
            span.update_name(f"chat {model}".strip())
            span.set_attributes(
                {
                    "gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider),
                    "gen_ai.request.model": model,
                    "gen_ai.response.finish_reasons": [_finish_reason(record)],
                    "gen_ai.usage.input_tokens": record.tokens[0],
                    "gen_ai.usage.output_tokens": record.tokens[1],
                    "gen_ai.usage.cache_read.input_tokens": record.cached[0],
                    "gen_ai.usage.cache_creation.input_tokens": record.cached[1],
                }
            )
            if self._has_content:
                said = _messages("assistant", record.text, finish_reason=_finish_reason(record))
                span.set_attribute("gen_ai.output.messages", said)
        span.end()

    def _start_tool_call(self, started: r.CallStarted) -> None:
        """A function member's body and a graph's node have no name, and get no span."""
        call = self._journal.call_at(started.key, started.step)
        if not (name := started.name or (call and call.name)):
            return
        attributes = {"gen_ai.tool.name": name} | ({"gen_ai.tool.call.id": call.id} if call else {})
        if self._has_content:
            args = call.args if call and started.args is None else started.args
            attributes["gen_ai.tool.call.arguments"] = as_text(args)
        self._start_call(started, "execute_tool", attributes, SpanKind.INTERNAL)

    def _end_tool_call(self, record: r.CallEnded | r.CallSuspended) -> None:
        step = (
            record.step if isinstance(record, r.CallEnded) else str(record.step).rpartition("@")[0]
        )
        if span := self._calls.pop((r.CallStarted, record.key, step), None):
            _set_status(span, record.status if isinstance(record, r.CallEnded) else "waiting")
            if self._has_content and isinstance(record, r.CallEnded):
                span.set_attribute("gen_ai.tool.call.result", as_text(record.result))
            span.end()


def _set_status(span: Span, status: str, cause: str = "") -> None:
    """An error's text may quote content, so only its kind is given."""
    span.set_attribute("victor.status", status)
    if status not in _UNFAILED:
        span.set_attribute("error.type", cause or status)
        span.set_status(StatusCode.ERROR)


def _finish_reason(reply: r.Replied) -> str:
    reasons = {"done": "stop", "cut_off": "length", "refused": "content_filter"}
    return "tool_call" if reply.calls else reasons.get(reply.ending, "error")


def _messages(role: str, text: str, **more: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}], **more}])
