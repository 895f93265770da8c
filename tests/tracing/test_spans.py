"""Spans as the real OpenTelemetry SDK exports them."""

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.loopback import HttpError, Loopback
from tests.teams.kit import CONFIG, TASK, team_of
from victor import Member, answer, approve, requests
from victor.testing import call


@pytest.fixture
def take(monkeypatch):
    """Gives the spans that have ended since it was last called."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)

    def take():
        spans = exporter.get_finished_spans()
        exporter.clear()
        return spans

    return take


def paths(spans):
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        name = span.name.removeprefix("invoke_agent ")
        return f"{path(by_id[span.parent.span_id])}/{name}" if span.parent else ""

    return sorted(path(span) for span in spans if span.parent)


def test_a_resume_is_linked_and_repeats_no_span(office, take):
    team = office(checkpointer=InMemorySaver())
    paused = team.invoke(TASK, CONFIG)
    first = take()
    assert paths(first) == [
        *("/lead", "/lead/chat", "/lead/clerk", "/lead/clerk/chat", "/lead/execute_tool delegate"),
        *("/lead/sender", "/lead/sender/chat"),
    ]
    team.invoke(answer(paused, approve(*requests(paused))), CONFIG)
    second = take()
    assert paths(second) == [
        *("/lead", "/lead/chat", "/lead/sender"),
        *("/lead/sender/chat", "/lead/sender/execute_tool send_mail"),
    ]
    before, after = first[-1], second[-1]
    assert before.name == after.name == "invoke_workflow office"
    assert [link.context.span_id for link in after.links] == [before.context.span_id]
    assert [s.attributes["victor.status"] for s in (before, after)] == ["waiting", "completed"]
    [sender] = [span for span in first if span.name == "invoke_agent sender"]
    assert sender.attributes["victor.status"] == "waiting"
    exported = "".join(span.to_json() for span in (*first, *second))
    assert not any(text in exported for text in ("secret plan", '"ann', "Filed", TASK["task"]))


def test_content_is_exported_on_request(office, take, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    office(approver=lambda request: {"type": "approve"}).invoke(TASK)
    (sent,) = (span.attributes for span in take() if span.name == "execute_tool send_mail")
    assert "ann" in sent["gen_ai.tool.call.arguments"]
    assert sent["gen_ai.tool.call.result"] == "sent to ann"


@pytest.mark.parametrize("kind", ["model", "graph"])
def test_calls_through_a_real_client_follow_the_conventions(kind, take):
    def look() -> str:
        """Look."""
        with trace.get_tracer("own").start_as_current_span("SELECT"):
            return "Seen."

    with Loopback(HttpError(500, "The private prompt."), call("look"), "Done.") as server:
        model = server.model("anthropic", "claude-test")
        options = {"model": model, "tools": [look]}
        team_of(
            Member("a", **options if kind == "model" else {"agent": create_agent(**options)})
        ).invoke(TASK)
    spans = take()
    assert "/a/execute_tool look/SELECT" in paths(spans)
    failed, _, last = (span for span in spans if span.name.startswith("chat"))
    assert not failed.status.is_ok
    assert "private" not in failed.to_json()
    assert last.name == "chat claude-test"
    assert last.attributes["gen_ai.provider.name"] == "anthropic"
    assert last.attributes["gen_ai.usage.input_tokens"] > 0
