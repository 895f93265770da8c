from langgraph.checkpoint.conformance import checkpointer_test, validate

from victor.storage.checkpointer import SqliteCheckpointer


async def test_every_capability_conforms(tmp_path):
    @checkpointer_test(name="SqliteCheckpointer")
    async def opened():
        async with SqliteCheckpointer(tmp_path / "project.db") as saver:
            yield saver

    results = (await validate(opened)).results

    assert {"prune", "copy_thread", "delete_for_runs"} <= results.keys()
    assert {name: result.failures for name, result in results.items() if not result.passed} == {}
