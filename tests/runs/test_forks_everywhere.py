import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.contract.harness import World
from tests.contract.teams import TEAMS
from tests.runs.driving import approve_all, drive
from victor.runs import Job, Runs
from victor.runs.store import SaverStore

LENT = ("delegate", "hand_off")


class Built(Runs):
    def __init__(self, build):
        super().__init__(SaverStore(InMemorySaver()))
        self.build, self.world = build, World()

    async def load(self, job):
        return self.build(self.world)

    async def finish(self, job):
        """The answer, and the world that this job alone made."""
        self.world = World()
        ending = await drive(self, job)
        if ending.data["status"] == "waiting":
            ending = await approve_all(self, job)
        return ending.text, self.world


@pytest.mark.parametrize("formation", TEAMS)
async def test_a_fork_at_any_step_does_exactly_the_rest(formation):
    runs, job = Built(TEAMS[formation]), Job.new(formation, "Do the work.")
    expected, whole = await runs.finish(job)
    steps = await runs.steps(job)

    for at in range(len(steps) + 1):
        fork = await runs.fork(job, at)
        answer, rest = await runs.finish(fork)

        later = steps[at:]
        calls = [s for s in later if s.kind == "call" and not s.text.startswith(LENT)]
        assert answer == expected
        assert rest.count("model").total() == sum(step.kind == "reply" for step in later)
        assert rest.count("effect").total() == len(calls)
        assert rest.count("effect") <= whole.count("effect")
        asked = (await runs.journal(fork)).view.asked.values()
        assert all(request.question.kind == "approval" for request in asked)
        assert len(asked) == len((await runs.journal(job)).view.asked)
