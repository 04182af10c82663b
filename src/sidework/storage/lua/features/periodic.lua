-- A heartbeat names the worker's set of schedules, so that operators can see which are in use.
-- Workers record each schedule at least once an hour, and those that none has are forgotten.
local FORGET_AFTER, FORGET_SET_AFTER = 7 * 86400, 2 * 3600

-- Takes out of a zset, and returns, some of the members that are older than that.
local function take_stale(zset, age)
  local stale = call("ZRANGE", zset, "-inf", now() - age, "BYSCORE", "LIMIT", 0, 100)
  if #stale > 0 then call("ZREM", zset, unpack(stale)) end
  return stale
end

features.periodic = {
  tick = function(set)
    call("ZADD", key.schedule_sets, now(), set)
    for _, id in ipairs(take_stale(key.schedules, FORGET_AFTER)) do
      call("HDEL", key.periodic, id, "since " .. id)
      local same_call = string.match(id, "^%S+")
      if (tonumber(call("ZSCORE", key.scheduled_calls, same_call)) or 0) <= now() - FORGET_AFTER then
        call("HDEL", key.periodic, same_call)
      end
    end
    take_stale(key.scheduled_calls, FORGET_AFTER + 86400)
    for _, stale in ipairs(take_stale(key.schedule_sets, FORGET_SET_AFTER)) do
      call("UNLINK", key.schedule_set .. stale)
    end
  end,
}
