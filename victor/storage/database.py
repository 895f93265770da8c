"""An open store. Using it imports neither LangGraph, LangChain nor Pydantic."""

from victor.storage.connections import Connections
from victor.storage.pages import SqlitePages
from victor.storage.runs import RunIndex


class Database(Connections):
    """A store's file, with its pages and its index of runs."""

    @property
    def runs(self) -> RunIndex:
        return RunIndex(self)

    def pages(self, thread: str) -> SqlitePages:
        return SqlitePages(self, str(thread))
