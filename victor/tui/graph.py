"""The app on a compiled graph of the user's own."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from victor.errors import ConfigurationError, TeamError
from victor.runs import Runs
from victor.streaming.actions import RenderAction
from victor.tui.app import VictorApp
from victor.tui.run_page import RunPage
from victor.tui.session import Session

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.pregel import Pregel


async def awatch(graph: Pregel[Any, Any, Any, Any], input: Any, config: RunnableConfig) -> Any:
    """Run a graph with its teams on screen. If its last attempt raised an error, so does this.

    Args:
        graph: A compiled graph with a checkpointer.
        input: Its input, or None to resume the thread.
        config: Its config, with a `thread_id`.

    Returns:
        The graph's state when the person quits.

    Raises:
        ConfigurationError: There is no checkpointer, or no `thread_id`.
    """
    app = GraphApp(graph, input, config)
    await app.run_async()
    if app.error:
        raise app.error
    return app.output


def watch(graph: Pregel[Any, Any, Any, Any], input: Any, config: RunnableConfig) -> Any:
    """The blocking form of `awatch`, with the same arguments and errors."""
    return asyncio.run(awatch(graph, input, config))


@dataclass(frozen=True)
class _Place:
    thread: str
    id: str


class GraphApp(VictorApp):
    """A team that waits only for people interrupts the graph, which each answer enters again."""

    def __init__(
        self, graph: Pregel[Any, Any, Any, Any], input: Any, config: RunnableConfig
    ) -> None:
        thread = config.get("configurable", {}).get("thread_id")
        if graph.checkpointer is None or isinstance(graph.checkpointer, bool) or thread is None:
            raise ConfigurationError(
                "Requests wait in a checkpointer, on a thread. Compile the graph with "
                'checkpointer=SqliteCheckpointer("runs.db"), and give its config a "thread_id".'
            )
        super().__init__(Runs.on(graph.checkpointer))
        self.thread = str(thread)
        self.output: Any = None
        self.error: Exception | None = None
        self._graph, self._input = graph, input
        configurable = {**config.get("configurable", {}), "victor_attended": True}
        self._config: RunnableConfig = {**config, "configurable": configurable}
        self._is_streaming = False
        self._unseen: dict[str, Session] = {}

    def on_ready(self) -> None:
        """The thread's runs are listed until a team enters."""
        self._enter(self._input)
        self.set_interval(0.1, self._direct)

    async def resume(self, session: Session) -> None:
        self._enter(None)

    def _enter(self, input: Any) -> None:
        if not self._is_streaming:
            self._is_streaming = True
            self.keep(asyncio.create_task(self._stream(input)))

    async def _stream(self, input: Any) -> None:
        from langgraph.errors import GraphDrained

        self.error = None
        try:
            while await self._pass(input):
                input = None
        except GraphDrained:
            pass
        except Exception as error:
            self.error = error
            if not self.sessions:
                self.exit()
            elif not isinstance(error, TeamError):
                self.complain(error)
        finally:
            self._is_streaming = False
            for session in self.sessions.values():
                session.is_driven = False

    async def _pass(self, input: Any) -> bool:
        """Whether a request that the graph stopped for has been answered meanwhile."""
        parked: list[tuple[Session, str]] = []
        async for part in self._graph.astream(
            input, self._config, stream_mode=["custom", "values"], subgraphs=True, version="v2"
        ):
            if part["type"] == "values" and not part["ns"]:
                self.output = part["data"]
            elif isinstance(action := part["data"], RenderAction):
                session = self._session_of(action)
                await self.take(session, action)
                if action.kind == "team_end" and action.data["status"] == "waiting":
                    parked += [(session, id) for id in action.data["waiting"]]
        return any(id not in session.state.requests for session, id in parked)

    def _session_of(self, action: RenderAction) -> Session:
        session = self.sessions.get(action.run) or self.open(_Place(str(self.thread), action.run))
        if action.kind in ("team_start", "team_resume"):
            session.is_driven = True
            self._unseen[action.run] = session
        elif action.kind == "member_awaiting_approval" and session is not self.session:
            self._unseen[action.run] = session
            if self.session and self.session.state.requests:
                self.notify("Another team has a request too.")
        return session

    def _direct(self) -> None:
        """Bring up a team that asks, or else the next, once the one on screen can be left."""
        if shown := self.session:
            self._unseen.pop(shown.run.id, None)
            if shown.state.requests or not isinstance(self.screen, RunPage):
                return
        coming = [session for session in self._unseen.values() if session.state.requests]
        if not (shown and shown.state.status in ("starting", "running")):
            coming += self._unseen.values()
        elif coming:
            self._unseen[shown.run.id] = shown
        if coming:
            self.show(coming[0].run)
