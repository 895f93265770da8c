"""Start, resume, list, answer, stop and fork runs: the one core under every front end.

Reading a run imports neither LangGraph nor anything that the store names.
"""

from victor.runs.forks import Step
from victor.runs.job import Job, RunRef
from victor.runs.reader import Waiting
from victor.runs.service import Runs
from victor.storage.runs import RunSummary

__all__ = ["Job", "RunRef", "RunSummary", "Runs", "Step", "Waiting"]
