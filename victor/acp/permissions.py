"""Puts an agent's own calls through the pipeline, which judges and records but cannot run them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from victor.acp.presets import SETTINGS
from victor.acp.reports import EDIT, OUTSIDE, READING, SWITCH, description, paths_in
from victor.acp.turns import AgentCall, TurnWriter
from victor.calls.execution import Effect, ToolExecution
from victor.calls.policy import Policy
from victor.calls.results import ToolOutput
from victor.calls.tool import judge_under
from victor.calls.traits import Args, Ruling, Traits
from victor.journal.plain import plain
from victor.journal.records import CallEnded, Decided
from victor.runtime.assignment import Refusal
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.bridge import in_thread
from victor.runtime.signals import Failure
from victor.text import digest
from victor.tools.folder import Folder

_MAY_REPEAT = "It was interrupted. A person allows you to make the same call again."


class Permissions:
    """Those of one assignment."""

    def __init__(
        self, ctx: AssignmentContext, policy: Policy, folder: Folder, secrets: Sequence[str]
    ) -> None:
        self._ctx = ctx
        self._policy = policy
        self._folder = folder
        self._secrets = secrets
        self.cleared: dict[str, list[AgentCall]] = {}
        """By name and arguments, the calls that may run once the agent asks for them again."""
        self._doubted: set[str] = set()

    async def request(self, turns: TurnWriter, name: str, args: Args) -> ToolExecution:
        """The call for which the agent asks. It takes the place of a cleared one, if it is that."""
        if name == EDIT and not await in_thread(self._stays_inside, name, args):
            name = OUTSIDE
        same = digest(name, args)
        if waiting := self.cleared.get(same):
            return self._execution(waiting.pop(0))
        is_doubted = same in self._doubted
        self._doubted.discard(same)
        return self._execution(turns.call(name, args, "repeated" if is_doubted else "asked"))

    async def settle(self, call: AgentCall) -> CallEnded | None:
        """The outcome of a call from an earlier prompt, or None if the agent may make it again."""
        if ended := await self._execution(call).clear():
            return ended
        if call.way == "cut_short":
            # The agent will not ask for it, so a repeat is a call of its own.
            ended = ToolOutput(_MAY_REPEAT, "error").record(self._ctx.key, call.step, None)
            self._ctx.journal.append(ended)
            return ended
        self.cleared.setdefault(digest(call.name, call.args), []).append(call)
        return None

    def recall_doubts(self) -> None:
        """Have each call ask again for which a person went on without knowing its outcome."""
        ctx = self._ctx
        for request in ctx.journal.view.asked.values():
            question, decided = request.question, ctx.get(Decided, request.id)
            if decided and question.kind == "outcome_unknown":
                same = digest(question.name, question.args)
                (self._doubted.discard if decided.type == "approve" else self._doubted.add)(same)

    async def record(self, call: AgentCall, output: ToolOutput) -> None:
        """Record a call that the agent made unasked. Raises `Failure` if it should not have."""
        execution = self._execution(call)
        await execution.begin()
        await execution.finish(output)
        paths = paths_in(call.args) if call.name == EDIT else ()
        is_edit = any(not Path(path).is_absolute() for path in paths)
        try:
            verdict = await self._policy.judge(call.name, call.args, "ask" if is_edit else "allow")
        except Refusal:
            verdict = "deny"
        if output.status == "ok" and (verdict == "deny" or (is_edit and verdict != "allow")):
            raise Failure(
                f"it called {call.name} without asking, which its policy does not allow. The call "
                "has taken effect. Make the agent ask in its own settings, or allow the call."
            )

    def _execution(self, call: AgentCall) -> ToolExecution:
        is_reading, is_past = call.name in READING, call.way == "reported"
        traits = Traits(
            idempotent=is_reading or is_past,
            read_only=is_reading,
            describe=lambda args, config: description(call.name, args),
            decisions=("approve", "reject"),
        )
        effect = Effect(
            name=call.name,
            args=call.args,
            traits=traits,
            judge=None if is_past or call.way == "cut_short" else partial(self._judge, call.name),
            origin="reply",
            in_doubt=call.way in ("repeated", "cut_short"),
            secrets=self._secrets,
        )
        return ToolExecution(self._ctx, call.step, effect)

    async def _judge(self, name: str, args: Args) -> Ruling:
        if name == SWITCH:
            raise Refusal("The mode stays as it is. Go on with the work, and ask for each change.")
        ruled = EDIT if name == OUTSIDE else name
        verdict = await judge_under(self._policy, self._ctx.run, ruled, lambda: plain(args), "ask")
        if verdict == "allow" and not await in_thread(self._stays_inside, ruled, args):
            return "ask"
        return verdict

    def _stays_inside(self, name: str, args: Args) -> bool:
        """Whether the call keeps to what the file tools may touch, and off the agent's settings."""
        try:
            files = [self._folder.name(self._folder.locate(path)) for path in paths_in(args)]
        except Refusal:
            return False
        if name == EDIT and not files:
            return False
        return all(SETTINGS.isdisjoint(file.casefold().split("/")) for file in files)
