"""What a function member works with: durable steps, approvals, waits and messages."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig

from victor.calls.caller import Caller
from victor.calls.execution import Effect, ToolExecution
from victor.calls.gate import Gate
from victor.calls.history import current_try, release
from victor.calls.results import ToolOutput, settled
from victor.calls.traits import Args, traits_of
from victor.compat.interception import interceptor
from victor.errors import ConfigurationError, Rejected, StepFailed, StoreError, WaitTimeout
from victor.journal.encoding import Unstorable
from victor.journal.plain import as_data, as_text, plain
from victor.journal.records import CallEnded, Noted, Question
from victor.journal.rules import Ask
from victor.journal.waits import Condition, When
from victor.members.toolbox import use_lent
from victor.members.unstorable import Missing, storable
from victor.runtime.assignment import Assignment
from victor.runtime.bridge import block_on, call_user, is_current
from victor.runtime.signals import Failure
from victor.runtime.team import rank
from victor.text import nearest


class MemberContext:
    """The second argument of a function member, through which its work is recorded.

    The function runs again from its start on each resume, so everything with a cost or an effect
    belongs in a `step`. Await the methods in an async function, and just call them in a blocking
    one. Using a key twice with one method raises `ConfigurationError`.

    Attributes:
        member: The member's path, such as `research/reader`.
        assignment: What it is to do: `task`, `given` (others' work by label), `role`, `history`
            (the conversation's messages) and `output` (the type of the answer).
        config: Its `RunnableConfig`.
    """

    def __init__(self, caller: Caller, assignment: Assignment, task: asyncio.Task[Any]) -> None:
        ctx = caller.ctx
        self.member = ctx.path
        self.assignment = assignment
        self.config = ctx.config
        self._ctx = ctx
        self._loop = asyncio.get_running_loop()
        self._keys: set[str] = set()
        self._failed: list[str] = []
        """The steps that have failed since the last one began."""
        self._errors: dict[str, Exception] = {}
        self._open: set[asyncio.Task[Any]] = set()
        self._signals: list[BaseException] = []
        self._caller = caller
        self._task = task
        self._cancellations = task.cancelling()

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
        ask: bool | Ask = False,
        idempotent: bool = False,
    ) -> Any:
        """Call `function(**args)` once, however often the member is resumed. This is a tool call.

        Args:
            key: The step's name, the same on every resume.
            function: A blocking or async function.
            args: Its keyword arguments, as plain data.
            ask: Whether a person approves the call first. An `Ask` also sets conditions.
            idempotent: Whether it may run again unasked if a crash leaves its outcome unknown.

        Returns:
            The function's result as plain data, which is stored whole.

        Raises:
            Rejected: The call was refused.
            StepFailed: The function raised an error.
        """

        traits = traits_of(function)
        policy = ask if isinstance(ask, Ask) else "ask" if ask else traits.policy
        traits = replace(traits, idempotent=idempotent or traits.idempotent, policy=policy)
        make = partial(
            self._execute, function, Effect(name=key, args=as_data(args or {}), traits=traits)
        )
        return self._wait(self._step(self._claim("step", key), key, make))

    def approve(
        self,
        key: str,
        args: Mapping[str, Any] | None = None,
        description: str = "",
        *,
        rule: Ask | None = None,
    ) -> Any:
        """Wait for a person to approve some values, or to edit them.

        Args:
            key: The request's name.
            args: The values, as plain data.
            description: What the person is told.
            rule: Who must approve, and by when.

        Returns:
            `args`, as approved or edited.

        Raises:
            Rejected: A person rejected the request, or it expired.
        """
        allowed: Any = ("approve", "edit", "reject")
        question = Question(key, as_data(args or {}), description, allowed=allowed)
        return self._wait(self._ask(question.under(rule or Ask())))

    def ask(self, key: str, question: str) -> Any:
        """Wait for a person to answer a question.

        Args:
            key: The request's name.
            question: What the person is asked.

        Returns:
            The answer.

        Raises:
            Rejected: The person declined to answer.
        """
        return self._wait(self._ask(Question(key, {}, question, allowed=("respond", "reject"))))

    def sleep(self, key: str, time: When) -> Any:
        """Go on after some time. The deadline is fixed at the first call, and outlasts the process.

        Args:
            key: The wait's name, the same on every resume.
            time: Seconds, a `timedelta`, or a `datetime` with a time zone.
        """
        condition = Condition.of_time(time)
        return self._wait(self._until(self._claim("wait", key), condition))

    def wait_for(self, key: str, event: str, timeout: When | None = None) -> Any:
        """Wait for an event, which `Runs.signal` sends.

        Args:
            key: The wait's name, the same on every resume.
            event: The event's name.
            timeout: A time as for `sleep`. By default it waits for ever.

        Returns:
            The payload of the oldest signal of `event` that no other wait has taken.

        Raises:
            WaitTimeout: None was sent in time.
        """
        condition = Condition.of_event(event, timeout)
        return self._wait(self._until(self._claim("wait", key), condition))

    def messages(self, key: str) -> Any:
        """Return the texts that a person has sent since the last look, oldest first, at once.

        Args:
            key: The name of this look. When the function runs again, it gives the same texts.
        """
        return self._wait(self._messages(self._claim("messages", key)))

    def use(self, key: str, tool: str, args: Mapping[str, Any]) -> Any:
        """Call a tool that the formation lends, such as `delegate`. Any other fails the member.

        Args:
            key: The call's name, the same on every resume.
            tool: The tool's name.
            args: Its arguments.

        Returns:
            The tool's text.

        Raises:
            StepFailed: The tool refused the call.
        """
        return self._wait(self._use(self._claim("use", key), tool, as_data(args)))

    def release_failed_steps(self, error: Exception) -> None:
        """The function has failed over these steps, so its next try makes them afresh."""
        causes = list(_causes(error))
        for step, raised in self._errors.items():
            if step in self._failed or raised in causes:
                release(self._ctx, step)

    async def _execute(self, function: Callable[..., Any], effect: Effect, step: str) -> CallEnded:
        execution = ToolExecution(self._ctx, step, effect)

        async def call(args: Args, config: RunnableConfig) -> Any:
            return storable(await settled(await call_user(function, **args)))

        async def run(args: Args, config: RunnableConfig) -> ToolOutput:
            gate = Gate.around(self._caller, execution)
            return ToolOutput(await gate.enclose(partial(call, args), config), is_whole=True)

        return await execution.run(run)

    async def _step(
        self, place: str, name: str, make: Callable[[str], Awaitable[CallEnded]]
    ) -> Any:
        self._failed.clear()
        step = current_try(self._ctx, place)
        ended = await make(step)
        try:
            return _result(name, ended)
        except StepFailed as error:
            self._failed.append(step)
            self._errors[step] = error
            raise

    async def _ask(self, question: Question) -> Any:
        decision = await self._ctx.ask_person(self._claim("ask", question.name), question)
        if decision.expired:
            raise Rejected(f"Nobody answered {question.name} before its request expired.")
        if decision.type == "reject":
            reason = f" Reason: {decision.message}" if decision.message else ""
            raise Rejected(f"A person rejected {question.name}.{reason}")
        if decision.type == "respond":
            return plain(decision.message)
        return plain(question.args if decision.args is None else decision.args)

    async def _until(self, place: str, condition: Condition) -> Any:
        step = current_try(self._ctx, place)
        ended = await self._ctx.wait(step, condition)
        if condition.event and not ended.signal:
            self._errors[step] = WaitTimeout(f"The event {condition.event!r} did not come in time.")
            raise self._errors[step]
        return plain(ended.message)

    async def _messages(self, step: str) -> list[str]:
        ctx = self._ctx
        if not ctx.get(Noted, step):
            await ctx.mail.take(step)
            ctx.check()
            ctx.note(step)
        return ctx.mail.delivered(step)

    async def _use(self, place: str, name: str, args: Args) -> Any:
        tools = {tool.name: tool for tool in self.assignment.tools}
        if name not in tools:
            raise Failure(f"the formation lends no tool {name!r}. {nearest(name, tools)}")
        make = partial(use_lent, self._ctx, tool=tools[name], args=args, in_reply=False)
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
        if self._signals or self._task.cancelling() > self._cancellations:
            # The function is being left, to go on later. Its `finally` must not act yet.
            work.close()
            raise max(self._signals, key=rank, default=asyncio.CancelledError())
        task = asyncio.Task(self._watch(work))
        self._open.add(task)
        task.add_done_callback(self._open.discard)
        try:
            return await task
        finally:
            # A signal is raised again on leaving, so asyncio need not report a task that it ends.
            if self._signals and (own := asyncio.current_task()):
                own.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def _watch(self, work: Coroutine[Any, Any, Any]) -> Any:
        # A lent tool may start other members, whose calls are not this function's.
        interceptor.set(None)
        try:
            result = await work
        except BaseException as error:
            if isinstance(error, Exception) and not isinstance(error, StoreError):
                await self._ctx.resume()
            elif not isinstance(error, asyncio.CancelledError):
                self._signals.append(error)
            raise
        await self._ctx.resume()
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
