"""Shows a run to tracers: in LangChain's callback tree, and as OpenTelemetry spans."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from victor.runtime.assignment import AssignmentHook
from victor.runtime.run import Run
from victor.tracing.callbacks import CallbackTree, has_handlers


@contextmanager
def traced(run: Run) -> Iterator[tuple[AssignmentHook, ...]]:
    """Trace one entry into `run`. Gives the hooks that its assignments need, if anyone listens."""
    hooks = (CallbackTree(),) if has_handlers(run.node.config) else ()
    # Whoever has set up a tracer provider has imported this, and nobody else pays for the import.
    if "opentelemetry.trace" not in sys.modules:
        yield hooks
        return
    from victor.tracing.spans import workflow_span

    with workflow_span(run.journal) as spans:
        yield (*hooks, spans) if spans else hooks
