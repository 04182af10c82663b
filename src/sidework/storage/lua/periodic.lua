#!lua flags=allow-oom
-- Enqueues a periodic call for one tick, unless some worker has. Ticks are counted by call, not by schedule,
-- so old and new schedules that share a tick fire it once. A new schedule owes no tick from before it was known.
-- ARGV: "call schedule", its description, the tick in epoch seconds, the route and the payload.
-- Returns 1 if it fired, 0 if there was no need, and -1 if by Redis's clock the tick is still to come.
--include lib/places

local id, tick = ARGV[1], tonumber(ARGV[3])
local same_call = string.match(id, "^%S+")

call("HSET", key.periodic, id, ARGV[2])
call("HSETNX", key.periodic, "since " .. id, decimal(now()))
if tick > now() then return -1 end
local since, last = unpack(call("HMGET", key.periodic, "since " .. id, same_call))
if tick <= math.max(tonumber(since), tonumber(last) or 0) then return 0 end
enter(cjson.decode(ARGV[4]), ARGV, 5, 5)
call("HSET", key.periodic, same_call, ARGV[3])
return 1
