#!lua flags=allow-oom
-- Renews the lease of a worker that is alive but too busy to send a heartbeat.
--
-- ARGV: the worker's identity.
-- Reply: nil.
local clock = require("lib/clock")
local process_info = require("lib/process_info")

local identity = ARGV[1]

call("ZADD", key.workers, "XX", clock.now(), identity)
process_info.renew(identity)
