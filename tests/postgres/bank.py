"""A graph whose payment waits for a person, and then at a gate. Run it to resume it."""

import sys
import threading

from victor import Member, PostgresCheckpointer, UnifiedTeamCoordinator
from victor.testing import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "order", "victor_labels": {"tenant": "acme"}}}


class Bank:
    def __init__(self, saver, *, is_open=True, answer="Paid."):
        self.payments, self.arrived, self.gate = 0, threading.Event(), threading.Event()
        if is_open:
            self.gate.set()

        def pay() -> str:
            """Pay the order."""
            self.payments += 1
            print("paying", flush=True)
            self.arrived.set()
            assert self.gate.wait(60)
            return "paid"

        model = ScriptedModel.by_turn(call("pay"), answer)
        payer = Member("payer", model=model, tools=[pay], policy={"pay": "ask"})
        self.graph = UnifiedTeamCoordinator("pipeline", [payer], name="bank").graph(saver)


if __name__ == "__main__":
    Bank(PostgresCheckpointer(sys.argv[1]), is_open=False).graph.invoke(None, CONFIG)
