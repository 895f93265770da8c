"""The command that exports gated calls."""

from victor.cli.options import command, run_argument
from victor.cli.output import Output
from victor.runs import Runs


@command
@run_argument
async def audit(runs: Runs, out: Output, run: str) -> None:
    """Print each gated call with its decision and outcome, as JSON Lines."""
    async for entry in runs.audit(await runs.find(run) if run else None):
        out.data(entry)
