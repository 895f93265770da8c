"""Three scripted members write a slogan, a check drops the long one, and a judge picks."""

from victor import BestOf, Member, UnifiedTeamCoordinator
from victor.testing import ScriptedModel

slogans = {
    "plain": "Teams that last.",
    "bold": "Crash, then carry on.",
    "wordy": "Very " * 9 + "good.",
}
writers = [Member(id, model=ScriptedModel(text)) for id, text in slogans.items()]
judge = Member("judge", model=ScriptedModel({"candidate": 2, "reason": "It says what happens."}))

formation = BestOf(check=lambda slogan: len(slogan) <= 30 or "It is too long.")
output = UnifiedTeamCoordinator(formation, [*writers, judge]).invoke({"task": "Write a slogan."})
print(output["result"], output["team_output"]["refused"])
