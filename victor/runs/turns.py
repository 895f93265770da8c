"""The earlier turns of a follow-up, read from the jobs and the journals that hold them."""

import threading
from typing import NamedTuple

from cachetools import LRUCache

from victor.errors import StoreError
from victor.journal.journal import Journal
from victor.journal.pages import Pages
from victor.runs.job import Job, read_job

_CACHED_CHARACTERS = 16 * 2**20
_OVERHEAD = 500


class _Finished(NamedTuple):
    job: Job
    answer: str

    @property
    def size(self) -> int:
        texts = [self.job.task, self.answer, *self.job.items]
        texts += [text for turn in self.job.history for text in turn]
        return min(sum(map(len, texts)) + _OVERHEAD, _CACHED_CHARACTERS)


_cache: LRUCache[str, _Finished] = LRUCache(_CACHED_CHARACTERS, getsizeof=lambda run: run.size)
"""By run. Only a run that is over can be followed up, so an entry never goes out of date."""
_caching = threading.Lock()


async def earlier_turns(pages: Pages, job: Job) -> tuple[tuple[str, ...], ...]:
    """Oldest first, in the form of `Job.history`. A run that was abandoned has no answer."""
    turns = []
    while run := job.follows:
        with _caching:
            finished = _cache.get(run)
        job, answer = finished or await _read(pages, run)
        turns.append(("\n".join(filter(None, (job.task, *job.items))), answer, run))
    return (*job.history, *reversed(turns))


async def _read(pages: Pages, run: str) -> _Finished:
    job, journal = await read_job(pages, run), Journal(pages, run)
    await journal.refresh()
    if job is None:
        raise StoreError(f"Run {run}, which this one follows up, is missing. Restore a backup.")
    ended = journal.view.ended
    finished = _Finished(job, ended.text if ended and ended.status == "completed" else "")
    with _caching:
        _cache[run] = finished
    return finished
