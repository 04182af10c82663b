#!lua flags=allow-oom
-- Moves due jobs to their queues, and fires due timers.
--
-- ARGV: none.
-- Reply: when the next job or timer is due, or "" if none waits.
local promote = require("lib/promote")

return promote() or ""
