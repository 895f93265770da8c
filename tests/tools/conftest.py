import pytest


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    return folder


@pytest.fixture
def put(root):
    """Writes a file into the workspace."""

    def put(name, data="text\n"):
        file = root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data.encode() if isinstance(data, str) else data)
        return file

    return put


@pytest.fixture
def config(root):
    return {"configurable": {"workspace": str(root), "victor_store": str(root / "data/runs.db")}}


@pytest.fixture
def use(config):
    return lambda tool, **args: tool.invoke(args, config)
