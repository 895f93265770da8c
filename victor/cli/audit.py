"""The command that exports gated calls."""

from collections.abc import Mapping

from victor.cli.options import command, label_filter, run_argument
from victor.cli.output import Output
from victor.runs import Runs


@command
@run_argument
@label_filter
async def audit(runs: Runs, out: Output, run: str, labels: Mapping[str, str]) -> None:
    """Print each gated call with its decision and outcome, as JSON Lines."""
    async for entry in runs.audit(await runs.find(run) if run else None, labels=labels):
        out.data(entry)
