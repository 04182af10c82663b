-- The places where a job can wait, and how it gets into each.
--include lib/base
--include lib/payload

local ISOLATE_AFTER = 3 -- deaths of a worker

-- Wakes one of the workers that have no connection to spare for this queue.
local function ring(queue)
  if call("EXISTS", key.bells) == 1 and call("EXISTS", key.bell .. queue) == 0 then
    call("LPUSH", key.bell .. queue, 1)
    call("PEXPIRE", key.bell .. queue, 2000)
  end
end

-- Adds raws[first..last] at the back ("LPUSH") or the front ("RPUSH"). Returns why, if Redis refuses.
local function to_queue(push, queue, raws, first, last)
  local length = try(push, key.queue .. queue, unpack(raws, first, last))
  if refused(length) then return "Redis refused the queue " .. queue .. ": " .. length.err end
  try("SADD", key.queues, queue)
  if length == last - first + 1 then ring(queue) end
end

-- Adds to `schedule` or `retry`. Workers look once a second, so they need telling only of what is due sooner.
local function to_timed(set, raw, due)
  call("ZADD", set, due, raw)
  if due < now() + 2 and call("ZRANK", set, raw) == 0 then
    try("SPUBLISH", key.news, "due " .. decimal(due))
  end
end

local burials = 0
local function to_dead(raw)
  burials = burials + 1 -- Sidekiq's API tells entries apart by their score.
  call("ZADD", key.dead, now() + burials / 1e6, raw)
end

-- Back to the front of its queue, as the next to run.
local function put_back(queue, raw)
  if (field(raw, "crashes", "number") or 0) >= ISOLATE_AFTER and not locate(raw, "verdict") then
    call("RPUSH", key.suspects .. queue, raw)
  elseif to_queue("RPUSH", queue, { raw }, 1, 1) then
    to_dead(raw)
  end
end

-- Returns to their queue the jobs that have woken workers. The workers then claim as usual.
local function clear_landing(queue)
  local landed = call("LRANGE", key.landing .. queue, 0, 999)
  if #landed > 0 and not to_queue("RPUSH", queue, landed, 1, #landed) then
    call("LTRIM", key.landing .. queue, #landed, -1)
  end
end
