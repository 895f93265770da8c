"""Model members on the providers' real clients. The server's replies are scripted."""

import functools
from dataclasses import dataclass, field

import botocore.session
import pytest

from tests.support.loopback import PROVIDERS
from victor import Member, SqliteCheckpointer, UnifiedTeamCoordinator

CONFIG = {"configurable": {"thread_id": "thread"}}
TASK = {"task": "Go"}


@dataclass
class Client:
    """Runs a member whose model is named by a string, on a new team and connection each time."""

    provider: str
    streamed: bool
    path: object
    effects: list = field(default_factory=list)

    def member(self, server, model=None, *, options=(), **settings):
        def add(a: int, b: int) -> int:
            """Add two numbers."""
            self.effects.append((a, b))
            return a + b

        prefix, _, name = (model or "").partition(":")
        api = prefix or self.provider
        model = server.name(api, name or "loopback")
        streams = {"streaming": self.streamed}
        if api == "bedrock":
            streams["disable_streaming"] = False
        options = server.options(api) | streams | dict(options)
        return Member("m", model=model, model_options=options, **{"tools": [add], **settings})

    def run(self, member, input=TASK, **options):
        with SqliteCheckpointer(self.path) as saver:
            team = UnifiedTeamCoordinator("pipeline", [member], checkpointer=saver, **options)
            return team.invoke(input, CONFIG)


@pytest.fixture(autouse=True, scope="session")
def shared_aws_models():
    """Each botocore session would otherwise parse the same large files again."""
    with pytest.MonkeyPatch.context() as patch:
        shared = functools.cache(botocore.session.create_loader)
        patch.setattr(botocore.session, "create_loader", shared)
        yield


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
def client(provider, streamed, tmp_path):
    return Client(provider, streamed, tmp_path / "project.db")


@pytest.fixture(autouse=True)
def no_back_off(monkeypatch):
    monkeypatch.setattr("victor.runtime.retries._FIRST_DELAY", 0)
