#!lua flags=allow-oom
-- Renews the lease of a worker that is alive and too busy to say so. ARGV: its identity.
--include lib/base

local process = key.process .. ARGV[1]
call("ZADD", key.workers, "XX", now(), ARGV[1])
if call("EXPIRE", process, 60) == 1 then call("HSET", process, "beat", decimal(now())) end
