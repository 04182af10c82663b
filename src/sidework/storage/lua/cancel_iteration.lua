#!lua flags=allow-oom
-- Does what `cancel!` does to an iterable job of Sidekiq 7.3 or later. ARGV: the jid.
--include lib/base

local hash = key.state .. ARGV[1]
call("HSETNX", hash, "cancelled", math.floor(now()))
call("HSETNX", hash, "c", "null") -- Sidekiq 8 fails on a hash with no cursor.
-- Sidekiq keeps its state for 30 days. Ours, which has a version, goes with its job.
if call("HEXISTS", hash, "version") == 0 then call("EXPIRE", hash, 30 * 86400, "NX") end
