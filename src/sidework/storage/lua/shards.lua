#!lua flags=allow-oom
-- Raises the number of a Cluster's shards. It never lowers it.
--
-- ARGV: the number wanted.
-- Reply: the number now.

local count = math.max(tonumber(ARGV[1]), tonumber(call("GET", key.shards)) or 0)
call("SET", key.shards, count)
return count
