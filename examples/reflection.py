"""REFLECTION: a check in code overrules a critic that is too kind.

The models are scripted, so this runs without a key. For real work, write model="openai:MODEL".
"""

from victor import Member, Reflection, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call


def fits(draft: str) -> str | None:
    return None if len(draft) <= 30 else "Keep it within 30 characters."


writer = ScriptedModel("Our service will be unavailable until noon.", "We are back at noon.")
critic = ScriptedModel.always(call("Verdict", accepted=True))
team = UnifiedTeamCoordinator(
    Reflection(check=fits), [Member("writer", model=writer), Member("critic", model=critic)]
)
for draft in team.invoke({"task": "Write the banner."})["team_output"]["drafts"]:
    print(draft)
