"""Pages as the very rows that LangGraph's Postgres saver writes for them."""

from collections.abc import Collection, Iterator

from psycopg.types.json import Jsonb

from victor.journal.journal import Journal
from victor.journal.pages import ANCHOR, CHANNEL, anchor, commit_key, page_name
from victor.journal.records import CallEnded, Commit, Replied, RunEnded
from victor.postgres.database import OF_RUN, Database, Statement
from victor.postgres.index import RunIndexer
from victor.postgres.lease import Hold, Lease, fence, release

_READ = f"""SELECT task_id, blob FROM checkpoint_writes
    WHERE thread_id = %s AND checkpoint_ns = %s AND channel = '{CHANNEL}'"""
_AFTER = f'{_READ} AND task_id COLLATE "C" > %s ORDER BY task_id COLLATE "C"'
_LAST = f'{_READ} ORDER BY task_id COLLATE "C" DESC LIMIT 1'
_PICK = f'{_READ} AND task_id COLLATE "C" = ANY(%s::text[])'
_PUT = f"""INSERT INTO checkpoint_writes
        (thread_id, checkpoint_ns, checkpoint_id, task_id, idx, channel, type, blob)
    VALUES (%s, %s, '{ANCHOR}', %s, 0, '{CHANNEL}', 'bytes', %s) ON CONFLICT DO NOTHING"""
_ANCHOR = f"""INSERT INTO checkpoints
        (thread_id, checkpoint_ns, checkpoint_id, checkpoint, metadata)
    VALUES (%s, %s, '{ANCHOR}', %s, %s) ON CONFLICT DO NOTHING"""
_UNROUTE = f"UPDATE victor_runs SET route = NULL, unfit = '{{}}' {OF_RUN} AND route IS NOT NULL"


class PostgresPages:
    """Every write is one transaction, and under a `lease` a fenced one."""

    def __init__(self, database: Database, thread: str, lease: Lease | None = None) -> None:
        self.thread = thread
        self._database = database
        self._lease = lease
        self._indexes: dict[str, RunIndexer] = {}
        self._holds: dict[str, Hold] = {}

    async def read(self, page: str, after: str = "") -> dict[str, bytes]:
        return dict(await self._database.run((_AFTER, (self.thread, page, after))))

    async def pick(self, page: str, keys: Collection[str]) -> dict[str, bytes]:
        """A live run polls its inbox with this, and so learns of a takeover in mid-step."""
        checks = [self._lease.check()] if self._lease else []
        return dict(await self._database.run(*checks, (_PICK, (self.thread, page, list(keys)))))

    async def last(self, page: str) -> bytes | None:
        rows = await self._database.run((_LAST, (self.thread, page)))
        return next((value for _, value in rows), None)

    async def put(self, page: str, key: str, value: bytes) -> None:
        await self._database.run(*self._put(page, key, value))

    async def claim(self, page: str, key: str, value: bytes) -> bytes:
        """An answer, a grant or a message is stored together with the wake-up of its run."""
        statements = [*self._put(page, key, value), *self._wake(page)]
        rows = await self._database.run(*statements, (_PICK, (self.thread, page, [key])))
        return bytes(rows[0][1])

    async def enter(self, run: str) -> int:
        """A lease has its epoch already. Anyone else is refused a run that a live caller holds."""
        anchors = [self._anchor(page_name(kind, run)) for kind in ("epoch", "run")]
        journal = Journal(self, run)
        if self._lease:
            epoch = self._lease.epoch
            await self._database.run(*anchors, self._lease.fence())
            await journal.refresh()
        else:
            hold = Hold(self._database, self.thread, run)
            try:
                epoch = await hold.take(*anchors)
                await journal.refresh()
            except BaseException:
                await hold.drop()
                raise
            self._holds[run] = hold
        self._indexes[run] = RunIndexer(self.thread, run, journal.view)
        return epoch

    async def commit(self, run: str, commit: Commit, data: bytes) -> None:
        """A run is released with its ending, so no crash can come between the two."""
        place, lease, index = (self.thread, run), self._lease, self._indexes[run]
        statements = [
            fence(*place, commit.epoch),
            (_PUT, (self.thread, page_name("run", run), commit_key(commit), data)),
            *index.note(commit),
        ]
        kinds = set(map(type, commit.records))
        if lease and lease.deaths and kinds & {Replied, CallEnded}:
            lease.deaths = 0
            statements.append((f"UPDATE victor_runs SET deaths = 0 {OF_RUN}", place))
        if ended := index.view.ended if RunEnded in kinds else None:
            hand_on = bool(lease and lease.hands_on and ended.status in ("paused", "cancelled"))
            statements.append((_UNROUTE, place))
            statements.append(release(*place, hand_on=hand_on))
        await self._database.run(*statements)
        if lease and ended:
            lease.is_released = True

    async def leave(self, run: str) -> None:
        del self._indexes[run]
        if hold := self._holds.pop(run, None):
            await hold.drop()

    def _put(self, page: str, key: str, value: bytes) -> Iterator[Statement]:
        # The row comes before the run's lock in every such write, or two could deadlock.
        yield self._anchor(page)
        yield _PUT, (self.thread, page, key, value)
        if self._lease:
            yield self._lease.fence()

    def _wake(self, page: str) -> Iterator[Statement]:
        _, kind, run = page.split(".", 2)
        if kind in ("grants", "mail"):
            yield f"UPDATE victor_runs SET nudged = true {OF_RUN}", (self.thread, run)
        if kind in ("inbox", "grants", "mail"):
            yield "SELECT victor_wake(%s, %s)", (self.thread, run)

    def _anchor(self, page: str) -> Statement:
        return _ANCHOR, (self.thread, page, *map(Jsonb, anchor(page)))
