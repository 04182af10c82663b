-- Expiry for keys that must not disappear early. Under a volatile-* policy, a full server evicts
-- any key that has a TTL. So these keys have none, and their deadlines are in one sorted set.
local clock = require("lib/clock")

-- Deletes up to `limit` keys whose deadline has passed. A key that has been given a TTL since,
-- as release 0.1.0 does when it writes to one, is left for Redis to expire.
local function delete_due(limit)
  local due = call("ZRANGE", key.expiries, "-inf", clock.now(), "BYSCORE", "LIMIT", 0, limit)
  for _, name in ipairs(due) do
    if call("PTTL", name) == -1 then call("UNLINK", name) end
  end
  if #due > 0 then call("ZREM", key.expiries, unpack(due)) end
end

-- Sets a key's deadline. Each new key also deletes a few that are due, so the sorted set stays
-- small even when no worker is running.
local function delete_later(name, seconds)
  if call("ZADD", key.expiries, clock.now() + seconds, name) == 1 then delete_due(8) end
end

return { delete_due = delete_due, delete_later = delete_later }
