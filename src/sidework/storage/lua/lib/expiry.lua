-- Expiry for keys that must not go early. Under a volatile-* policy, a full server evicts any key
-- that has a time to live, so these have none: their deadlines are in one sorted set.
--include lib/start

local function seconds_from_now(seconds)
  local time = call("TIME")
  return time[1] + time[2] / 1e6 + seconds
end

-- Deletes up to `limit` keys whose deadline has passed. One that has been given a time to live
-- since, as release 0.1.0 does when it writes to a key, is left to expire by that.
local function delete_expired(limit)
  local time = seconds_from_now(0)
  local due = call("ZRANGE", key.expiries, "-inf", time, "BYSCORE", "LIMIT", 0, limit)
  for _, name in ipairs(due) do
    if call("PTTL", name) == -1 then call("UNLINK", name) end
  end
  if #due > 0 then call("ZREM", key.expiries, unpack(due)) end
end

-- Sets a key's deadline. Each new key pays for the deletion of a few old ones, so the set stays
-- small even where no worker runs.
local function expire_later(name, seconds)
  if call("ZADD", key.expiries, seconds_from_now(seconds), name) == 1 then delete_expired(8) end
end
