"""A support desk on FastAPI and Postgres, as two apps. docs/services.md says how to run them.

The models are scripted, so this needs no key. Put a string such as "openai:MODEL" in their place.
It trusts the headers X-Tenant and X-User, which your gateway must set once it knows the caller.
"""

import asyncio
import logging
import os
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, Header, HTTPException
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

import victor
from victor import Ask, Member, PostgresCheckpointer, UnifiedTeamCoordinator
from victor.runs import Runs, RunSummary
from victor.testing import ScriptedModel, call


def refund(order: int) -> str:
    """Refund an order."""
    with Path("refunds.log").open("a") as ledger:
        print(order, file=ledger)
    return f"Order {order} is refunded."


def report(messages):
    return messages[-1].text.partition("\n\n[")[0]


delegate = call("delegate", assignments=[{"member_id": "billing", "task": "Refund order 7."}])
rule = Ask(expires=float(os.environ.get("APPROVAL_SECONDS", 86_400)))
billing = ScriptedModel.by_turn(call("refund", order=7), report)
members = [
    Member("lead", model=ScriptedModel.by_turn(delegate, "Billing has looked at your order.")),
    Member("billing", model=billing, tools=[refund], policy={"refund": rule}),
]
if os.environ.get("RELEASE") == "2":  # The runs that wait under release 1 go on under this one.
    members.append(Member("shipping", model=ScriptedModel.always("It is on its way.")))

saver = PostgresCheckpointer(os.environ["DATABASE_URL"])
graph = UnifiedTeamCoordinator("hierarchical", members, name="support").graph(saver)
runs = Runs.on(saver)
log = logging.getLogger("support")
working: set[asyncio.Task] = set()
FromHeader = Annotated[str, Header()]


def in_background(work) -> asyncio.Task:
    """The work belongs to no HTTP request, so a client that leaves does not stop it."""

    async def logged():
        try:
            await work
        except victor.RunBusyError:
            pass  # Another request or process has the run, and goes on with it.
        except Exception:
            log.exception("Work in the background failed.")

    working.add(task := asyncio.ensure_future(logged()))
    task.add_done_callback(working.discard)
    return task


def start(thread: str, input: dict | None, labels: dict[str, str]) -> asyncio.Task:
    config = {"configurable": {"thread_id": thread, "victor_labels": labels}}
    return in_background(graph.ainvoke(input, config))


async def resume_due():
    for resumed in await victor.aresume_due(graph):
        if resumed.error:
            log.error("Run %s failed.", resumed.run.id, exc_info=resumed.error)


async def sweep():
    """Go on with what is answered or has expired. Sweeps overlap, so a slow run delays no other."""
    while True:
        await asyncio.wait([in_background(resume_due())], timeout=1)
        await asyncio.sleep(0.5)


@asynccontextmanager
async def lifespan(app: FastAPI):
    """Take up what the last process left."""
    for run in await runs.list(unfinished=True):
        if run.state in ("crashed", "paused"):
            start(run.thread, None, run.labels)
    sweeper = in_background(sweep())
    yield
    sweeper.cancel()


async def run_of(ticket: int, x_tenant: FromHeader) -> RunSummary:
    if found := await runs.list(thread=f"{x_tenant}/{ticket}", limit=1):
        return found[0]
    raise HTTPException(404, "There is no such ticket.")


desk, approvals = FastAPI(lifespan=lifespan), FastAPI()
Run = Annotated[RunSummary, Depends(run_of)]


@desk.put("/tickets/{ticket}", status_code=202)
async def open_ticket(ticket: int, text: Annotated[str, Body(embed=True)], x_tenant: FromHeader):
    """Returns once the run is stored. Sending it again starts nothing."""
    thread, labels = f"{x_tenant}/{ticket}", {"tenant": x_tenant, "ticket": str(ticket)}
    if not await runs.list(thread=thread):
        start(thread, {"task": text}, labels)
    async with asyncio.timeout(30):
        while not (found := await runs.list(thread=thread, labels=labels)):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return {"run": found[0].id}


@desk.get("/tickets/{ticket}/events", response_class=EventSourceResponse)
async def events(run: Run, last_event_id: Annotated[int, Header(ge=0)] = 0):
    """Each event names its lane in `member`. A browser sends Last-Event-ID when it reconnects."""
    async for action in runs.follow(run, after=last_event_id, forever=not run.final):
        yield ServerSentEvent(data=asdict(action), id=str(action.seq))
        if action.kind == "team_end" and action.data["status"] == "completed":
            return


@approvals.get("/requests")
async def pending(x_tenant: FromHeader, after: str | None = None):
    page = await runs.requests(labels={"tenant": x_tenant}, after=after, limit=50)
    return [
        {"id": w.request.id, "ticket": w.run.labels["ticket"], "cursor": w.cursor}
        | {name: getattr(w.request.question, name) for name in ("kind", "name", "args")}
        for w in page
    ]


@approvals.post("/tickets/{ticket}/requests/{request}", status_code=204)
async def decide(run: Run, request: str, decision: Annotated[dict, Body()], x_user: FromHeader):
    await runs.answer(run, request, {**decision, "by": x_user}, via="web")


for app in (desk, approvals):
    for kind, status in (victor.AnswerError, 409), (victor.ConfigurationError, 400):
        app.add_exception_handler(kind, lambda _, e, status=status: JSONResponse(str(e), status))
