"""A coding agent as the `agent` of a member."""

from victor.acp.adapter import CodingAgentAdapter
from victor.acp.program import Program
from victor.errors import ConfigurationError
from victor.members.settings import MemberSettings
from victor.runtime.limits import Limits


class CodingAgent(Program):
    """A coding agent that is installed on this machine, to be the `agent` of a `Member`.

    Attributes:
        name: "claude", "codex", "gemini" or "opencode". Leave it out for any other agent.
        command: Starts an agent that speaks the Agent Client Protocol on its standard streams.
            Beside a `name`, it replaces that agent's usual command.
        env: More variables for the agent. In a value, `${NAME}` is that variable of Victor's.
        mode: For an agent without a `name`, the session mode in which it asks for permission.
        reports: For an agent without a `name`, whether it reports "tokens", or also its "cost".
            A limit on what it does not report is refused.

    Raises:
        ConfigurationError: The name is unknown, or the options do not fit together.
    """

    def adapter_for(self, member: MemberSettings) -> CodingAgentAdapter:
        return CodingAgentAdapter(member)

    def require_limits_hold(self, member: MemberSettings, limits: Limits) -> None:
        """Raise `ConfigurationError` for a limit that cannot be enforced on this agent."""
        reports = self.preset.reports
        has_cost = reports == "cost" or (reports == "tokens" and member.price)
        unreported = "does not report all that it uses. Lift the limit, and bound max_model_calls"
        unpriced = "reports no cost. Give that member price=Price(input=..., output=...)"
        for name, holds, cause in (
            ("max_tool_calls", False, "makes some calls without asking. Bound max_model_calls"),
            ("max_tokens", reports != "nothing", unreported),
            ("max_cost", has_cost, unpriced if reports == "tokens" else unreported),
        ):
            if getattr(limits, name) is not None and not holds:
                raise ConfigurationError(
                    f"{name} cannot be kept, since the agent of {member.id!r} {cause}."
                )
