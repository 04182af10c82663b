#!lua flags=allow-oom
-- Returns Redis's time, and when the next job is due.
--include lib/promote

return { decimal(now()), promote() }
