"""examples/service, with real servers, a real HTTP client and a kill. Its models are scripted."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, aclosing
from pathlib import Path

import httpx
import pytest

from tests.support.fleet import until
from victor import PostgresCheckpointer
from victor.runs import Runs

EXAMPLE = Path(__file__).parents[2] / "examples/service"
APPROVE = {"type": "approve", "by": "somebody else"}


@pytest.fixture
async def serve(fresh_postgres_url, tmp_path):
    """Starts an app on a socket that is bound already, and gives a client of it and its process."""
    clients = []

    def serve(app, **settings):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            options = "--app-dir", EXAMPLE, "--fd", str(listener.fileno())
            process = subprocess.Popen(
                [sys.executable, "-m", "uvicorn", f"service:{app}", *options],
                cwd=tmp_path,
                env={**os.environ, "DATABASE_URL": fresh_postgres_url, **settings},
                pass_fds=[listener.fileno()],
            )
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        stack.enter_context(process)
        stack.callback(process.kill)
        headers = {"X-Tenant": "acme", "X-User": "ops-1"}
        clients.append(httpx.AsyncClient(base_url=url, headers=headers, timeout=60))
        return clients[-1], process

    with ExitStack() as stack:
        yield serve
        for client in clients:
            await client.aclose()


async def watch(desk, ticket, seen, until_kind=None):
    """Connect as a browser does, add to `seen`, and leave after an event of `until_kind`."""
    headers = {"Last-Event-ID": str(seen[-1]["seq"])} if seen else {}
    async with (
        desk.stream("GET", f"/tickets/{ticket}/events", headers=headers) as response,
        aclosing(response.aiter_lines()) as lines,
    ):
        assert response.status_code == 200
        async for line in lines:
            if line.startswith("data:"):
                seen.append(json.loads(line.removeprefix("data:")))
                if seen[-1]["kind"] == until_kind:
                    break
    return seen


async def request_of(approvals, ticket):
    async def listed():
        return [r for r in (await approvals.get("/requests")).json() if r["ticket"] == str(ticket)]

    [request] = await until(listed, "a request", patience=20)
    return request, f"/tickets/{ticket}/requests/{request['id']}"


def test_the_example_is_short():
    assert sum(len(file.read_text().splitlines()) for file in EXAMPLE.glob("*.py")) < 150


@pytest.mark.exhaustive
async def test_tickets_outlive_a_reconnect_a_kill_and_a_redeploy(
    serve, fresh_postgres_url, tmp_path
):
    (desk, first_release), (approvals, _) = serve("desk"), serve("approvals")
    ticket = {"text": "I was charged twice."}
    clicks = await asyncio.gather(*(desk.put(f"/tickets/{n}", json=ticket) for n in (1, 1, 2)))
    assert [click.status_code for click in clicks] == [202] * 3
    assert clicks[0].json() == clicks[1].json() != clicks[2].json()
    seen = await watch(desk, 1, [], "member_start")
    await watch(desk, 1, seen, "team_end")
    (_, first), (_, second) = [await request_of(approvals, n) for n in (1, 2)]
    stranger = {"X-Tenant": "globex"}
    assert (await approvals.get("/requests", headers=stranger)).json() == []
    assert (await approvals.post(first, json=APPROVE, headers=stranger)).status_code == 404
    assert (await approvals.get("/requests?after=x")).status_code == 400

    # Nobody reads the pipe, so the refund hangs until its process is killed.
    os.mkfifo(ledger := tmp_path / "refunds.log")
    assert (await approvals.post(first, json=APPROVE)).status_code == 204
    await watch(desk, 1, seen, "tool_start")
    first_release.kill()
    ledger.unlink()
    assert (await approvals.post(second, json=APPROVE)).status_code == 204
    other = await approvals.post(second, json={"type": "reject"}, headers={"X-User": "ops-2"})
    assert (other.status_code, "ops-1" in other.json()) == (409, True)

    desk, _ = serve("desk", RELEASE="2", APPROVAL_SECONDS="1")
    assert (await watch(desk, 2, []))[-1]["data"]["status"] == "completed"
    unknown, path = await request_of(approvals, 1)
    assert (unknown["kind"], ledger.read_text()) == ("outcome_unknown", "7\n")
    await approvals.post(path, json=APPROVE)
    await watch(desk, 1, seen)
    assert seen == await watch(desk, 1, [])
    assert [event["seq"] for event in seen] == [*range(1, len(seen) + 1)]
    assert {event["member"] for event in seen} == {"", "lead", "billing"}

    await desk.put("/tickets/3", json=ticket)
    [asked] = [
        event for event in await watch(desk, 3, []) if event["kind"] == "member_awaiting_approval"
    ]
    late = await approvals.post(f"/tickets/3/requests/{asked['data']['id']}", json=APPROVE)
    assert (late.status_code, "expired" in late.json()) == (409, True)
    assert ledger.read_text() == "7\n7\n"
    async with PostgresCheckpointer(fresh_postgres_url) as saver:
        [entry] = [entry async for entry in Runs.on(saver).audit(labels={"ticket": "2"})]
    [signature] = entry["decision"]["signatures"]
    assert (signature["by"], signature["via"]) == ("ops-1", "web")
