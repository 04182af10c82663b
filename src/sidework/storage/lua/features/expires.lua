-- Ends a job with ties at its "expires_at", wherever it waits, so that it releases what it holds.
-- There is no tie for this: lib/transitions.lua sets a timer for each waiting job with a deadline.
--
-- Removing a payload from a queue takes time in proportion to the queue's length. So the payload
-- stays in its queue, `schedule` or `retry`, untracked, until a worker drops it.
local clock = require("lib/clock")
local schedule = require("lib/schedule")
local ties = require("lib/ties")
local transitions = require("lib/transitions")

local RECHECK_AFTER = 10 -- seconds

-- A worker of release 0.1.0, whose hash has no "version", does not clear the timer of a job that
-- it starts. While there is such a worker, a job with a timer may be running.
local function find_old_worker()
  for _, identity in ipairs(call("ZRANGE", key.workers, 0, 4999)) do
    local hash = key.worker .. identity
    if call("HEXISTS", hash, "version") == 0 and call("EXISTS", hash) == 1 then return true end
  end
  return false
end

local any_old_worker

-- Returns true if the job has expired.
local function on_timer(jid)
  local job = ties.tracked_job(jid)
  if not job or job.ties.state then return false end
  if any_old_worker == nil then any_old_worker = find_old_worker() end
  if any_old_worker then
    schedule.set_timer("expires", jid, clock.now() + RECHECK_AFTER)
    return false
  end
  transitions.expire(job)
  return true
end

return { on_timer = on_timer }
