"""Make docs/coding-agents.svg from a run of the real Claude Code and Codex, on a scripted model.

unshare --map-root-user --net python -m scripts.screenshot_agents
"""

import asyncio
import os
import tempfile
import threading
from pathlib import Path
from typing import Any

from scripts.screenshot import TARGET, save
from tests.acp import real
from tests.support.loopback import Reply
from victor import SqliteCheckpointer
from victor.runs import Job, Runs
from victor.teamfiles.starters import template
from victor.testing import call
from victor.tui.app import VictorApp

SIZE = (156, 34)
SOURCE = "def mean(values):\n    return sum(values) / len(values)\n"
TRY = "python3 -c 'import stats; print(stats.mean([]))' 2>&1 | tail -1"
PATCH = """apply_patch <<'EOF'
*** Begin Patch
*** Update File: stats.py
@@
-    return sum(values) / len(values)
+    return sum(values) / max(len(values), 1)
*** End Patch
EOF"""


def scripts(copies: Path) -> dict[str, list[Reply]]:
    file = str(next(copies.rglob("claude/stats.py")))
    guard = "    if not values:\n        return 0.0\n    return sum"
    edit = call("Edit", file_path=file, old_string="    return sum", new_string=guard)
    return {
        "anthropic": [
            Reply("I will read the function first.", [call("Read", file_path=file)]),
            Reply("An empty list divides by zero, so it needs a guard.", [edit]),
            Reply("Now the case from the task.", [real.shell("claude", TRY)]),
        ],
        "responses": [
            Reply("First I reproduce it.", [real.shell("codex", TRY)]),
            Reply("The divisor must not be zero.", [call("exec_command", cmd=PATCH)]),
            Reply("Once more.", [real.shell("codex", TRY)]),
        ],
    }


async def shoot(home: Path) -> str:
    steps: dict[str, list[Reply]] = {}
    thinking = threading.Barrier(3)

    def reply(request: Any) -> Reply:
        steps.update(steps or scripts(Path(".victor").absolute()))
        if not steps[request.provider]:
            thinking.wait()
            threading.Event().wait()
        return steps[request.provider].pop(0)

    with real.model(reply) as server, SqliteCheckpointer("project.db") as saver:
        real.install(["claude", "codex"], home, server.url)
        app = VictorApp(Runs.on(saver), job=Job.new("team.yaml", "Make mean([]) return 0."))
        async with app.run_test(size=SIZE) as pilot:
            await asyncio.to_thread(thinking.wait, 120)
            await pilot.pause(1)
            return app.export_screenshot(title="victor run team.yaml")


def main() -> None:
    real.require_loopback_alone()
    with tempfile.TemporaryDirectory() as home:
        (project := Path(home, "stats")).mkdir()
        os.chdir(project)
        Path("stats.py").write_text(SOURCE)
        team = template("best-of").replace("{edit_file: allow}", '{"*": allow}')
        Path("team.yaml").write_text(team)
        save(asyncio.run(shoot(Path(home))), TARGET.with_name("coding-agents.svg"))


if __name__ == "__main__":
    main()
