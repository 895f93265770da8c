"""A state machine over a thread's life: whatever a user may do to it, with a ledger as judge."""

import asyncio
import itertools
import uuid

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from langgraph.errors import GraphDrained
from langgraph.runtime import RunControl
from langgraph.types import Command

from tests.conversations.ledger import Ledger
from tests.conversations.shops import job_in
from victor import AnswerError, TeamError, answer, approve, reject, requests, respond
from victor.runs import Runs

troubles = st.none() | st.tuples(st.sampled_from(["outage", "drain", "cancel"]), st.integers(0, 5))
"""What befalls a call, and after how many model calls and plain nodes."""
ages = st.sampled_from([0, 0, 0, 1, 2, 3])
"""Which request or run to pick, counted back from the newest."""
turns = st.lists(
    st.tuples(
        st.sampled_from(["yes", "refund"]),
        st.sampled_from(["message", "message", "task"]),
        st.sampled_from([1, 1, 1, 2]),
        troubles,
        st.sampled_from([False, False, True]),
    ),
    min_size=1,
    max_size=3,
)
"""The words, their form, the customer, the trouble, and whether the user waits for the answer."""


class Outage(Exception):
    pass


class Life(RuleBasedStateMachine):
    """`stores` maps names to a checkpointer and whether to call the graph without async."""

    def __init__(self, shop, stores):
        super().__init__()
        self.ledger, self.stores, self.loop = Ledger(), stores, asyncio.Runner()
        self.shop = shop(self.ledger, self._hazard, self._model_hazard)
        self.thread = uuid.uuid4().hex
        self.config = {"configurable": {"thread_id": self.thread}}
        self.last_said = None
        self.shown = []
        """Every request that the user has seen, each with the pause that showed it."""
        self.latest_pause = None
        self.settled = set()
        """The ids of requests whose answer was taken, and which must never be shown again."""
        self.runs_seen = {}
        """The place and the ticket of each run, by its id, oldest first."""
        self.given_up = set()

    @initialize(
        data=st.data(), durability=st.sampled_from(["async", "sync", "exit"]), opening=turns
    )
    def start(self, data, durability, opening):
        self.open(data.draw(st.sampled_from([*self.stores])), durability)
        self.chat(opening)

    def open(self, store, durability):
        saver, self.is_blocking = self.stores[store]
        self.app, self.runs = self.shop.build().compile(checkpointer=saver), Runs.on(saver)
        self.durability = durability

    @rule(turns=turns)
    def chat(self, turns):
        """Several inputs in a row, since most faults show only in the second or third."""
        for *said, is_seen_through in turns:
            self.say(*said)
            if is_seen_through:
                self.see_it_through()

    def say(self, words, form="message", customer=1, trouble=None):
        self.last_said = words, form, customer
        input, jobs = self.shop.input(words, form, customer)
        self.ledger.sent(input, jobs)
        self.call(input, trouble)

    @rule(trouble=troubles)
    def say_it_again(self, trouble=None):
        self.say(*self.last_said, trouble)

    @rule(trouble=troubles)
    def resume(self, trouble=None):
        self.call(None, trouble)

    @rule(age=ages, agrees=st.booleans(), is_bare=st.booleans(), trouble=troubles)
    def answer_through_the_graph(self, age=0, agrees=True, is_bare=False, trouble=None):
        if not self.shown:
            return
        paused, request = self.shown[-1 - age % len(self.shown)]
        decision = self._decide(request, agrees)
        command = answer(paused, decision)
        # LangGraph takes an answer without an interrupt's id only while a single one is pending.
        if is_bare and len(self.shop.input(*self.last_said)[1]) == len(self.shop.teams):
            command = Command(resume={"decisions": [decision]})
        if paused is self.latest_pause and trouble is None:
            self.settled.add(request["id"])
        try:
            self.call(command, trouble)
        except AnswerError:
            assert not self.ledger.is_current(request["args"]["ticket"]), "an answer was refused"

    @rule(age=ages, agrees=st.booleans())
    def answer_through_the_store(self, age=0, agrees=True):
        if not self.shown:
            return
        _, request = self.shown[-1 - age % len(self.shown)]
        ticket = request["args"]["ticket"]
        run = next(run for run in self._runs() if self.runs_seen[run.id][1] == ticket)
        try:
            self.loop.run(self.runs.answer(run, request["id"], self._decide(request, agrees)))
        except AnswerError:
            return
        self.settled.add(request["id"])
        assert run.id not in self._superseded(), f"a late answer for {ticket} was taken"

    @rule()
    def update_state(self):
        """Change a key that no member reads, and leave the graph where it stands."""
        waiting = [task.name for task in self.app.get_state(self.config).tasks]
        if waiting and waiting[0] in self.shop.nodes:
            earlier = dict(zip(self.shop.nodes, ["__start__", *self.shop.nodes], strict=False))
            self.app.update_state(self.config, {"note": uuid.uuid4().hex}, earlier[waiting[0]])
            self.latest_pause = None

    @rule(age=ages, how=st.sampled_from(["abandon", "cancel"]))
    def stop_by_hand(self, age=0, how="abandon"):
        if not (runs := [r for r in self._runs() if r.state not in ("finished", "superseded")]):
            return
        run = runs[-1 - age % len(runs)]
        self.loop.run(getattr(self.runs, how)(run))
        if how == "abandon":
            self.ledger.abandoned(*self.runs_seen[run.id])
            self.given_up.add(run.id)

    @rule()
    def see_it_through(self):
        """With no more trouble and every request approved, the latest input gets its answer."""
        for _ in range(6):
            if self.ledger.is_answered:
                return
            if self.latest_pause:
                self.answer_through_the_graph()
            else:
                self.resume()
        assert self.ledger.is_answered, "the thread is stuck"

    @invariant()
    def replaced_runs_are_closed(self):
        replaced = self._superseded()
        for run in self._runs() if replaced else ():
            if run.id in replaced and run.state != "finished":
                assert run.state == "superseded", f"a replaced run is {run.state}"
                assert not self.loop.run(self.runs.requests(run)), "a replaced run still asks"

    def teardown(self):
        self.loop.close()

    def call(self, input, trouble):
        self.trouble, self.hazards, self.control = trouble, itertools.count(), RunControl()
        self.latest_pause, self.struck, output = None, None, None
        try:
            output = self.invoke(input)
        except (Outage, TeamError, GraphDrained, asyncio.CancelledError):
            if not self.struck:
                raise
        for run in reversed(self.loop.run(self.runs.list(thread=self.thread))):
            place = run.team + job_in(run.task)[0]
            self.runs_seen.setdefault(run.id, (place, self.ledger.ticket(place)))
        if output is not None:
            self._read(output)
        self.ledger.check()

    def invoke(self, input):
        options = {"durability": self.durability, "control": self.control}
        if self.is_blocking:
            return self.app.invoke(input, self.config, **options)

        async def invoke():
            self.task = asyncio.current_task()
            return await self.app.ainvoke(input, self.config, **options)

        return self.loop.run(invoke())

    def _read(self, output):
        if waiting := requests(output):
            assert not self.ledger.is_answered, "an input that was answered waits again"
            self.latest_pause = output
            for request in sorted(waiting, key=lambda each: each["args"]["ticket"]):
                assert request["id"] not in self.settled, "an answer was lost"
                self.ledger.asked(request["args"]["ticket"])
                self.shown.append((output, request))
        else:
            for results, places in self.shop.results(output):
                self.ledger.answered(results, places)

    def _decide(self, request, agrees):
        ticket = request["args"]["ticket"]
        if request["kind"] == "outcome_unknown":
            # A careful person looks up whether the call took effect.
            has_acted = self.ledger.has_acted(request["name"], ticket)
            return respond(request, "It went through.") if has_acted else approve(request)
        self.ledger.decided(ticket, "approve" if agrees else "reject")
        return approve(request) if agrees else reject(request)

    def _runs(self):
        listed = {run.id: run for run in self.loop.run(self.runs.list(thread=self.thread))}
        return [listed[id] for id in self.runs_seen]

    def _superseded(self):
        """The runs that were given up, or whose place has since begun another."""
        newest = {place: id for id, (place, _) in self.runs_seen.items()}
        return self.given_up | (self.runs_seen.keys() - newest.values())

    def _hazard(self):
        if self.trouble and next(self.hazards) == self.trouble[1]:
            self.struck = self.trouble[0]
            if self.struck == "outage":
                raise Outage
            if self.struck == "drain" or self.is_blocking:
                self.control.request_drain("a deploy")

    async def _model_hazard(self):
        self._hazard()
        if self.struck == "cancel" and not self.is_blocking:
            self.task.cancel()
            self.struck = "cancelled"
            await asyncio.Event().wait()
