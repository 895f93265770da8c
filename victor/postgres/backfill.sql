-- Marks the runs from before the triggers. It has a transaction of its own, since the one that
-- creates a trigger blocks writes to that table until it ends.

INSERT INTO victor_runs (thread, id, unread)
SELECT thread_id, substr(checkpoint_ns, length('victor.run.') + 1), max(task_id)
FROM checkpoint_writes
WHERE channel = 'victor' AND type = 'bytes' AND starts_with(checkpoint_ns, 'victor.run.')
GROUP BY thread_id, checkpoint_ns
ON CONFLICT DO NOTHING;
