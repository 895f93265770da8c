"""Clocks, targets and tables for the benchmarks."""

import gc
import operator
import tempfile
import time
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

MISSED = "Missed: "
"""Begins a line for each target that was missed. `scripts/bench.py` gathers those lines."""
_RELATIONS = {"<": operator.lt, "<=": operator.le, "=": operator.eq, ">=": operator.ge}


@dataclass(frozen=True)
class Target:
    """A table's cell that shows a figure beside its target, such as `Target(gain, ">=", 5)`."""

    figure: float
    relation: str
    bound: float
    format: str = ".2f"

    @property
    def is_met(self) -> bool:
        return _RELATIONS[self.relation](self.figure, self.bound)

    def __str__(self) -> str:
        verdict = "target" if self.is_met else "MISSES"
        return f"{self.figure:{self.format}} ({verdict} {self.relation} {self.bound:g})"


async def cpu(work: Awaitable[object]) -> float:
    """Seconds of CPU in all threads of this process, the kernel's share included."""
    gc.collect()
    start = time.process_time()
    await work
    return time.process_time() - start


async def wall(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return time.perf_counter() - start


@contextmanager
def scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "store.db"


def show(
    title: str, header: Sequence[str], rows: Iterable[Sequence[object]], *, labels: int = 1
) -> None:
    """Print a table, and a line for each missed target. The first `labels` cells name a row."""
    table, missed = Table(*header, box=box.MARKDOWN), []
    for row in rows:
        cells = [f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row]
        table.add_row(*cells)
        missed += [
            MISSED + " | ".join(filter(None, [title, *cells[:labels], column, str(cell)]))
            for column, cell in zip(header, row, strict=True)
            if isinstance(cell, Target) and not cell.is_met
        ]
    Console(width=240, markup=False, highlight=False).print(title, table)
    print(*missed, sep="\n", flush=True)
