"""Makes unfinished threads of every kind, which later versions must still find and continue.

To keep what a release stored, copy this file into a checkout of that release, and there run
`python -m tests.faults.old_threads`. It needs Postgres and `pg_dump`. The graphs must stay as
they are for as long as a kept store holds them. Every model is scripted.
"""

import lzma
import multiprocessing
import operator
import os
import re
import signal
import sqlite3
import tempfile
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

from langchain.agents import create_agent
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from tests.faults.old_store import STORES, config
from tests.support.postgres import Postgres
from victor import (
    Member,
    SqliteCheckpointer,
    TeamError,
    TeamState,
    UnifiedTeamCoordinator,
    answer,
    approve,
    requests,
)
from victor.journal.codec import FORMAT
from victor.testing import ScriptedModel, call

ENDS = ("waiting", "failed", "killed")
"""How each thread stopped, which was always after `reserve` and before `pay`."""

Record = Callable[[str], object]
"""Is told of every model call, as "NAME thinks ORDER STEP", and of every effect."""


def clerk(record: Record, name: str = "clerk", *, asks: bool = True, graph: bool = False) -> Member:
    """Reserves and then pays the order that the latest human message names."""

    def reply(messages: list[Any]) -> Any:
        at = max(n for n, m in enumerate(messages) if m.type == "human" and "order-" in m.text)
        order = re.findall(r"order-\w+", messages[at].text)[-1]
        step = sum(message.type == "tool" for message in messages[at:])
        record(f"{name} thinks {order} {step}")
        return [call("reserve", order=order), call("pay", order=order), f"Paid {order}."][step]

    def reserve(order: str) -> str:
        """Reserve the goods."""
        record(f"{name} reserves {order}")
        return "Reserved."

    def pay(order: str) -> str:
        """Take the payment."""
        record(f"{name} pays {order}")
        return "Paid."

    model, policy = ScriptedModel.always(reply), {"pay": "ask" if asks else "allow"}
    if graph:
        return Member(name, agent=create_agent(model, [reserve, pay]), policy=policy)
    return Member(name, model=model, tools=[reserve, pay], policy=policy)


def _team(*members: Member, name: str = "team") -> UnifiedTeamCoordinator:
    return UnifiedTeamCoordinator("pipeline", members, name=name)


def _row(state: Any = TeamState, **nodes: Any) -> Any:
    return StateGraph(state).add_sequence([*nodes.items()]).add_edge(START, next(iter(nodes)))


def _plain(record: Record) -> Any:
    return _row(team=_team(clerk(record)))


def _in_subgraph(record: Record) -> Any:
    return _row(office=_plain(record).compile())


class _Orders(TypedDict):
    orders: list[str]
    result: Annotated[list[str], operator.add]


def _under_send(record: Record) -> Any:
    def spread(state: _Orders) -> list[Send]:
        return [Send("team", {"task": f"Handle {order}."}) for order in state["orders"]]

    builder = StateGraph(_Orders).add_node("team", _team(clerk(record)))
    return builder.add_conditional_edges(START, spread)


def _in_function(record: Record) -> Any:
    team = _team(clerk(record))

    def desk(state: _Orders) -> Any:
        return {"result": [team.invoke({"task": f"Handle {state['orders'][0]}."})["result"]]}

    return _row(_Orders, desk=desk)


def _over_items(record: Record) -> Any:
    # Which member takes which item may vary, so both report under one name.
    members = [
        clerk(lambda what: record(f"clerk {what.partition(' ')[2]}"), name) for name in ("a", "b")
    ]
    return _row(team=UnifiedTeamCoordinator("parallel", members))


def _two_teams(record: Record) -> Any:
    billing = _team(clerk(record, "biller", asks=False), name="billing")
    return _row(billing=billing, shipping=_team(clerk(record), name="shipping"))


def _graph_member(record: Record) -> Any:
    return _row(team=_team(clerk(record, graph=True)))


def _task(orders: list[str]) -> Any:
    return {"task": f"Handle {orders[0]}."}


def _message(orders: list[str]) -> Any:
    return {"messages": [("user", f"Handle {orders[0]}.")]}


def _with_image(orders: list[str]) -> Any:
    image = {"type": "image", "base64": "aW52b2ljZQ==", "mime_type": "image/png"}
    text = {"type": "text", "text": f"Handle {orders[0]}."}
    return {"messages": [{"role": "user", "content": [text, image]}]}


@dataclass(frozen=True)
class Kind:
    build: Callable[[Record], Any]
    ask: Callable[[list[str]], Any]
    width: int = 1
    """How many orders one input names."""
    follows_a_turn: bool = False

    def orders(self, number: int) -> list[str]:
        return [f"order-{number}{letter}" for letter in "ab"[: self.width]]

    def input(self, number: int) -> Any:
        """Input 1 began the unfinished run. Input 0 is the finished turn before it, if any."""
        return self.ask(self.orders(number))


KINDS = {
    "chat": Kind(_plain, _message, follows_a_turn=True),
    "task": Kind(_plain, _task),
    "subgraph": Kind(_in_subgraph, _task),
    "send": Kind(_under_send, lambda orders: {"orders": orders}, width=2),
    "function": Kind(_in_function, lambda orders: {"orders": orders}),
    "items": Kind(_over_items, lambda orders: {"task": "Handle it.", "items": orders}, width=2),
    "attachment": Kind(_plain, _with_image),
    "two-teams": Kind(_two_teams, _task),
    "graph-member": Kind(_graph_member, _message, follows_a_turn=True),
}


def _leave_unfinished(place: str, name: str, end: str) -> None:
    kind, thread = KINDS[name], config(f"{name} {end}")
    all_have_reserved = threading.Barrier(kind.width, timeout=30)

    def record(what: str) -> None:
        if re.fullmatch(r"clerk thinks order-1\w 1", what):
            all_have_reserved.wait()
            if end == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            if end == "failed":
                raise ValueError("The provider is down.")

    on_postgres = place.startswith("postgresql:")
    with (PostgresSaver.from_conn_string if on_postgres else SqliteCheckpointer)(place) as saver:
        app = kind.build(record).compile(checkpointer=saver)
        if kind.follows_a_turn:
            paused = app.invoke(kind.input(0), thread)
            app.invoke(answer(paused, *map(approve, requests(paused))), thread)
        with suppress(TeamError):
            paused = app.invoke(kind.input(1), thread, durability="sync")
            assert len(requests(paused)) == kind.width


def _fill(place: str) -> None:
    for name in KINDS:
        for end in ENDS:
            child = multiprocessing.get_context("fork").Process(
                target=_leave_unfinished, args=[place, name, end]
            )
            child.start()
            child.join()
            assert child.exitcode == (-signal.SIGKILL if end == "killed" else 0), (name, end)


def _keep(suffix: str, content: bytes) -> None:
    with lzma.open(STORES / f"threads-{FORMAT}.{suffix}.xz", "xb") as kept:
        kept.write(content)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _fill(str(path := Path(folder, "store.db")))
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        _keep("sqlite", path.read_bytes())
    with Postgres() as server:
        with PostgresSaver.from_conn_string(server.url()) as saver:
            saver.setup()
        _fill(server.url())
        _keep("sql", server.dump())


if __name__ == "__main__":
    main()
