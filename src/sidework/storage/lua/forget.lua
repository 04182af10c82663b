#!lua flags=allow-oom
-- Takes a queue off the list of queues, unless it holds jobs. ARGV: its name.
--include lib/base

local queue = ARGV[1]
if call("EXISTS", key.queue .. queue, key.suspects .. queue, key.landing .. queue) == 0 then
  call("SREM", key.queues, queue)
end
