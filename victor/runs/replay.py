"""Checks a stored run against a team, by resuming a copy of it in which nothing new may start."""

import copy
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

from langchain_core.language_models import FakeListChatModel
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from victor.calls.tool import Tool
from victor.calls.traits import verdict_of
from victor.journal import records as r
from victor.journal.journal import Journal
from victor.members.member import Member
from victor.runs.job import read_job
from victor.runtime.assignment import Assignment, AssignmentHook, Refusal, fingerprint_of, render
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.context import RunContext
from victor.runtime.limits import Limits
from victor.runtime.node import NodeContext
from victor.runtime.run import Run
from victor.runtime.signals import Failure, MemberApprovalPause, Stop
from victor.runtime.team import TeamRuntime
from victor.teams.changes import contradictions
from victor.teams.schema import TeamState
from victor.teams.unified_coordinator import UnifiedTeamCoordinator
from victor.text import describe, shorten

_NOTHING_NEW = Stop("paused", "a replay starts nothing.")
_GIVEN = ("another prompt", "other instructions", "other tools")
_RULINGS = {"allow": "run unasked", "ask": "ask first", "deny": "be refused"}


@dataclass(frozen=True)
class Difference:
    """One way in which the team would not do what the run records.

    Attributes:
        member: The member's path, or empty for the team.
        key: The place of its assignment in the formation.
        text: What differs, in words.
        is_fatal: Whether the run could not go on from where it is, as it stands.
    """

    member: str
    key: str
    text: str
    is_fatal: bool = False

    def __str__(self) -> str:
        return f"{self.member} at {self.key}: {self.text}" if self.member else self.text


@dataclass(frozen=True)
class Replay:
    """What replaying a run showed. `differences` are in the order of the run's steps."""

    run: str
    differences: Sequence[Difference]

    @property
    def first(self) -> Difference | None:
        """The first difference, or None if the team does just what the run records."""
        return self.differences[0] if self.differences else None

    @property
    def goes_on(self) -> bool:
        """Whether the team could take the run up."""
        return not any(difference.is_fatal for difference in self.differences)


async def replay_journal(team: UnifiedTeamCoordinator, stored: Journal) -> Replay:
    """Nothing is written to the store of `stored`."""
    if changes := contradictions(stored, team):
        return Replay(stored.run, [Difference("", "", text, is_fatal=True) for text in changes])
    job, started = await read_job(stored.pages, stored.run), stored.view.started
    if started is None:
        return Replay(stored.run, [])
    # Only a job keeps its items, and middleware may have kept part of the task off the record.
    items = job.items if job else [""] * started.items
    task = job.task if job else started.task
    checker = _Checker(stored, team, knows_input=bool(job) or not (items or started.original))

    async def resume(state: TeamState, config: RunnableConfig) -> None:
        node = NodeContext(config, state, blocking=False)
        journal = Journal(node.pages, stored.run)
        async with journal.entered():
            for record in stored.records:
                journal.append(record)
            await checker.play(Run(journal, node), task, items or None)

    graph: Any = StateGraph(TeamState).add_node("team", resume).add_edge(START, "team")
    await graph.compile(InMemorySaver()).ainvoke({}, {"configurable": {"thread_id": "replay"}})
    return Replay(stored.run, [each async for each in checker.differences()])


