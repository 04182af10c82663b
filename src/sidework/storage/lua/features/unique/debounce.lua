-- Debouncing. The holder of a unique key waits in `schedule`, and each later call replaces its
-- arguments and postpones it by `debounce` seconds, up to `max_wait` from the first call.
-- `debounced` has the holder's current payload, by unique key.
local clock = require("lib/clock")
local payload = require("lib/payload")
local schedule = require("lib/schedule")
local ties = require("lib/ties")

-- Replaces the holder's payload with the new job's, keeping its id and ties. Returns false if the
-- holder has left `schedule`.
local function replace(job, tie, holder)
  local old = call("HGET", key.debounced, tie.key)
  local due = old and call("ZSCORE", key.schedule, old)
  if not due then return false end

  -- The first replacement records in the payload how far the job can be postponed.
  local due_by = payload.get(old, "due_by", "number")
  if not due_by then
    local first_call = due - tie.debounce
    due_by = first_call + (tie.max_wait or tie.debounce)
  end
  local raw = payload.set(job.raw, "jid", cjson.encode(holder))
  raw = payload.set(raw, "ties", ties.parse(old).ties_json)
  raw = payload.set(raw, "due_by", clock.format(due_by))

  schedule.add(key.schedule, raw, math.min(clock.now() + tie.debounce, due_by))
  if raw ~= old then call("ZREM", key.schedule, old) end
  call("HSET", key.debounced, tie.key, raw)
  schedule.set_timer("expires", holder, ties.deadline(job))
  return true
end

-- Returns the payload and score of a debounced job in `schedule`, or nil. A scan can miss such a
-- job, because each call replaces its entry.
local function find(jid)
  local job = ties.tracked_job(jid)
  local tie = job and job.ties.unique
  if type(tie) ~= "table" or type(tie.key) ~= "string" then return nil end
  local raw = call("HGET", key.debounced, tie.key)
  local due = raw and payload.jid(raw) == jid and call("ZSCORE", key.schedule, raw)
  if not due then return nil end
  return raw, due
end

return { replace = replace, find = find }
