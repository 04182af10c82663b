#!lua flags=allow-oom
-- Requeues the jobs of a worker that is known to have exited, and deletes the worker.
--
-- ARGV: the worker's identity, and `failures` as JSON (see `recover.release_worker`).
-- Reply: the result of `recover.release_worker`, as JSON.
local json_reply = require("lib/json_reply")
local recover = require("lib/recover")

local identity, failures = ARGV[1], cjson.decode(ARGV[2])

return json_reply(recover.release_worker(identity, failures))
