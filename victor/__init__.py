"""A durable team of agents as one LangGraph node."""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from victor.api import *  # noqa: F403
else:  # Hidden from type checkers, which would take any misspelt name for one of these.

    def __getattr__(name: str) -> Any:
        """Names load on first use, since the command line must start without LangGraph."""
        if name == "__all__" or not (
            name.startswith("_") or importlib.util.find_spec(f"victor.{name}")
        ):
            api = importlib.import_module("victor.api")
            if name == "__all__" or name in api.__all__:
                return getattr(api, name)
        raise AttributeError(f"module 'victor' has no attribute {name!r}")
