#!lua flags=allow-oom
-- Raises the number of a Cluster's shards to ARGV[1], unless it is higher. Returns the number.
--include lib/start

local count = math.max(tonumber(ARGV[1]), tonumber(call("GET", key.shards)) or 0)
call("SET", key.shards, count)
return count
