"""The command that writes a run as a document."""

import asyncio
from pathlib import Path

import click

from victor.cli.options import command, run_argument
from victor.cli.output import Output, line
from victor.errors import ConfigurationError
from victor.runs import Runs


@command
@run_argument
@click.option("-o", "--output", type=click.Path(dir_okay=False), help="A file. Default: stdout.")
@click.option(
    "--format",
    type=click.Choice(["html", "md"]),
    help="Default: html if the file ends in .html, and otherwise md.",
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
async def export(
    runs: Runs,
    out: Output,
    run: str,
    output: str | None,
    format: str | None,
    force: bool,
) -> None:
    """Write a run as one HTML page, or as Markdown."""
    from victor.runs.export import document  # `victor --help` does without its libraries.

    found = await runs.find(run)
    format = format or ("html" if (output or "").lower().endswith((".html", ".htm")) else "md")
    text = await document(runs, found, format)
    data = {"run": found.id, "format": format}
    if output:
        await asyncio.to_thread(_write, Path(output), text, force)
        out.result(data | {"file": output}, [line(f"Wrote {output}.")])
    elif out.json:
        out.data(data | {"text": text})
    else:
        out.stdout.exactly(text.encode())


def _write(path: Path, text: str, force: bool) -> None:
    try:
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ConfigurationError(f"{path} exists. Give another name, or --force.") from None
