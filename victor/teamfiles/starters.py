"""The commented team files that `victor new` starts from."""

import json
import os
import re
from pathlib import Path

from victor.errors import ConfigurationError
from victor.text import nearest

TEMPLATES = {
    "best-of": "Coding agents solve the task apart, tests filter, and a judge picks.",
    "code-review": "Three reviewers read the code at once, and a lead ranks their findings.",
    "do": "A coder does any task, and a reviewer checks it. The team of `victor do`.",
    "fix-tests": "A coder changes the code until the test command succeeds.",
    "pair": "One coding agent writes, another reviews, and the tests decide.",
    "research": "A lead splits a question among three researchers, then writes the answer.",
    "vote": "Three voters decide a question by majority.",
}

MODELS = {
    "OPENAI_API_KEY": "openai:gpt-5.5",
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-5",
    "GOOGLE_API_KEY": "google_genai:gemini-2.5-pro",
    "GEMINI_API_KEY": "google_genai:gemini-2.5-pro",
    "OPENROUTER_API_KEY": "openrouter:anthropic/claude-sonnet-4.5",
}


def model_at_hand() -> str | None:
    """`$VICTOR_MODEL`, or else a model of the first provider whose key is set."""
    keyed = (model for variable, model in MODELS.items() if os.environ.get(variable))
    return os.environ.get("VICTOR_MODEL") or next(keyed, None)


def template(name: str) -> str:
    if name not in TEMPLATES:
        raise ConfigurationError(f"There is no template {name!r}. {nearest(name, TEMPLATES)}")
    return (Path(__file__).with_name("templates") / f"{name}.yaml").read_text("utf-8")


def write_template(name: str, path: Path, *, model: str | None = None, project: str = "") -> None:
    """Write a commented team file to start from, as `victor new` does.

    Args:
        name: A key of `TEMPLATES`.
        path: The new file.
        model: A `"provider:model"` in place of the template's.
        project: Is added to the team's name. `victor new` gives the folder's name, so that a
            cluster can tell apart two teams that were made from one template.

    Raises:
        ConfigurationError: There is no such template, or the file exists or cannot be written.
    """
    team = "-".join([name, *re.findall(r"[a-z0-9]+", project.lower()[:24])])
    text = template(name).replace(f"\nname: {name}\n", f"\nname: {team}\n")
    if model:
        value = model if re.fullmatch(r"[a-z_]+:[\w./:-]*\w", model) else json.dumps(model)
        text = re.sub(r"^model: \S+", lambda _: f"model: {value}", text, flags=re.MULTILINE)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ConfigurationError(f"{path} exists already. Name another file.") from None
    except OSError as error:
        raise ConfigurationError(f"{path} cannot be written: {error.strerror}.") from None
