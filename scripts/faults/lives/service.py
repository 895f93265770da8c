"""What a life's process does until it is killed: it is the chat service, and the people too.

It keeps nothing but the log and the store, so a new process goes on wherever the last one died.
"""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import Any
from unittest.mock import patch

from langchain_core.messages import HumanMessage
from langgraph.errors import GraphDrained
from langgraph.types import Command

from scripts.faults.lives.plan import OUTLASTED, Clock, Life
from scripts.faults.lives.team import build, step_in
from tests.contract.stores import Store, open_store
from tests.support.loopback import Loopback
from victor import (
    AnswerError,
    ConfigurationError,
    RunBusyError,
    TeamError,
    answer,
    approve,
    aresume_due,
    reject,
    requests,
    respond,
    resume_due,
)
from victor.journal.decisions import action_request
from victor.runs import Runs, RunSummary, TooLateError
from victor.runtime.bridge import in_thread

_MOST_CALLS = 40
"""A turn that takes more calls of the graph than this is stuck."""
_MEDDLING = {"note": 6, "answer": 4, "signal": 3, "stop": 2, "retry": 2, "pause": 1, "cancel": 1}
_PEOPLE = ("ops-1", "ops-2")


async def serve(life: Life, server: Loopback, place: Any, chance: random.Random) -> None:
    """Take the life to its end. `place` is a file, or a URL for Postgres."""
    kind = "victor-postgres" if isinstance(place, str) else life.plan.store
    with patch("time.time", clock := Clock(2 * len(life.logged("days pass")))):
        async with open_store(kind, place) as store:
            await _Service(life, server, store, clock, chance).run()


