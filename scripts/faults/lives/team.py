"""The team of a life, as it is deployed first and as it is redeployed."""

import asyncio
import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from langchain.agents import create_agent
from langchain_core.tools import tool

from scripts.faults.lives.plan import DAY, EFFECTIVE, Life
from tests.acp import rig
from tests.support.loopback import Loopback
from victor import Ask, Member, Pipeline, UnifiedTeamCoordinator
from victor.tools import sleep, wait_for_event

_RULES: dict[str, Any] = {
    "free": "allow",
    "two people": Ask(approvals=2),
    "in time": Ask(expires=DAY),
    "expired": Ask(expires=DAY),
    "escalated": Ask(expires=DAY, escalate=Ask(by=["lead"])),
}
_WORKING_TOKENS = 2000


def step_in(args: Mapping[str, Any]) -> str:
    """The step that a call of a tool or of the shell stands for, if any."""
    return "".join(re.findall(r"\b\d\.[a-z]\.\d\b", args.get("step") or args.get("command", "")))


def coding_agent(life: Life, id: str, turn: int) -> rig.Scripted:
    """It reads its script as it starts, and does nothing unless it is told this turn's order."""
    steps, told = life.plan.steps_of(turn, id), f"order-{turn}"
    lines = [shlex.quote(json.dumps(["effect", step])) for step in steps]
    receipts = [f"did:{step}" for step, fate in steps.items() if fate in EFFECTIVE]
    return rig.Scripted(
        life.folder / id,
        *(rig.run(f"echo {line} >> {life.path.name}", when=told) for line in lines),
        rig.end(" ".join([f"On {told}:", *receipts, f"finished:{turn}.{id}"]), when=told),
    )


def build(life: Life, server: Loopback, turn: int, version: int) -> UnifiedTeamCoordinator:
    """Version 1 has other providers and instructions, a further tool, and if it may, a member."""
    plan = life.plan

    @tool
    async def act(step: str) -> str:
        """Change the world."""
        await asyncio.sleep(0.001)
        life.record("effect", step)
        await asyncio.sleep(0.001)
        return f"did:{step} " + "And so on. " * 45

    @tool
    async def rest() -> str:
        """Do nothing."""
        return "Rested."

    def rule(args: Mapping[str, Any]) -> Any:
        return _RULES.get(plan.steps[step_in(args)], "ask")

    def member(id: str, kind: str) -> Member:
        if kind == "acp":
            return coding_agent(life, id, turn).member(id, policy={"shell": rule})
        api, name = plan.apis[id][version], f"{life.folder.name}.{id}"
        tools, instructions = [act, sleep, wait_for_event, *[rest] * version], f"Version {version}."
        if kind == "graph":
            agent = create_agent(server.model(api, name), tools, system_prompt=instructions)
            return Member(id, agent=agent, policy={"act": rule})
        return Member(
            id,
            model=server.name(api, name),
            model_options=server.options(api),
            instructions=instructions,
            tools=tools,
            policy={"act": rule},
            working_tokens=_WORKING_TOKENS,
        )

    kinds = ({plan.lead: "model"} if plan.lead else {}) | plan.workers
    members = [member(id, kind) for id, kind in kinds.items()]
    if version and plan.formation in ("hierarchical", "handoff"):
        members.append(Member("spare", agent=lambda task: "Nobody asks me."))
    formation: Any = Pipeline(share_task=True) if plan.formation == "pipeline" else plan.formation
    return UnifiedTeamCoordinator(formation, members)
