from tests.acp.rig import end, run
from victor import Ask, answer, approve, requests


async def test_an_agents_command_waits_for_two_people(script, thread, project):
    agent = script(run("touch made"), end("Done."))
    team = thread(agent.member(policy={"shell": {"touch *": Ask(approvals=2)}}))
    output = await team("Make it.")
    output = await team(answer(output, approve(*requests(output), by="ops-1")))
    assert not (project / "made").exists()
    output = await team(answer(output, approve(*requests(output), by="ops-2")))
    assert (output["result"], (project / "made").exists()) == ("Done.", True)
