-- Every change to a run's schedule happens under the lock of its row in victor_runs.

CREATE TABLE victor_runs (
    thread text,
    id text COLLATE "C",
    PRIMARY KEY (thread, id),

    -- A summary of the journal. `created` is null until the run is queued or entered.
    team text NOT NULL DEFAULT '',
    formation text NOT NULL DEFAULT '',
    task text NOT NULL DEFAULT '',
    created timestamptz,
    updated timestamptz,
    ending text,
    final boolean NOT NULL DEFAULT false,

    queue text,                            -- Null for a run inside a user's own graph.
    proposal bytea,                        -- A changed job, which a worker has yet to accept.
    workflow text,                         -- The DBOS workflow that is to drive the run.
    holder text,                           -- The worker that has claimed that workflow.
    epoch integer NOT NULL DEFAULT 0,      -- The only entrant that may write.
    token text,                            -- That entrant's own, until it leaves.
    deaths integer NOT NULL DEFAULT 0,     -- Holders lost since the last finished step.
    stop text,                             -- A pause or cancellation that outlives its epoch.
    nudged boolean NOT NULL DEFAULT false  -- Whether grants have changed since the claim.
);
CREATE INDEX ON victor_runs (id);
CREATE INDEX ON victor_runs (updated);

-- The requests that the journal has open. `key` is where an answer appears in the inbox.
CREATE TABLE victor_requests (
    thread text,
    run text COLLATE "C",
    key text,
    position bigint GENERATED ALWAYS AS IDENTITY,
    record bytea NOT NULL,
    PRIMARY KEY (thread, run, key),
    FOREIGN KEY (thread, run) REFERENCES victor_runs ON DELETE CASCADE
);

-- `since` is the start of the worker's unbroken series of heartbeats.
CREATE TABLE victor_workers (
    id text PRIMARY KEY,
    teams text[] NOT NULL,
    since timestamptz NOT NULL,
    expires timestamptz NOT NULL
);

CREATE FUNCTION victor_is_alive(worker text) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM victor_workers WHERE id = worker AND expires > now())
$$;

-- Whether DBOS will drive the run, or does so now.
CREATE FUNCTION victor_is_due(workflow text) RETURNS boolean LANGUAGE sql STABLE STRICT AS $$
    SELECT status IN ('ENQUEUED', 'PENDING') FROM dbos.workflow_status WHERE workflow_uuid = workflow
$$;

CREATE VIEW victor_answered AS
SELECT q.thread, q.run, q.key FROM victor_requests q JOIN checkpoint_writes w
ON (w.thread_id, w.checkpoint_ns, w.checkpoint_id, w.task_id)
    = (q.thread, 'victor.inbox.' || q.run COLLATE "default", '{anchor}', q.key);

CREATE FUNCTION victor_lock(t text, run text) RETURNS victor_runs LANGUAGE sql AS $$
    SELECT * FROM victor_runs WHERE thread = t AND id = run FOR NO KEY UPDATE
$$;

