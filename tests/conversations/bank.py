"""A bank's chat on the real OpenAI client. `bank.py FOLDER` approves whatever waits there."""

import sys
from contextlib import contextmanager
from pathlib import Path

from victor import (
    Limits,
    Member,
    SqliteCheckpointer,
    UnifiedTeamCoordinator,
    answer,
    approve,
    requests,
)

CONFIG = {"configurable": {"thread_id": "chat"}}


@contextmanager
def open_bank(folder):
    """A new team on a new connection. Its effects are the lines of `effects.txt` in `folder`."""

    def act(effect):
        with (folder / "effects.txt").open("a") as effects:
            print(effect, file=effects)
        return f"Did {effect}."

    def refund(order: int) -> str:
        """Refund an order."""
        return act(f"refund {order}")

    def pay(account: int) -> str:
        """Pay an account."""
        return act(f"pay {account}")

    teller = Member("teller", model="openai:loopback", tools=[refund, pay], policy={"pay": "ask"})
    team = UnifiedTeamCoordinator("pipeline", [teller], limits=Limits(model_retries=1))
    with SqliteCheckpointer(folder / "chat.db") as saver:
        yield team.graph(saver)


if __name__ == "__main__":
    with open_bank(Path(sys.argv[1])) as app:
        paused = app.get_state(CONFIG)
        app.invoke(answer(paused, *map(approve, requests(paused))), CONFIG)
