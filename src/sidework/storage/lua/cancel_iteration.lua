#!lua flags=allow-oom
-- Does what `cancel!` does to an iterable job of Sidekiq 7.3 or later.
--
-- ARGV: jid.
-- Reply: nil.
local clock = require("lib/clock")

local hash = key.checkpoint .. ARGV[1]

call("HSETNX", hash, "cancelled", math.floor(clock.now()))
call("HSETNX", hash, "c", "null") -- Sidekiq 8 fails on a hash with no cursor.
-- Sidekiq keeps its hash for 30 days. Ours has a "version", and is deleted with its job.
if call("HEXISTS", hash, "version") == 0 then call("EXPIRE", hash, 30 * 86400, "NX") end
