#!lua flags=allow-oom
-- Records some schedules, and enqueues the call of each for its latest tick, unless some worker has.
-- Ticks are counted by call, not by schedule, so old and new schedules that share a tick fire it
-- once. A new schedule owes no tick from before it was known.
-- ARGV: the digest of the worker's set of schedules. Then for each schedule: "call schedule", its
-- description, the tick in epoch seconds, the route and the payload.
-- Returns 1, or -1 if by Redis's clock one of the ticks is still to come.
--include lib/places

local ids, descriptions, wanted, seen, calls_seen = {}, {}, {}, {}, {}
local function append(list, first, second)
  list[#list + 1], list[#list + 2] = first, second
end

local stamp = decimal(now())
for at = 2, #ARGV, 5 do
  local id, same_call = ARGV[at], match(ARGV[at], "^%S+")
  ids[#ids + 1] = id
  append(descriptions, id, ARGV[at + 1])
  append(wanted, "since " .. id, same_call)
  append(seen, stamp, id)
  append(calls_seen, stamp, same_call)
end

local known = call("HMGET", key.periodic, unpack(wanted))
for n, id in ipairs(ids) do
  if not known[2 * n - 1] then append(descriptions, "since " .. id, stamp) end
end
call("HSET", key.periodic, unpack(descriptions))
call("ZADD", key.schedules, unpack(seen))
call("ZADD", key.scheduled_calls, unpack(calls_seen))
call("ZADD", key.schedule_sets, stamp, ARGV[1])
call("SADD", key.schedule_set .. ARGV[1], unpack(ids))

local reply, fired = 1, {}
for n = 1, #ids do
  local at, same_call = 5 * n - 3, wanted[2 * n]
  local tick, last = tonumber(ARGV[at + 2]), fired[same_call] or tonumber(known[2 * n]) or 0
  if tick > now() then
    reply = -1
  elseif tick > math.max(tonumber(known[2 * n - 1]) or now(), last) then
    local job = enter(cjson.decode(ARGV[at + 3]), ARGV, at + 4, at + 4)[1] and tied(ARGV[at + 4])
    if job then ask(job, "skipped") end
    call("HSET", key.periodic, same_call, ARGV[at + 2])
    fired[same_call] = tick
  end
end
return reply
