-- Workers say which schedules they have, so that operators can see them and removed ones are forgotten.
local FORGET_AFTER = 7 * 86400

features.periodic = {
  tick = function(schedules)
    for _, id in ipairs(schedules) do call("ZADD", key.schedules, now(), id) end
    for _, id in ipairs(call("ZRANGE", key.schedules, "-inf", now() - FORGET_AFTER, "BYSCORE", "LIMIT", 0, 100)) do
      call("HDEL", key.periodic, id, "since " .. id)
      call("ZREM", key.schedules, id)
      local same_call = string.match(id, "^%S+")
      if #call("ZSCAN", key.schedules, 0, "MATCH", same_call .. " *", "COUNT", 1e6)[2] == 0 then
        call("HDEL", key.periodic, same_call)
      end
    end
  end,
}
