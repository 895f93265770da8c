"""Make docs/screenshot.svg from a real run of `victor demo`, whose models are scripted.

python -m scripts.screenshot [FILE]
"""

import asyncio
import re
import sys
import tempfile
from pathlib import Path

from victor import SqliteCheckpointer
from victor.runs import Runs
from victor.runs.demo import new_job
from victor.tui import ApprovalModal
from victor.tui.app import VictorApp

SIZE = (156, 46)
TARGET = Path(__file__).parents[1] / "docs" / "screenshot.svg"


async def shoot(project: Path) -> str:
    """The screen while one member waits for approval and another works on."""
    with SqliteCheckpointer(project / "project.db") as saver:
        app = VictorApp(Runs.on(saver), job=new_job(project))
        async with asyncio.timeout(120), app.run_test(size=SIZE) as pilot:
            while not isinstance(app.screen, ApprovalModal):
                await pilot.pause(0.05)
            await pilot.pause(ApprovalModal.GUARD + 0.5)
            return app.export_screenshot(title="victor demo")


def main(target: Path = TARGET) -> None:
    with tempfile.TemporaryDirectory() as project:
        save(asyncio.run(shoot(Path(project))), target)


def save(svg: str, target: Path) -> None:
    # The picture fetches no font: it takes whichever of these the reader has.
    svg = re.sub(r"@font-face \{.*?\}\s*", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code, monospace", "Menlo, DejaVu Sans Mono, Consolas, monospace")
    target.write_text(re.sub(r" +\n", "\n", svg), encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:2]))
