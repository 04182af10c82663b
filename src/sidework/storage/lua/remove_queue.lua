#!lua flags=allow-oom
-- Removes a queue from the set of queues, unless it has jobs.
--
-- ARGV: the queue's name.
-- Reply: nil.
local queue = require("lib/queue")

local name = ARGV[1]

if call("EXISTS", unpack(queue.lists(name))) == 0 then call("SREM", key.queues, name) end
