"""Every name that `victor` exports."""

from victor.acp.agent import CodingAgent
from victor.calls.current import current_call
from victor.calls.traits import idempotent, read_only
from victor.errors import (
    AmbiguousRetryError,
    AnswerError,
    ApprovalUnavailableError,
    Blocked,
    ConfigurationError,
    DataError,
    Rejected,
    RunBusyError,
    StepFailed,
    StoreError,
    TeamChangedError,
    TeamError,
    VictorError,
    WaitTimeout,
)
from victor.formations import (
    BestOf,
    Consensus,
    Formation,
    Handoff,
    Hierarchical,
    Parallel,
    Pipeline,
    Reflection,
    Sequential,
    TeamFormation,
)
from victor.formations.delegation import Review
from victor.formations.reflection import Verdict
from victor.journal.decisions import ActionRequest, Decision
from victor.journal.rules import Ask
from victor.members.context import MemberContext
from victor.members.member import Member
from victor.portfolio.formation import Portfolio
from victor.postgres.checkpointer import PostgresCheckpointer
from victor.runs.waking import Resumed, aresume_due, resume_due
from victor.runtime.assignment import Result
from victor.runtime.briefing import Briefing
from victor.runtime.context import RunContext
from victor.runtime.limits import Limits, Price
from victor.runtime.signals import MemberApprovalPause, MemberFailed, OutcomeUnknown, Unresolved
from victor.storage.checkpointer import SqliteCheckpointer
from victor.streaming.actions import RenderAction
from victor.teams.answers import answer, approve, edit, reject, requests, respond
from victor.teams.notices import RequestNotice
from victor.teams.schema import TeamState
from victor.teams.unified_coordinator import UnifiedTeamCoordinator
from victor.workspaces import Changes
from victor.workspaces.isolation import WorkspaceIsolation

__all__ = [
    "ActionRequest",
    "AmbiguousRetryError",
    "AnswerError",
    "ApprovalUnavailableError",
    "Ask",
    "BestOf",
    "Blocked",
    "Briefing",
    "Changes",
    "CodingAgent",
    "ConfigurationError",
    "Consensus",
    "DataError",
    "Decision",
    "Formation",
    "Handoff",
    "Hierarchical",
    "Limits",
    "Member",
    "MemberApprovalPause",
    "MemberContext",
    "MemberFailed",
    "OutcomeUnknown",
    "Parallel",
    "Pipeline",
    "Portfolio",
    "PostgresCheckpointer",
    "Price",
    "Reflection",
    "Rejected",
    "RenderAction",
    "RequestNotice",
    "Result",
    "Resumed",
    "Review",
    "RunBusyError",
    "RunContext",
    "Sequential",
    "SqliteCheckpointer",
    "StepFailed",
    "StoreError",
    "TeamChangedError",
    "TeamError",
    "TeamFormation",
    "TeamState",
    "UnifiedTeamCoordinator",
    "Unresolved",
    "Verdict",
    "VictorError",
    "WaitTimeout",
    "WorkspaceIsolation",
    "answer",
    "approve",
    "aresume_due",
    "current_call",
    "edit",
    "idempotent",
    "read_only",
    "reject",
    "requests",
    "respond",
    "resume_due",
]
