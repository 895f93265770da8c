import pytest

from tests.acp.rig import Scripted
from victor import SqliteCheckpointer, UnifiedTeamCoordinator


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def script(tmp_path):
    """Makes a scripted agent. None may outlive its test."""
    made = []

    def make(*steps, **options):
        made.append(Scripted(tmp_path / f"home-{len(made)}", *steps, **options))
        return made[-1]

    yield make
    assert not any(agent.is_running for agent in made)


class Thread:
    """A team on one thread of a store. It keeps the events of every call."""

    def __init__(self, team, saver, project):
        self.graph = team.graph(saver)
        self.config = {"configurable": {"thread_id": "t", "workspace": str(project)}}
        self.events = []

    async def __call__(self, input=None):
        input = {"task": input} if isinstance(input, str) else input
        async for mode, item in self.graph.astream(
            input, self.config, stream_mode=["custom", "values"]
        ):
            if mode == "custom":
                self.events.append(item)
            else:
                output = item
        return output

    def told(self, kind):
        return [event for event in self.events if event.kind == kind]


@pytest.fixture
def thread(tmp_path, project):
    with SqliteCheckpointer(tmp_path / "store.db") as saver:

        def make(*members, formation="pipeline", **options):
            return Thread(UnifiedTeamCoordinator(formation, members, **options), saver, project)

        yield make
