"""The example's graph, found as the server finds it. The server itself is no test dependency."""

import json
import runpy
from pathlib import Path

from langgraph.checkpoint.memory import InMemorySaver

from victor import answer, approve, requests

EXAMPLE = Path(__file__).parents[2] / "examples" / "langgraph_dev"


async def test_the_graph_pauses_and_resumes_on_a_checkpointer_given_later(capsys):
    graphs = json.loads((EXAMPLE / "langgraph.json").read_text())["graphs"]
    file, name = graphs["notice"].split(":")
    graph = runpy.run_path(EXAMPLE / file)[name].copy({"checkpointer": InMemorySaver()})
    config = {"configurable": {"thread_id": "1"}}
    paused = await graph.ainvoke({"task": "Announce the outage."}, config)
    assert "Mail to" not in capsys.readouterr().out
    done = await graph.ainvoke(answer(paused, *map(approve, requests(paused))), config)
    assert done["result"] == "It is sent."
    assert capsys.readouterr().out.count("Mail to") == 1
