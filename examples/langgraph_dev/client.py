"""Runs the graph in a `langgraph dev` server up to its request, approves it, and resumes."""

import sys

from langgraph_sdk import get_sync_client

client = get_sync_client(url=sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:2024")
thread = client.threads.create()["thread_id"]

task = {"task": "Announce the outage."}
for part in client.runs.stream(thread, "notice", input=task, stream_mode="custom"):
    if part.event == "custom" and part.data["kind"] != "token":
        print(part.data["kind"], part.data["member"])

[pause] = client.threads.get_state(thread)["interrupts"]
[request] = pause["value"]["action_requests"]
print("Approving", request["name"], request["args"])
answer = {"decisions": [{"id": request["id"], "type": "approve"}]}
print(client.runs.wait(thread, "notice", command={"resume": answer})["result"])