-- Refuse the transaction unless `e` is the newest epoch, and keep it so until the commit.
CREATE FUNCTION victor_fence(t text, run text, e integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM victor_runs WHERE thread = t AND id = run AND epoch = e FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE USING ERRCODE = 'VIC01', MESSAGE = run;
    END IF;
END $$;

-- Hand the run to the workers, unless they have it. One that has begun goes before new ones.
CREATE FUNCTION victor_enqueue(t text, run text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE r victor_runs := victor_lock(t, run);
BEGIN
    IF r.queue IS NULL OR r.final OR victor_is_due(r.workflow) THEN
        RETURN;
    END IF;
    UPDATE victor_runs SET holder = NULL, created = coalesce(created, now()), updated = now(),
        workflow = dbos.enqueue_workflow(
            workflow_name => '{workflow}',
            queue_name => '{queue_prefix}' || queue,
            positional_args => ARRAY[to_json(t), to_json(run)],
            priority => (epoch = 0)::integer,
            application_name => '{application}',
            app_version => '{version}'
        )
    WHERE thread = t AND id = run;
END $$;

-- Enqueue a waiting run if there is something for it to take in.
CREATE FUNCTION victor_wake(t text, id text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE r victor_runs := victor_lock(t, id);
BEGIN
    IF r.ending = 'waiting' AND (
        r.nudged OR r.stop IS NOT NULL
        OR EXISTS (SELECT FROM victor_answered a WHERE a.thread = t AND a.run = id)
    ) THEN
        PERFORM victor_enqueue(t, id);
    END IF;
END $$;

-- Take the next epoch, on the page where any other checkpointer would look for it.
CREATE FUNCTION victor_advance(t text, run text, mine text, worker text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    page text := 'victor.epoch.' || run;
    e integer := 1 + (
        SELECT count(*) FROM checkpoint_writes WHERE thread_id = t AND checkpoint_ns = page
    );
BEGIN
    INSERT INTO checkpoint_writes
        (thread_id, checkpoint_ns, checkpoint_id, task_id, idx, channel, type, blob)
    VALUES (t, page, '{anchor}', rpad(lpad(to_hex(e), 16, '0'), 32, '0')::uuid, 0, 'victor',
        'bytes', convert_to(mine, 'UTF8'));
    UPDATE victor_runs
    SET epoch = e, token = mine, holder = worker, created = coalesce(created, now()), updated = now()
    WHERE thread = t AND id = run;
END $$;

-- The way in for anyone but a worker. Returns the epoch.
CREATE FUNCTION victor_enter(t text, run text, mine text) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE r victor_runs;
BEGIN
    INSERT INTO victor_runs (thread, id) VALUES (t, run) ON CONFLICT DO NOTHING;
    r := victor_lock(t, run);
    IF victor_is_alive(r.holder) AND victor_is_due(r.workflow) THEN
        RAISE USING ERRCODE = 'VIC02', MESSAGE = run;
    ELSIF r.token IS DISTINCT FROM mine THEN
        PERFORM victor_advance(t, run, mine, NULL);
    END IF;
    RETURN (victor_lock(t, run)).epoch;
END $$;

-- A worker's way in. Returns no row unless DBOS still has this workflow down to this worker.
CREATE FUNCTION victor_claim(t text, run text, mine text, worker text, flow text)
RETURNS SETOF victor_runs LANGUAGE plpgsql AS $$
DECLARE r victor_runs := victor_lock(t, run);
BEGIN
    IF r.workflow IS DISTINCT FROM flow OR NOT EXISTS (
        SELECT FROM dbos.workflow_status
        WHERE workflow_uuid = flow AND status = 'PENDING' AND executor_id = worker
    ) THEN
        RETURN;
    ELSIF r.token IS DISTINCT FROM mine THEN
        UPDATE victor_runs SET deaths = deaths + (holder IS NOT NULL)::integer, nudged = false
        WHERE thread = t AND id = run;
        -- A follow-up shares its thread's checkpoints with the runs before it.
        UPDATE victor_runs SET epoch = 0 WHERE thread = t AND final AND epoch > 0;
        PERFORM victor_advance(t, run, mine, worker);
    END IF;
    RETURN NEXT victor_lock(t, run);
END $$;

-- The entrant leaves. With `hand_on`, it only stopped because its worker is shutting down.
CREATE FUNCTION victor_release(t text, run text, hand_on boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE r victor_runs := victor_lock(t, run);
BEGIN
    IF r.token IS NULL THEN
        RETURN;
    END IF;
    UPDATE victor_runs SET workflow = NULL, holder = NULL, token = NULL, deaths = 0,
        stop = CASE WHEN ending = 'waiting' OR hand_on AND stop <> ending THEN stop END
    WHERE thread = t AND id = run;
    IF hand_on AND (r.stop = r.ending) IS NOT TRUE THEN
        PERFORM victor_enqueue(t, run);
    ELSE
        PERFORM victor_wake(t, run);
    END IF;
END $$;
