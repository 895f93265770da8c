"""The store on Postgres, for a user's own graphs and for a cluster. Needs the extra `postgres`."""

from importlib.util import find_spec

from victor.errors import ConfigurationError
from victor.text import install_command


def require_driver() -> None:
    """Call this before importing any module here but `checkpointer`."""
    if not all(map(find_spec, ("psycopg", "psycopg_pool", "langgraph.checkpoint.postgres"))):
        raise ConfigurationError(f"A Postgres store needs: {install_command('postgres')}")
