"""The team of `victor do`: the starter of that name, fitted to a folder."""

import json
import os
from pathlib import Path

from ruamel.yaml import YAML

from victor.errors import ConfigurationError
from victor.teamfiles.equipment import require_model_name
from victor.teamfiles.starters import MODELS, template
from victor.text import digest


def write_default_team(
    directory: Path, model: str | None, *, isolated: bool, mcp: Path | None = None
) -> Path:
    """The team's file in `directory`. Its content names it, so no later run or version changes it.

    Without isolation nothing can be undone, so every change and command asks. `mcp` is a file of
    servers for the coder.
    """
    if not model:
        raise ConfigurationError(
            f"There is no model to use. Set one of {', '.join(MODELS)}, in the environment or in "
            ".env, or give --model PROVIDER:MODEL."
        )
    team = YAML(typ="safe", pure=True).load(template("do"))
    team["model"] = require_model_name(model)
    if not isolated:
        del team["workspace"]
        for member in team["members"]:
            del member["policy"]
    if mcp:
        team["members"][0]["tools"].append({"mcp": os.path.relpath(mcp, directory)})
    text = json.dumps(team, indent=2)
    file = directory / f"do-{digest(text, length=8)}.yaml"
    directory.mkdir(exist_ok=True)
    # Another run may be reading the file, so it appears whole.
    (draft := file.with_suffix(f".{os.getpid()}")).write_text(text)
    return draft.replace(file)
