-- Tracks which periodic schedules are in use, for operators, and deletes those that no worker has
-- any more. Workers record each schedule at least once an hour, with periodic.lua.
local clock = require("lib/clock")

local DAY = 86400
local KEEP_SCHEDULE = 7 * DAY
local KEEP_SCHEDULE_SET = 2 * 3600

-- Removes and returns up to 100 members of a sorted set that are older than `age` seconds.
local function pop_stale(set, age)
  local stale = call("ZRANGE", set, "-inf", clock.now() - age, "BYSCORE", "LIMIT", 0, 100)
  if #stale > 0 then call("ZREM", set, unpack(stale)) end
  return stale
end

-- `digest` identifies the worker's set of schedules.
local function on_heartbeat(digest)
  call("ZADD", key.schedule_sets, clock.now(), digest)
  for _, id in ipairs(pop_stale(key.schedules, KEEP_SCHEDULE)) do
    call("HDEL", key.periodic, id, "since " .. id)
    local call_id = id:match("^%S+")
    local last_seen = tonumber(call("ZSCORE", key.scheduled_calls, call_id)) or 0
    if last_seen <= clock.now() - KEEP_SCHEDULE then call("HDEL", key.periodic, call_id) end
  end
  pop_stale(key.scheduled_calls, KEEP_SCHEDULE + DAY)
  for _, stale in ipairs(pop_stale(key.schedule_sets, KEEP_SCHEDULE_SET)) do
    call("UNLINK", key.schedule_set .. stale)
  end
end

return { on_heartbeat = on_heartbeat }
