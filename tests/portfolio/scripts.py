"""Scripted members. Each reply follows from its request alone, so it survives a restart."""

import inspect
import re

from victor import Member, Portfolio, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

TASK = {"task": "Find the bug."}


class Seen:
    """What a model has been told in one stint."""

    def __init__(self, messages):
        self.text = "\n".join(message.text for message in messages)
        self.turn = sum(message.type == "ai" for message in messages)
        self.team = re.search(r"^team: (.+)", self.text, re.MULTILINE)[1]
        self.last = messages[-1].text


def declare(question, **fields):
    fields = {"question": question, "method": question} | fields
    return lambda seen: call("declare_work", **fields)


def share(claim, **fields):
    return lambda seen: call("share_finding", claim=claim, **fields)


def propose(kind, teams=(), into=(), **fields):
    into = [{"team": team, "approach": f"try {team} anew"} for team in into]
    fields |= {"kind": kind, "teams": [*teams], "into": into, "why": "It is better."}
    return lambda seen: call("propose_change", **fields)


def solve(claim="the cache"):
    return [declare(f"check {claim}"), share(claim, answers=True)]


def replier(scripts):
    """`scripts` maps a team to its steps, or to a function of `Seen` that gives them."""

    def reply(messages):
        seen = Seen(messages)
        steps = scripts.get(seen.team, [])
        steps = steps(seen) if callable(steps) else steps
        step = steps[seen.turn] if seen.turn < len(steps) else "Done."
        if '"status":"stale"' in seen.last:
            return "Done."
        return step(seen) if callable(step) else step

    return reply


def worker(id="worker", tools=(), policy=None, **scripts):
    reply = replier(scripts)

    async def step(messages):
        answer = reply(messages)
        return await answer if inspect.isawaitable(answer) else answer

    # Some scripts poll the portfolio until another team has acted.
    model = ScriptedModel.always(step)
    return Member(id, model=model, tools=tools, policy=policy or {}, max_repeats=100)


def portfolio(members, teams=(), team=None, **options):
    charters = [{"team": name, "approach": f"try {name}"} for name in teams]
    options = {"acceptance": "It names the cache.", "charters": charters} | options
    options.setdefault("check", lambda claim: claim == "the cache" or "That is not it.")
    return UnifiedTeamCoordinator(Portfolio(**options), members, **team or {})


async def always(request):
    return True