class _Checker(AssignmentHook):
    def __init__(self, stored: Journal, team: UnifiedTeamCoordinator, *, knows_input: bool) -> None:
        self._stored = stored
        self._team = team
        self._knows_input = knows_input
        self._offered: dict[str, tuple[AssignmentContext, Assignment]] = {}
        self._ending: Difference | None = None
        self._has_ended = False

    async def play(self, run: Run, task: str, items: Sequence[Any] | None) -> None:
        team = copy.copy(self._team)
        team.workspace, team.limits = None, None
        team = team.map_members(_without_model)
        runtime = TeamRuntime(run, limits=replace(self._team.limits or Limits(), max_cost=None))
        runtime.defaults["hooks"] = (self,)
        run.on_assignment = self._note
        run.scope.close(_NOTHING_NEW)
        ended = self._stored.view.ended
        answer = ended.text if ended and ended.status == "completed" else None
        try:
            text = render(await team.play(RunContext(runtime, team.members, task, items)))
            self._has_ended = True
            if answer is not None and text != answer and self._knows_input:
                self._ending = Difference("", "", f"the answer would be {shorten(text, 200)!r}")
        except (Stop, MemberApprovalPause):
            pass
        except Exception as error:
            self._has_ended = True
            if answer is not None or not isinstance(error, Failure):
                self._ending = Difference("", "", f"it would fail: {describe(error)}", True)

    def _note(self, ctx: AssignmentContext, assignment: Assignment) -> None:
        self._offered[ctx.key] = ctx, assignment

    @asynccontextmanager
    async def around(self, ctx: AssignmentContext, assignment: Assignment) -> AsyncIterator[None]:
        member = cast(Member, ctx.member)
        # Any other kind would run code of the user's to get back to where it stopped.
        if not (ctx.get(r.MemberEnded) or member.team or member.adapter.kind == "model"):
            raise _NOTHING_NEW
        yield

    async def differences(self) -> AsyncIterator[Difference]:
        stored = self._stored
        new = [key for key in self._offered if not stored.get(r.MemberStarted, key)]
        for record, name, args in _steps(stored):
            if record.key in self._offered:
                ctx, assignment = self._offered[record.key]
                if isinstance(record, r.MemberStarted):
                    for text in self._in_assignment(record, ctx, assignment):
                        yield Difference(ctx.path, ctx.key, text)
                elif difference := await self._in_call(ctx, record, name, args):
                    yield difference
            elif isinstance(record, r.MemberStarted) and (self._has_ended or new):
                yield Difference(record.member, record.key, "it would not be given this work", True)
        if stored.view.is_over and stored.view.ended and stored.view.ended.status == "completed":
            for key in new:
                yield Difference(self._offered[key][0].path, key, "it would be given new work")
        if self._ending:
            yield self._ending

    def _in_assignment(
        self, started: r.MemberStarted, ctx: AssignmentContext, assignment: Assignment
    ) -> Iterator[str]:
        now = fingerprint_of(ctx.member, assignment)
        for what, was, is_now in zip(_GIVEN, started.given, now, strict=False):
            if was != is_now and (self._knows_input or what != _GIVEN[0]):
                yield f"it would be given {what}"

    async def _in_call(
        self, ctx: AssignmentContext, record: r.Record, name: str, args: Mapping[str, Any]
    ) -> Difference | None:
        member = cast(Member, ctx.member)
        names, tool = member.adapter.tool_names, member.known_tools.get(name)
        is_waiting = record.step in self._stored.view.requests
        call = f"{name}({shorten(render(args), 100)})"
        if tool is None:
            is_lost = names is not None and member.adapter.kind == "model"
            return Difference(ctx.path, ctx.key, f"{call} has no tool") if is_lost else None
        was = {r.Requested: "ask", r.CallStarted: "allow"}.get(type(record), "deny")
        now = await _ruling(ctx, tool, args)
        if now in (was, "sandbox"):
            return None
        is_lost = is_waiting and now != "allow"
        return Difference(ctx.path, ctx.key, f"{call} would {_RULINGS.get(now, now)}", is_lost)


class _NoModel(FakeListChatModel):
    def bind_tools(self, *args: Any, **kwargs: Any) -> Any:
        return self


def _without_model(path: str, member: Member) -> Member:
    """There may be no key here with which to build the real one."""
    if member.model is None:
        return member
    return replace(member, model=_NoModel(responses=[]), model_options={})


async def _ruling(ctx: AssignmentContext, tool: Tool, args: Mapping[str, Any]) -> str:
    try:
        return verdict_of(await tool.judge(ctx.run, tool.signature.decoded(dict(args))))
    except Refusal as refusal:
        return f"fail: {refusal}"


def _steps(journal: Journal) -> Iterator[tuple[r.Record, str, Mapping[str, Any]]]:
    """The start of each assignment, and for each call the record that shows how it was judged."""
    seen = set[tuple[str, r.Step]]()
    for record in journal.records:
        step = record.call if isinstance(record, r.Requested) else record.step
        call = journal.call_at(record.key, step)
        match record:
            case r.MemberStarted() if record is journal.get(r.MemberStarted, record.key):
                yield record, "", {}
            case r.Requested() | r.CallStarted() | r.CallEnded() if (record.key, step) in seen:
                pass
            case r.Requested(question=question) if question.kind == "approval" and step:
                yield record, question.name, question.args
            case r.CallStarted(free=False) if record.name or call:
                name, args = (call.name, call.args) if call else (record.name, {})
                yield record, record.name or name, args if record.args is None else record.args
            case r.CallEnded(status="rejected") if call:
                yield record, call.name, call.args
        if isinstance(record, r.Requested | r.CallStarted | r.CallEnded):
            seen.add((record.key, step))
