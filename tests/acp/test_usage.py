"""What an agent spends is counted once, and limits hold within a prompt."""

import pytest

from tests.acp.rig import die, end, run, spend
from victor import Limits, Price, TeamError, answer, approve, requests

APPEND = "echo x >> log"


@pytest.mark.parametrize(
    ("limits", "price"),
    [
        (Limits(max_tokens=20), None),
        (Limits(max_cost=2), None),
        (Limits(max_cost=20), Price(1e6, 0)),
    ],
)
async def test_a_limit_stops_it_within_a_prompt(script, thread, project, limits, price):
    steps = [step for n in range(5) for step in (spend(cost=1, context=10 + n), run(APPEND))]
    options = {"policy": {"shell": "allow"}, "agent": {"reports": "cost"}, "price": price}
    member = script(*steps, end("Done.")).member(**options)
    with pytest.raises(TeamError, match="is used up"):
        await thread(member, limits=limits)("Append.")
    assert (project / "log").read_text() == "x\n" * 2


async def test_the_end_of_a_prompt_adds_only_the_rest(script, thread):
    agent = script(spend(context=30), run("true"), end("Done."))
    member = agent.member(policy={"shell": "allow"}, price=Price(1e6, 2e6, cache_read=1e5))
    usage = (await thread(member)("Work."))["team_output"]["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (100, 20)
    assert usage["cost"] == pytest.approx(60 + 4 + 40)


async def test_a_crash_keeps_what_was_spent_and_a_loaded_session_is_not_charged_again(
    script, thread
):
    steps = spend(cost=1, context=30), run("true", asks=False), die("Killed"), spend(cost=2)
    team = thread(script(*steps, run("true"), end("Done."), cost=4).member())
    with pytest.raises(TeamError, match="Killed"):
        await team("Work.")
    output = await team()
    usage = (await team(answer(output, approve(*requests(output)))))["team_output"]["usage"]
    assert (usage["input_tokens"], usage["cost"]) == (30 + 100, 7)
