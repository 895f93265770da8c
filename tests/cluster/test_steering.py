import pytest

from victor.runs import Job

TEAMS = """
def echo(messages):
    return " | ".join(message.text for message in messages)

listening = team(member("walker", WAIT, echo, echo, echo))
"""


@pytest.mark.exhaustive
async def test_messages_orders_and_a_follow_up_reach_a_run_on_any_worker(cluster):
    runs = cluster.runs
    (cluster.folder / "more.py").write_text((cluster.folder / "teams.py").read_text() + TEAMS)
    job = Job.new("more.py:listening", "Go.", folder=cluster.folder)
    await runs.submit(job)
    await runs.send(job, "queued")
    first = await cluster.start("more.py:listening")
    await cluster.at_gate(first)
    await runs.send(job, "live", to="walker")
    second = await cluster.start("more.py:listening", "teams.py:mail")
    await cluster.lose(first)
    await cluster.at_gate(second)
    cluster.open()
    answer = (await runs.wait(job)).text
    assert (answer.count("queued"), answer.count("live")) == (1, 1)

    waiting = await cluster.submit("mail")
    assert await cluster.status(waiting) == "waiting"
    await runs.stop_member(waiting, "sender")
    assert await cluster.status(waiting) == "failed"
    await runs.send(waiting, "Send nothing.")
    await runs.submit(further := await runs.follow_up(waiting))
    assert further.task == "Send nothing."
    assert (await runs.wait(further)).text == "Sent."
    assert (await runs.get(waiting)).state == "superseded"
    assert cluster.effects.count("sent to a") == 0
