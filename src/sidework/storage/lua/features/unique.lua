-- Allows one job at a time for each unique key. The tie has:
--   key                 the lock's field in `locks`, whose value is the holder's jid
--   ends                when the lock is released: "finished", "started" or "due"
--   debounce, max_wait  optional: see features/unique/debounce.lua
--
-- `on_transition` takes and releases the lock. It is always released when the job is dead or gone
-- (GONE in lib/transitions.lua). Before that, it depends on `ends`:
--   finished  it is kept, even while the job waits for a retry
--   started   it is released when a worker claims the job. If the job is queued again with no
--             saved progress, it takes the lock again, unless another job has it
--   due       it is released when the debounced job leaves `schedule`
local clock = require("lib/clock")
local payload = require("lib/payload")
local schedule = require("lib/schedule")
local ties = require("lib/ties")
local transitions = require("lib/transitions")

local function before_enqueue(job, tie)
  local holder = call("HGET", key.locks, tie.key)
  if not holder or holder == job.jid or transitions.expire_if_due(holder) then return nil end
  if job.new and tie.debounce then
    local replaced = require("features/unique/debounce").replace(job, tie, holder)
    if not replaced and tie.ends == "due" then return nil end
  end
  return { code = "duplicate", detail = holder }
end

-- If the holder is waiting for a retry, that retry runs now in place of the periodic job.
local function on_periodic_skip(_, tie)
  local holder = call("HGET", key.locks, tie.key)
  local due = holder and schedule.timer_due("unique", holder)
  if not due or due <= clock.now() then return end
  for offset = 0, 99 do -- Other retries are rarely due in the same microsecond.
    local raw = call("ZRANGE", key.retry, due, due, "BYSCORE", "LIMIT", offset, 1)[1]
    if not raw then return end
    if payload.jid(raw) == holder then return schedule.add(key.retry, raw, clock.now()) end
  end
end

local function on_transition(job, tie, state)
  -- The job's score in `retry` is kept as a timer, so that `on_periodic_skip` can find the job.
  -- The timer does nothing when it fires.
  if state == "retrying" and tie.ends == "finished" then
    schedule.set_timer("unique", job.jid, tonumber(call("ZSCORE", key.retry, job.raw)))
  elseif not job.new and (job.raw == ties.NO_PAYLOAD or job.raw:find('_class"', 1, true)) then
    -- Only a job with an "error_class" can have been in `retry`.
    schedule.clear_timer("unique", job.jid)
  end

  if job.new or job.revived then
    call("HSET", key.locks, tie.key, job.jid)
    if job.new and tie.debounce then call("HSET", key.debounced, tie.key, job.raw) end
    return
  end

  local ends_at_start = tie.ends == "started"
  -- The tie "state" belongs to resumable jobs, and is unrelated to the argument `state`.
  if ends_at_start and (state == "queued" or state == "waiting") and not job.ties.state then
    -- It will start again from the beginning, so later calls are duplicates of it again.
    call("HSETNX", key.locks, tie.key, job.jid)
    return
  end

  local has_ended = job.gone or state == "dead"
  if not (has_ended or tie.debounce or (ends_at_start and state == "running")) then return end
  if call("HGET", key.locks, tie.key) ~= job.jid then return end
  if state == "scheduled" then
    -- An operator has rescheduled a debounced job, and later calls must still find its payload.
    if call("HEXISTS", key.debounced, tie.key) == 1 then
      call("HSET", key.debounced, tie.key, job.raw)
    end
    return
  end
  if tie.debounce then call("HDEL", key.debounced, tie.key) end
  if has_ended or tie.ends ~= "finished" then call("HDEL", key.locks, tie.key) end
end

return {
  before_enqueue = before_enqueue,
  on_periodic_skip = on_periodic_skip,
  on_transition = on_transition,
}
