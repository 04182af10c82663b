-- Finds dead workers. Every worker judges the others, so recovery needs no process of its own.
--include lib/recover

local MISSED = 5 -- seconds without a heartbeat, for a worker whose presence connection is gone
local LEASE = 30 -- the same, for one that is still connected: frozen, or cut off
local GRACE = 10 -- seconds that everyone gets to come back after Redis was away

local function present(worker)
  return try("PUBSUB", "SHARDNUMSUB", key.presence .. worker)[2] ~= 0
end

-- Returns {identity, jobs blamed, jobs put back, whether that was all} for each dead worker.
local function judge(hash)
  local ticked, from = unpack(call("HMGET", hash, "ticked", "judges_from"))
  call("HSET", hash, "ticked", decimal(now()))
  -- If this worker was out of touch, Redis may have been, and then the others are not to blame for their silence.
  if now() - ticked > MISSED - 1 then
    from = now() + GRACE
    call("HSET", hash, "judges_from", decimal(from))
  end
  local recovered = {}
  if now() < tonumber(from) then return recovered end
  local silent = call("ZRANGE", key.workers, "-inf", now() - MISSED, "BYSCORE", "LIMIT", 0, 1000, "WITHSCORES")
  for i = 1, #silent, 2 do
    if has_budget() and (now() - silent[i + 1] > LEASE or not present(silent[i])) then
      recovered[#recovered + 1] = { silent[i], recover(silent[i]) }
    end
  end
  return recovered
end

-- Whether some worker that holds jobs has lost its connection, and will be judged unless it comes back.
local function any_missing()
  for _, worker in ipairs(call("ZRANGE", key.workers, 0, 999)) do
    if not present(worker) and holds_claims(key.worker .. worker) then return true end
  end
  return false
end
