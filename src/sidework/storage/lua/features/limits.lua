-- Concurrency limits and rate limits. The tie is { of = { id, ... } }, where a limit's id is
-- "name|key". Workers send the size of each name with their heartbeats.
--
-- An example, with a concurrency limit of 2 and the jobs A, B, C and D in a queue:
-- 1. A worker claims all four. There is room for A and B, so they become holders and run.
-- 2. The limit is full. C and D get the sequence numbers 1 and 2, and move from the worker's hash
--    to `waiting`. Their numbers go into the limit's wait list.
-- 3. A ends and stops being a holder. In the same call, C is admitted: it becomes a holder, and
--    moves to the front of its queue.
-- 4. A worker claims C, which is already a holder and so runs. D is admitted when B or C ends.
--
-- With a rate limit of 2 a minute, A and B are recorded as starts in step 1, and their ends change
-- nothing. A timer admits C when A's start is a minute old. C is a holder only until it is
-- claimed, and then it is a start. A rate-limited job is claimed only for a free slot, so that it
-- really starts then.
--
-- A holder is a job that has a place in a limit. The events `should_hold` and `on_hold` are about
-- the other jobs: lib/admit.lua calls them at each claim, to hold back a job that must wait.
-- The timer is set by `waitlist.schedule_check`, and fired by lib/promote.lua.
--
-- A job with several limits takes all of them or none. The parts are in limits/:
--   capacity   a limit's size, its recent starts, and when it has room
--   waitlist   the order of the waiting jobs
--   holders    who holds a limit, and which holders are in a queue
--   eviction   takes a limit back from holders in a queue that no worker serves
--   admission  makes jobs wait, and admits them when there is room
local admission = require("features/limits/admission")
local capacity = require("features/limits/capacity")
local clock = require("lib/clock")
local holders = require("features/limits/holders")
local schedule = require("lib/schedule")
local waitlist = require("features/limits/waitlist")

-- Returns the id of a limit that the job must wait for, "needs_slot", or nil.
local function should_hold(job, tie, slot)
  local full = admission.first_blocking(job, tie.of, math.huge)
  if full or slot ~= "busy" then return full end
  for _, id in ipairs(tie.of) do
    if capacity.is_rate(id) then return "needs_slot" end
  end
  return nil
end

local function on_hold(job, tie, id)
  admission.start_waiting(job, tie.of, id)
  return true
end

-- With no `slot`, the job is going back to its queue, so it becomes a holder even of a rate limit.
local function on_admit(job, tie, slot)
  for _, id in ipairs(tie.of) do
    local size = capacity.size_of(id)
    if size and size.period > 0 and slot then
      capacity.record_start(id, job.jid)
      holders.remove(id, job.jid)
    elseif size then
      holders.add(id, job.jid)
    end
  end
end

-- The job did not start after all, so each start that its claim recorded becomes a holder again.
local function on_unclaim(job, tie)
  for _, id in ipairs(tie.of) do
    local start = capacity.find_start(id, job.jid)
    if start then
      holders.add(id, job.jid)
      capacity.remove_start(id, start)
    end
  end
end

-- The worker has found that the job's limits are not the ones in its tie.
local function on_update(job, old_tie, new_tie)
  if old_tie then admission.release(job, old_tie.of) end
  return new_tie
end

local function on_transition(job, tie, state)
  if job.new then return end
  if state == "expired" and job.unclaimed then
    waitlist.delete_payload(job.jid)
  elseif state == "expired" and not job.untracked then
    on_unclaim(job, tie)
  end

  if state == "queued" then -- A holder that is requeued keeps its limits.
    for _, id in ipairs(tie.of) do
      if holders.has(id, job.jid) then
        holders.mark_queued(id, job)
        if not admission.is_admitting() and waitlist.any() then waitlist.schedule_check(id) end
      end
    end
    return
  end

  -- A job that has succeeded was unmarked when it was claimed, unless it is untracked: claims are
  -- not checked while no job is tracked.
  if state ~= "succeeded" or job.untracked then holders.unmark_queued(job.jid, tie.of) end
  if state ~= "running" and state ~= "waiting" then admission.release(job, tie.of) end
end

-- `sizes` has "COUNT PERIOD" by limit name.
local function on_heartbeat(sizes)
  capacity.publish(sizes)
  if not waitlist.any() then call("DEL", key.missed_turns) end
end

local function on_timer(id)
  local may_evict_more = waitlist.any_ready(id) and require("features/limits/eviction")(id)
  admission.admit_waiting(id, true)
  if may_evict_more and waitlist.any_ready(id) then schedule.set_timer("limit", id, clock.now()) end
end

return {
  should_hold = should_hold,
  on_hold = on_hold,
  on_admit = on_admit,
  on_unclaim = on_unclaim,
  on_update = on_update,
  on_transition = on_transition,
  on_heartbeat = on_heartbeat,
  on_timer = on_timer,
}