class _Service:
    def __init__(
        self, life: Life, server: Loopback, store: Store, clock: Clock, chance: random.Random
    ) -> None:
        self.life, self.plan, self.server, self.store = life, life.plan, server, store
        self.clock, self.chance, self.runs = clock, chance, Runs.on(store.saver)
        self.thread = life.folder.name
        settings = {"thread_id": self.thread, "workspace": str(life.folder)}
        self.config: Any = {"configurable": settings}
        self.app: Any = None
        self.turn = 0

    async def run(self) -> None:
        life = self.life
        for self.turn in range(1, self.plan.turns + 1):  # noqa: B020
            if self.turn not in (*life.logged("result"), *life.logged("moved on")):
                await self._converse()
        self._deploy(self.app is None)
        runs = await self.runs.list(thread=self.thread)
        notes = [note for run in runs for note in await self.runs.messages(run)]
        chat = (await in_thread(self.app.get_state, self.config)).values["messages"]
        life.record(
            "end",
            [run.state for run in runs],
            [note.text for note in notes if note.state == "undelivered"],
            [[message.type, message.text] for message in chat],
        )

    def _deploy(self, is_needed: bool) -> None:
        if is_needed:
            version = len(self.life.logged("redeploy"))
            self.app = build(self.life, self.server, self.turn, version).graph(self.store.saver)

    async def _converse(self) -> None:
        self._deploy(self.app is None or "acp" in self.plan.workers.values())
        said = HumanMessage(f"Handle order-{self.turn}.", id=f"turn-{self.turn}")
        self.input = {"messages": [said]}
        state = await in_thread(self.app.get_state, self.config)
        if said.id not in [message.id for message in state.values.get("messages", [])]:
            self.life.record("input", self.turn)
            output = await self._call(self.input)
        else:
            output = None if state.tasks else state.values
        for _ in range(_MOST_CALLS):
            if output and "__interrupt__" not in output:
                return self.life.record("result", self.turn, output["result"])
            if output:
                await self._see(output)
            if self._moves_on(output):
                return self.life.record("moved on", self.turn)
            if not self.life.logged("redeploy") and self.chance.random() < 0.2:
                self.life.record("redeploy", self.turn)
                self._deploy(True)
            output = await (self._attend(output) if output else self._retry())
        raise RuntimeError(f"Turn {self.turn} does not end.")

    async def _see(self, paused: Any) -> None:
        run, known = await self._run(), self.life.logged("asked")
        assert run, "The graph is paused, and no run is unfinished."
        for request in [each for each in requests(paused) if each["id"] not in known]:
            self.life.record("asked", request["id"], run.id, request["kind"], self._fate(request))

    def _moves_on(self, paused: Any) -> bool:
        """Whether the user sends the next input, with a request open or after a failure or kill."""
        if paused is None:
            return self.turn < self.plan.turns and self.chance.random() < 0.08
        return "ignored" in map(self._fate, requests(paused))

    def _fate(self, request: Mapping[str, Any]) -> str:
        return self.plan.steps.get(step_in(request["args"]), "approved")

    async def _retry(self) -> Any:
        """People resume with None, or just send the same again."""
        is_unfinished = (await in_thread(self.app.get_state, self.config)).tasks
        return await self._call(self.input if is_unfinished and self._maybe(0.4) else None)

    async def _attend(self, paused: Any) -> Any:
        """Do one of the things that people, webhooks and the calendar do to a paused thread."""
        run, open_ = await self._run(), requests(paused)
        assert run
        if self._maybe(0.15):
            await self._send_note(run)
        if (late := self._lapsed()) and self._maybe(0.15):
            return await self._approve_late(paused, *self.chance.choice(late))
        waits = [wait for pause in paused["__interrupt__"] for wait in pause.value.get("waits", [])]
        events = [w["event"] for w in waits if self.plan.steps.get(w["event"]) == "signal"]
        due = [request for request in open_ if not self._is_left_to_expire(request)]
        if due and self._maybe(0.5):
            some = self.chance.sample(due, self.chance.randint(1, len(due)))
            return await self._call(answer(paused, *map(self._decide, some)))
        decided = [await self._answer(run, request) for request in due]
        for event in events:
            await self._signal(run, event)
        if not (due or events) or self._maybe(0.3):
            expiring = [each["id"] for each in open_ if self._is_left_to_expire(each)]
            self.life.record("days pass", expiring)
            self.clock.days += 2
            if expiring and self._maybe(0.6):
                return await self._approve_late(paused, expiring[0], run.id)
        is_due = run.state == "waiting" and (events or not due or any(decided))
        return await (self._sweep() if is_due and self._maybe(0.7) else self._call(None))

    async def _answer(self, run: RunSummary, request: Mapping[str, Any]) -> bool:
        """Whether that decides the request. People may well answer one twice."""
        decision = self._decide(request)
        try:
            return not await self.runs.answer(run, request["id"], decision)
        except AnswerError:
            is_second = request["id"] in self.life.logged("live answer")
            if is_second or decision["by"] in request.get("approved_by", ()):
                return False
            raise

    def _is_left_to_expire(self, request: Mapping[str, Any]) -> bool:
        return "deadline" in request and self._fate(request) in OUTLASTED

    def _decide(self, request: Mapping[str, Any]) -> Any:
        """The person never lets an effect happen twice, so any second one is unasked."""
        step = step_in(request["args"])
        by = self.chance.choice(request.get("rule", {}).get("by") or _PEOPLE)
        if request["kind"] == "outcome_unknown" and step in self.life.logged("effect"):
            return respond(request, f"did:{step}", by=by)
        if self._fate(request) == "rejected":
            return reject(request, "Not this one.", by=by)
        self.life.record("approval", step, by)
        return approve(request, by=by)

    def _lapsed(self) -> list[tuple[str, str]]:
        """The requests that have expired or were ignored, each with its run."""
        expired = {*itertools.chain(*self.life.logged("days pass"))}
        asked = [entry[1:] for entry in self.life.log if entry[0] == "asked"]
        return [(id, run) for id, run, _, fate in asked if id in expired or fate == "ignored"]

    async def _approve_late(self, paused: Any, request: str, run: str) -> Any:
        self.life.record("late approval", request)
        decision = {"id": request, "type": "approve", "by": _PEOPLE[0]}
        if self._maybe(0.5):
            return await self._call(Command(resume={"decisions": [decision]}))
        with suppress(AnswerError):
            await self.runs.answer(await self.runs.find(run), request, decision)
            self.life.record("late approval taken", request)
        return await self._call(None)

    async def _signal(self, run: RunSummary, event: str) -> None:
        """Webhooks repeat themselves."""
        for _ in range(self.chance.randint(1, 2)):
            await self.runs.signal(run, event, f"did:{event}", id="hook")
        self.life.record("signal", event)

    async def _send_note(self, run: RunSummary) -> None:
        note = f"note-{self.chance.getrandbits(32)}"
        to = self.chance.choice([None, *self.plan.workers])
        with suppress(TooLateError):
            await self.runs.send(run, f"Mind {note}", to=to, interrupt=self._maybe(0.4))
            self.life.record("note", note, to)

    async def _meddle(self) -> None:
        """Steer a run while it works."""
        if not (run := await self._run()):
            return
        steps = self.plan.steps_of(self.turn)
        match self.chance.choices([*_MEDDLING], [*_MEDDLING.values()]):
            case ["answer"]:
                for waiting in await self.runs.requests(run):
                    request = action_request(waiting.request)
                    is_ours = request["kind"] == "approval" and self._fate(request) != "ignored"
                    if is_ours and not self._is_left_to_expire(request):
                        self.life.record("live answer", request["id"])
                        await self._answer(run, request)
            case ["retry"]:
                with suppress(ConfigurationError):
                    await self.runs.retry_member(run, self.chance.choice([*self.plan.workers]))
            case ["note"]:
                await self._send_note(run)
            case ["signal"]:
                for event in [step for step, fate in steps.items() if fate == "signal"]:
                    with suppress(TooLateError):
                        await self._signal(run, event)
            case ["stop"]:
                self.life.record("stop", self.turn)
                with suppress(ConfigurationError):
                    await self.runs.stop_member(run, self.chance.choice([*self.plan.workers]))
            case [how]:
                self.life.record("halt", how)
                with suppress(ConfigurationError):
                    await getattr(self.runs, how)(run)

    async def _run(self) -> RunSummary | None:
        runs = await self.runs.list(thread=self.thread, unfinished=True)
        return next((run for run in runs if f"order-{self.turn}" in run.task), None)

    async def _sweep(self) -> Any:
        """A sweeper that was killed holds its thread for a while, so the caller then goes on."""
        log = [entry[0] for entry in self.life.log if entry[0] in ("sweep", "swept", "days pass")]
        self.life.record("sweep", self.turn)
        options: Any = {"config": lambda _: self.config}
        if self.store.blocking:
            resumed = await in_thread(lambda: resume_due(self.app, **options))
        else:
            resumed = await aresume_due(self.app, **options)
        if resumed := [each for each in resumed if each.run.thread == self.thread]:
            self.life.record("swept", self.turn)
            return self._failed(resumed[0].error) if resumed[0].error else resumed[0].output
        if log[-1:] != ["sweep"]:
            raise RuntimeError("The run was due, and resume_due passed it over.")
        return await self._call(None)

    async def _call(self, input: Any) -> Any:
        """The graph's output, or None if the run has failed or stopped."""
        call = asyncio.ensure_future(self._invoke(input))
        if self._maybe(0.45):
            await asyncio.wait([call], timeout=self.chance.uniform(0, 0.06))
            await self._meddle()
        try:
            return await call
        except Exception as error:
            return self._failed(error)

    def _failed(self, error: Exception) -> None:
        """A run is busy if it is cancelled just as it is resumed."""
        if not isinstance(error, TeamError | GraphDrained | RunBusyError):
            raise error
        self.life.record("failure", str(error))

    def _invoke(self, input: Any) -> Awaitable[Any]:
        options = {"durability": self.plan.durability}

        async def streamed() -> Any:
            modes = ["custom", "values"]
            parts = self.app.astream(input, self.config, stream_mode=modes, **options)
            return [part async for mode, part in parts if mode == "values"][-1]

        if self.store.blocking:
            return in_thread(lambda: self.app.invoke(input, self.config, **options))
        return streamed() if self._maybe(0.3) else self.app.ainvoke(input, self.config, **options)

    def _maybe(self, probability: float) -> bool:
        return self.chance.random() < probability
