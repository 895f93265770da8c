"""The environment and the fixtures that the whole suite shares."""

import gc
import logging
import os
import sys
from logging.handlers import BufferingHandler
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.postgres import Postgres
from tests.support.programs import advice, need

PRIVATE_PREFIXES = (
    *("ANTHROPIC_", "AWS_", "AZURE_OPENAI_", "GEMINI_", "GOOGLE_", "OLLAMA_", "OPENAI_"),
    *("OPENROUTER_", "LANGCHAIN_", "LANGSMITH_", "OTEL_"),
)

# LangGraph reads its flag at import, which is before any fixture runs. Child processes inherit
# all of this, so no test can spend a developer's key or send a trace.
os.environ["LANGGRAPH_STRICT_MSGPACK"] = "true"
os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1,localhost"
for name in list(os.environ):
    if name.startswith(PRIVATE_PREFIXES) or name.endswith("_API_KEY"):
        del os.environ[name]
# Without these, the clouds' clients look for credentials in files and at a metadata address.
os.environ["AWS_EC2_METADATA_DISABLED"] = os.environ["NO_GCE_CHECK"] = "true"
os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull

# Before Python 3.12, no task is eager.
collect_ignore = ["teams/test_eager_tasks.py"] if sys.version_info < (3, 12) else []


def pytest_terminal_summary(terminalreporter):
    if line := advice(terminalreporter.stats.get("skipped", ())):
        terminalreporter.write_line(line, yellow=True)


def pytest_collection_finish():
    """Spare each later garbage collection the objects of all the libraries that tests import."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def own_import_path():
    """Loading a team adds its folder to `sys.path`, which later tests' workers would inherit."""
    with patch.object(sys, "path", [*sys.path]):
        yield


@pytest.fixture(autouse=True)
def serde_warnings():
    """Fail a test whose checkpoints hold a type that LangGraph will not read back.

    LangGraph only logs this, once per type and process. A test that expects it clears the list.
    """
    handler = BufferingHandler(capacity=10**6)
    handler.setLevel(logging.WARNING)
    logger = logging.getLogger("langgraph.checkpoint.serde")
    logger.addHandler(handler)
    yield handler.buffer
    logger.removeHandler(handler)
    if handler.buffer:
        pytest.fail("\n".join(record.getMessage() for record in handler.buffer), pytrace=False)


@pytest.fixture(scope="session")
def working_sandbox():
    from victor.tools.folder import Folder
    from victor.tools.sandbox import Sandbox

    need("bwrap")
    if obstacle := Sandbox(Folder.of({}, Path(__file__).parent), {}).obstacle():
        pytest.skip(f"No sandbox: {obstacle}.")


@pytest.fixture(scope="session")
def postgres():
    """This process's own server. A test that stops it starts it again."""
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_url(postgres):
    """A database that this process's tests share."""
    return postgres.url()


@pytest.fixture
def fresh_postgres_url(postgres):
    """An empty database for one test."""
    with postgres.database() as url:
        yield url
