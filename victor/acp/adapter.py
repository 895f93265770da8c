"""A member that is a coding agent. Nothing here needs the extra until there is work."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from victor.acp.program import Program
from victor.acp.reports import TOOLS
from victor.calls.policy import Policy
from victor.errors import ConfigurationError
from victor.members.settings import MemberSettings
from victor.runtime.assignment import Assignment
from victor.runtime.assignment_context import AssignmentContext
from victor.runtime.bridge import in_thread
from victor.runtime.reads import Reads
from victor.text import install_command


class CodingAgentAdapter:
    kind = "coding agent"
    tool_names = TOOLS
    reads = Reads()
    input_filters = ()

    def __init__(self, member: MemberSettings) -> None:
        if callable(member.instructions):
            raise ConfigurationError(f"The instructions of {member.id!r} must be text.")
        self._member = member
        self._agent: Program = member.agent
        self._policy = Policy(member.id, member.policy)
        self._policy.require_tools(TOOLS)

    async def prepare(self) -> None:
        await in_thread(self._require_installation)

    async def work(self, ctx: AssignmentContext, assignment: Assignment) -> Any:
        from victor.acp.work import AgentWork

        return await AgentWork(self._member, self._policy, ctx, assignment).run()

    def _require_installation(self) -> None:
        if not (find_spec("acp") and find_spec("psutil")):
            raise ConfigurationError(
                f"A coding agent needs an extra. Run: {install_command('acp')}"
            )
        self._agent.argv(self._agent.environment())
        # These take up to a second, for which the loop must not stand still.
        import_module("victor.acp.work")
        import_module("psutil")
