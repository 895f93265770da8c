"""Start, resume, list, answer, stop and fork runs: the one core under every front end.

Reading a run imports neither LangGraph nor anything that the store names.
"""

from victor.errors import TooLateError
from victor.journal.steering import Message
from victor.journal.waits import Wait
from victor.runs.forks import Step
from victor.runs.job import Job, RunRef
from victor.runs.service import Runs
from victor.storage.runs import RunSummary, Waiting

__all__ = [
    "Job",
    "Message",
    "RunRef",
    "RunSummary",
    "Runs",
    "Step",
    "TooLateError",
    "Wait",
    "Waiting",
]
