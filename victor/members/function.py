"""A member that is a plain function, with durable steps and approvals of its own."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig

from victor.errors import ConfigurationError, Rejected, StepFailed, StoreError
from victor.journal.encoding import Unstorable
from victor.journal.plain import as_text, plain
from victor.journal.records import CallEnded, Noted, Question
from victor.members.structured import parse
from victor.members.toolbox import use_lent
from victor.members.traits import traits_of
from victor.members.unstorable import Missing, storable
from victor.runtime.assignment import Assignment, as_data
from victor.runtime.bridge import block_on, call_user, is_current
from victor.runtime.context import rank
from victor.runtime.effects import SKIPPED, Args, Effect, Verdict, perform, tries
from victor.runtime.reads import Reads
from victor.runtime.seat import Seat
from victor.runtime.signals import Failure
from victor.text import nearest

if TYPE_CHECKING:
    from victor.members.member import Member


class FunctionWorker:
    """`function(task)` is one effect. `function(task, ctx)` is run again, around its steps."""

    kind = "function"
    tool_names = None
    reads = Reads()

    def __init__(self, member: Member) -> None:
        self._function: Callable[..., Any] = member.agent
        parameters = inspect.signature(self._function).parameters.values()
        needed = [
            p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
        ]
        if not parameters or len(needed) > 2:
            raise ConfigurationError(
                f"The function of {member.id!r} must take (task) or (task, ctx)."
            )
        self._takes_context = len(needed) == 2

    async def prepare(self) -> None:
        pass

    async def work(self, seat: Seat, assignment: Assignment) -> Any:
        output, caller = assignment.output, asyncio.current_task()
        assert caller

        async def run(args: Args, config: RunnableConfig) -> Any:
            context = MemberContext(seat, assignment, caller)
            task = assignment.prompt() if assignment.given else assignment.task
            try:
                extra = [context] if self._takes_context else []
                async with context:
                    returned = await call_user(self._function, task, *extra)
                # Where running it again is safe, an error is all that a refused result needs.
                value = as_data(returned) if repeatable else storable(returned)
                if output and not isinstance(value, Unstorable):
                    parse(output, value)
            except Exception as error:
                context.release_failed_steps(error)
                raise
            return value

        repeatable = self._takes_context or traits_of(self._function).idempotent
        body = Effect(name=seat.member.id, args={}, run=run, idempotent=repeatable, origin="body")
        for number, step in enumerate(tries("body"), 1):
            ended = await perform(seat, step, body)
            if ended.status != "ok":
                seat.give_up(step, ended.result, "error")
                body = replace(body, in_doubt=ended.result.startswith(SKIPPED))
            elif isinstance(ended.result, Unstorable):
                seat.give_up(step, ended.result, "error")
                body = replace(body, in_doubt=True)
            elif assignment.veto and (problem := await assignment.veto(seat, number)):
                seat.give_up(step, problem)
                body = replace(body, in_doubt=False)
            else:
                break
        return parse(output, ended.result) if output else ended.result


class MemberContext:
    """The second argument of a function member.

    Await its methods in an async function, and just call them in a blocking one.
    """

    def __init__(self, seat: Seat, assignment: Assignment, caller: asyncio.Task[Any]) -> None:
        self.member = seat.path
        self.assignment = assignment
        self.config = seat.config
        self._seat = seat
        self._loop = asyncio.get_running_loop()
        self._keys: set[str] = set()
        self._failed: list[str] = []
        """The steps that have failed since the last one began."""
        self._errors: dict[str, StepFailed] = {}
        self._open: set[asyncio.Task[Any]] = set()
        self._signals: list[BaseException] = []
        self._caller = caller
        self._cancellations = caller.cancelling()

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: object, traceback: object) -> None:
        """Abandon no step, and raise any signal that the function has swallowed or wrapped."""
        is_cancelled = isinstance(error, asyncio.CancelledError)
        while tasks := [task for task in self._open if not task.done()]:
            for task in tasks if is_cancelled else ():
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if self._signals and not is_cancelled:
            raise max(self._signals, key=rank)

    def step(
        self,
        key: str,
        function: Callable[..., Any],
        args: Mapping[str, Any] | None = None,
        *,
        ask: bool = False,
        idempotent: bool = False,
    ) -> Any:
        """Call `function(**args)` once, and return its result as plain data.

        With `ask`, a person approves the call first. Raises `Rejected` or `StepFailed`.
        """

        async def run(args: Args, config: RunnableConfig) -> Any:
            return storable(await call_user(function, **args))

        async def judge(args: Args) -> Verdict:
            return "ask" if ask else "allow"

        traits = traits_of(function)
        effect = Effect(
            name=key,
            args=as_data(args or {}),
            run=run,
            judge=judge,
            idempotent=idempotent or traits.idempotent,
            read_only=traits.read_only,
        )
        make = partial(perform, self._seat, effect=effect)
        return self._wait(self._step(self._claim("step", key), key, make))

    def approve(
        self, key: str, args: Mapping[str, Any] | None = None, description: str = ""
    ) -> Any:
        """Return `args` as a person approved or edited them, or raise `Rejected`."""
        allowed: Any = ("approve", "edit", "reject")
        return self._wait(
            self._ask(Question(key, as_data(args or {}), description, allowed=allowed))
        )

    def ask(self, key: str, question: str) -> Any:
        """Return a person's answer to `question`, or raise `Rejected`."""
        return self._wait(self._ask(Question(key, {}, question, allowed=("respond", "reject"))))

    def use(self, key: str, tool: str, args: Mapping[str, Any]) -> Any:
        """Return the text of a tool that the formation lends, such as `delegate`."""
        return self._wait(self._use(self._claim("use", key), tool, as_data(args)))

    def release_failed_steps(self, error: Exception) -> None:
        """The function has failed over these steps, so its next try makes them afresh."""
        causes = list(_causes(error))
        for step, raised in self._errors.items():
            if step in self._failed or raised in causes:
                self._seat.note(f"released/{step}")

    async def _step(
        self, place: str, name: str, make: Callable[[str], Awaitable[CallEnded]]
    ) -> Any:
        self._failed.clear()
        step = next(s for s in tries(place) if not self._seat.get(Noted, f"released/{s}"))
        ended = await make(step)
        try:
            return _result(name, ended)
        except StepFailed as error:
            self._failed.append(step)
            self._errors[step] = error
            raise

    async def _ask(self, question: Question) -> Any:
        decision = await self._seat.ask(self._claim("ask", question.name), question)
        if decision.type == "reject":
            reason = f" Reason: {decision.message}" if decision.message else ""
            raise Rejected(f"A person rejected {question.name}.{reason}")
        if decision.type == "respond":
            return plain(decision.message)
        return plain(question.args if decision.args is None else decision.args)

    async def _use(self, place: str, name: str, args: Args) -> Any:
        tools = {tool.name: tool for tool in self.assignment.tools}
        if name not in tools:
            raise Failure(f"the formation lends no tool {name!r}. {nearest(name, tools)}")
        make = partial(use_lent, self._seat, tool=tools[name], args=args, in_reply=False)
        return await self._step(place, name, make)

    def _claim(self, kind: str, key: str) -> str:
        place = f"{kind}/{key.replace('#', '%23').replace('@', '%40')}"
        if place in self._keys:
            raise ConfigurationError(f"The key {key!r} is used twice. Give each step its own.")
        self._keys.add(place)
        return place

    def _wait(self, work: Coroutine[Any, Any, Any]) -> Any:
        followed = self._follow(work)
        return followed if is_current(self._loop) else block_on(followed, self._loop)

    async def _follow(self, work: Coroutine[Any, Any, Any]) -> Any:
        if self._signals or self._caller.cancelling() > self._cancellations:
            # The function is being left, to go on later. Its `finally` must not act yet.
            work.close()
            raise max(self._signals, key=rank, default=asyncio.CancelledError())
        task = asyncio.Task(self._watch(work))
        self._open.add(task)
        task.add_done_callback(self._open.discard)
        return await task

    async def _watch(self, work: Coroutine[Any, Any, Any]) -> Any:
        try:
            result = await work
        except BaseException as error:
            if isinstance(error, Exception) and not isinstance(error, StoreError):
                await self._seat.resume()
            elif not isinstance(error, asyncio.CancelledError):
                self._signals.append(error)
            raise
        await self._seat.resume()
        return result


def _causes(error: BaseException) -> Iterator[BaseException]:
    yield error
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for cause in grouped or filter(None, [error.__context__]):
        yield from _causes(cause)


def _result(name: str, ended: CallEnded) -> Any:
    if ended.status == "rejected":
        raise Rejected(ended.result)
    if ended.status == "error":
        raise StepFailed(f"{name} failed: {as_text(ended.result)}")
    return Missing(name, ended.result) if type(ended.result) is Unstorable else plain(ended.result)
