"""The commented team files that `victor new` starts from."""

import json
import re
from pathlib import Path

from victor.errors import ConfigurationError
from victor.text import nearest

TEMPLATES = {
    "code-review": "Three reviewers read the code at once, and a lead ranks their findings.",
    "fix-tests": "A coder changes the code until the test command succeeds.",
    "research": "A lead splits a question among researchers, then writes the answer.",
    "vote": "Three voters decide a question by majority.",
}


def write_template(name: str, path: Path, *, model: str | None = None) -> None:
    """Write the starter `name` to a new file."""
    if name not in TEMPLATES:
        raise ConfigurationError(f"There is no template {name!r}. {nearest(name, TEMPLATES)}")
    text = (Path(__file__).with_name("templates") / f"{name}.yaml").read_text("utf-8")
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
