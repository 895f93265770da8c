-- Labels, due times, callers outside a cluster, other checkpointers, and routing by team.

ALTER TABLE victor_runs
    ADD labels jsonb NOT NULL DEFAULT '{{}}',
    ADD due timestamptz,                       -- When a waiting run goes on by itself.
    ADD session bigint,                        -- The advisory lock of an entrant that is no worker.
    ADD unread text,                           -- The last commit, if another checkpointer made it.
    ADD route text,                            -- The team's version that is to have it, if not any.
    ADD unfit text[] NOT NULL DEFAULT '{{}}';  -- The versions that cannot continue it.
DROP INDEX victor_runs_updated_idx;
CREATE INDEX ON victor_runs (updated, id);
CREATE INDEX ON victor_runs (created, id) WHERE NOT final;
CREATE INDEX ON victor_runs USING gin (labels jsonb_path_ops);
CREATE INDEX ON victor_runs (due) WHERE due IS NOT NULL;
CREATE INDEX ON victor_runs (thread) WHERE unread IS NOT NULL;
CREATE INDEX ON victor_runs (queue) WHERE route IS NOT NULL;

ALTER TABLE victor_workers ADD versions text[] NOT NULL DEFAULT '{{}}';

-- Which team each name stands for: that of the last worker to start with it.
CREATE TABLE victor_teams (
    queue text PRIMARY KEY,
    name text NOT NULL,
    members text[] NOT NULL
);

-- Only a queued run has a workflow, so a database without a cluster needs no tables of DBOS.
CREATE OR REPLACE FUNCTION victor_is_due(workflow text) RETURNS boolean
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN (
        SELECT status IN ('ENQUEUED', 'PENDING') FROM dbos.workflow_status
        WHERE workflow_uuid = workflow
    );
END $$;

-- Postgres frees a session's lock when its connection closes, as it does when its process dies.
CREATE FUNCTION victor_is_connected(session bigint) RETURNS boolean LANGUAGE sql STRICT AS $$
    SELECT NOT pg_try_advisory_xact_lock_shared(session)
$$;

-- The way in for anyone but a worker. Returns the epoch.
CREATE FUNCTION victor_hold(t text, run text, mine text, caller bigint) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    r victor_runs;
    e integer;
BEGIN
    INSERT INTO victor_runs (thread, id) VALUES (t, run) ON CONFLICT DO NOTHING;
    r := victor_lock(t, run);
    IF r.token <> mine AND victor_is_connected(r.session) THEN
        RAISE USING ERRCODE = 'VIC02', MESSAGE = run;
    END IF;
    e := victor_enter(t, run, mine);
    UPDATE victor_runs SET session = caller, nudged = false WHERE thread = t AND id = run;
    RETURN e;
END $$;

CREATE OR REPLACE FUNCTION victor_enqueue(t text, run text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE r victor_runs := victor_lock(t, run);
BEGIN
    IF r.queue IS NULL OR r.final OR victor_is_due(r.workflow) THEN
        RETURN;
    END IF;
    UPDATE victor_runs SET holder = NULL, created = coalesce(created, now()), updated = now(),
        workflow = dbos.enqueue_workflow(
            workflow_name => '{workflow}',
            queue_name => '{queue_prefix}' || queue || coalesce('@' || route, ''),
            positional_args => ARRAY[to_json(t), to_json(run)],
            priority => (epoch = 0)::integer,
            application_name => '{application}',
            app_version => '{version}'
        )
    WHERE thread = t AND id = run;
END $$;

-- A waiting run that has something to take in is due at once, and on a cluster queued.
CREATE OR REPLACE FUNCTION victor_wake(t text, id text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE r victor_runs := victor_lock(t, id);
BEGIN
    IF r.ending = 'waiting' AND (
        r.nudged OR r.stop IS NOT NULL
        OR EXISTS (SELECT FROM victor_answered a WHERE a.thread = t AND a.run = id)
    ) THEN
        UPDATE victor_runs w SET due = to_timestamp(0) WHERE w.thread = t AND w.id = r.id;
        PERFORM victor_enqueue(t, id);
    END IF;
END $$;

-- Move a run from workflow `flow` to the queue of one version of its team. Nobody serves ''.
CREATE FUNCTION victor_route(t text, run text, flow text, version text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE victor_runs
    SET workflow = NULL, route = version, deaths = deaths + (holder IS NOT NULL)::integer
    WHERE thread = t AND id = run AND workflow = flow;
    IF FOUND THEN
        PERFORM victor_enqueue(t, run);
    END IF;
END $$;

-- Other checkpointers keep no index and ask no fence, so these triggers do it for them.
-- They lock the two tables in the order in which a saver that deletes a thread does.
CREATE FUNCTION victor_note_deletion() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    DELETE FROM victor_runs
    WHERE thread = OLD.thread_id AND id = substr(OLD.checkpoint_ns, length('victor.run.') + 1);
    RETURN NULL;
END $$;

CREATE TRIGGER victor_note_deletion AFTER DELETE ON checkpoints FOR EACH ROW
WHEN (starts_with(OLD.checkpoint_ns, 'victor.run.')) EXECUTE FUNCTION victor_note_deletion();

CREATE FUNCTION victor_note_write() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT AS $$
BEGIN
    IF starts_with(NEW.checkpoint_ns, 'victor.run.') THEN
        INSERT INTO victor_runs (thread, id, unread)
        VALUES (NEW.thread_id, substr(NEW.checkpoint_ns, length('victor.run.') + 1), NEW.task_id)
        ON CONFLICT (thread, id) DO UPDATE SET unread = excluded.unread;
    ELSIF starts_with(NEW.checkpoint_ns, 'victor.epoch.') THEN
        UPDATE victor_runs SET epoch = 0, token = NULL, session = NULL
        WHERE thread = NEW.thread_id AND id = substr(NEW.checkpoint_ns, length('victor.epoch.') + 1);
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER victor_note_write AFTER INSERT ON checkpoint_writes FOR EACH ROW
WHEN (
    NEW.channel = 'victor' AND NEW.type = 'bytes'
    AND current_setting('victor.keeps_index', true) IS DISTINCT FROM 'on'
) EXECUTE FUNCTION victor_note_write();

-- Refuse the transaction if the journal has moved on since it was read up to `seen`.
CREATE FUNCTION victor_require_unread(t text, run text, seen text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF (victor_lock(t, run)).unread IS DISTINCT FROM seen THEN
        RAISE USING ERRCODE = 'VIC02', MESSAGE = run;
    END IF;
END $$;
