"""What the sandbox and the rules add to a command, by the size of the workspace.

A scripted model runs `true` again and again. Each figure is the median time of one turn.
"""

import itertools
import statistics
import tempfile
import time
from pathlib import Path

from scripts.benchmarks.measuring import Target, show
from victor import Member, UnifiedTeamCoordinator
from victor.testing import Call, ScriptedModel, call
from victor.tools import shell

_FILES_IN_FOLDER = 10


def main(quick: bool) -> None:
    rows = []
    for files in (100, 1_000) if quick else (100, 1_000, 10_000, 50_000):
        with tempfile.TemporaryDirectory() as folder:
            for number in range(files):
                path = Path(folder, str(number // _FILES_IN_FOLDER), f"{number}.py")
                path.parent.mkdir(exist_ok=True)
                path.touch()
            # The sandbox lists a folder afresh for two seconds after it changes. Most of a real
            # project's folders are older than that.
            time.sleep(2)
            plain, ruled, confined = (
                _turn(folder, rule, 10 if quick else 20)
                for rule in ("allow", {"true *": "allow"}, "sandbox")
            )
        rows.append((f"{files:,}", plain, ruled - plain, Target(confined - plain, "<=", 50)))
    show("Milliseconds for one command", ("Files", "Allowed", "Rules add", "Sandbox adds"), rows)


def _turn(folder: str, rule: str | dict[str, str], calls: int) -> float:
    turns: list[float] = []

    def reply(messages: object) -> Call | str:
        turns.append(time.perf_counter())
        return call("shell", command=f"true {len(turns)}") if len(turns) <= calls else "Done."

    model = ScriptedModel.always(reply)
    member = Member("coder", model=model, tools=[shell], policy={"shell": rule})
    # Without a working sandbox the call asks, and with nobody to answer, this raises.
    team = UnifiedTeamCoordinator("pipeline", [member])
    team.invoke({"task": "Go."}, {"configurable": {"workspace": folder}})
    assert model.calls[-1].messages[-1].text == "[Exit code 0.]"
    return 1000 * statistics.median(b - a for a, b in itertools.pairwise(turns))
