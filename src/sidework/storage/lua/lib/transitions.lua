-- What follows each move of a job with ties: its entry in `tied` and its expiry timer are brought
-- up to date, and then its features get `on_transition`.
local clock = require("lib/clock")
local events = require("lib/events")
local payload = require("lib/payload")
local schedule = require("lib/schedule")
local ties = require("lib/ties")

-- The states after which a job is stored nowhere. "moved" means that it went to another shard.
local GONE = {
  succeeded = true,
  cancelled = true,
  expired = true,
  discarded = true,
  deleted = true,
  moved = true,
}

-- Does `emit` for up to a thousand jobs that are gone, with two commands for them all.
local function emit_gone(jobs, state)
  if #jobs == 0 then return end
  local jids, seen, notify = {}, {}, events.notify
  for i = 1, #jobs do jids[i] = jobs[i].jid end
  local entries = call("HMGET", key.tied, unpack(jids))
  local all_tracked = call("HDEL", key.tied, unpack(jids)) == #jobs
  for i = 1, #jobs do
    local job = jobs[i]
    job.gone = true
    if not all_tracked then
      job.untracked = seen[job.jid] or not entries[i]
      seen[job.jid] = true
    end
    notify(job, "on_transition", state)
  end
end

-- Sets the expiry timer of a job that waits, and clears any other job's. Returns the state to emit.
local function update_expiry_timer(job, state, deadline)
  local tracked = job.new or ties.is_tracked(job.jid)
  local can_expire = state ~= "running" and state ~= "dead"
  if not tracked and can_expire and state ~= "waiting" and deadline <= clock.now() then
    state = "expired" -- It has already expired, and this is the payload that was left behind.
  end
  if tracked and can_expire and not GONE[state] then
    schedule.set_timer("expires", job.jid, deadline)
  else
    schedule.clear_timer("expires", job.jid)
  end
  return state
end

-- Reports that a job has moved to `state`. `job` is nil for a job with no ties.
local function emit(job, state)
  if not job then return end
  local deadline = ties.deadline(job)
  if deadline then state = update_expiry_timer(job, state, deadline) end
  if GONE[state] then return emit_gone({ job }, state) end
  if state ~= "running" and ties.track(job) and not job.new then
    -- Another client has copied the job, or the sweep has released it. It must not count twice.
    call("HDEL", key.tied, job.jid)
    job.untracked = true
  end
  events.notify(job, "on_transition", state)
end

-- Ends a job that has expired before a worker received it.
local function expire(job)
  job.unclaimed = true
  schedule.clear_timer("expires", job.jid)
  -- While this key exists, claims are checked, so a worker with a slow clock cannot run the job.
  call("SET", key.expired, 1, "EX", 10)
  emit(job, "expired")
end

-- Ends a waiting job if its expiry timer is due, without waiting for a worker to notice.
-- Returns whether it did.
local function expire_if_due(jid)
  local deadline = schedule.timer_due("expires", jid)
  return deadline and deadline <= clock.now() and events.dispatch("expires", "on_timer", jid)
end

-- Passes a worker's updates, { kind = update }, to the features, which may change the job's ties.
-- `job` is `ties.parse(raw)`. Returns the job as it is now, or nil if it still has no ties.
local function apply_updates(job, raw, updates)
  if not updates then return job end
  if not job then
    if updates.jid and payload.jid(raw) ~= updates.jid then
      raw = payload.set(raw, "jid", cjson.encode(updates.jid))
    end
    job = { raw = raw, jid = payload.jid(raw), ties = {} }
    if not job.jid then return nil end
  end

  local kinds, old_ties, new_ties = events.kinds, job.ties, nil
  for i = 1, #kinds do
    if updates[kinds[i]] ~= nil then
      local kind = kinds[i]
      local tie = events.dispatch(kind, "on_update", job, old_ties[kind], updates[kind])
      if tie ~= old_ties[kind] then
        if not new_ties then
          new_ties = {} -- A copy, because other jobs may share the old table.
          for name, value in next, old_ties do new_ties[name] = value end
        end
        new_ties[kind] = tie
      end
    end
  end

  if new_ties then
    local should_track = not job.ties_json or ties.is_tracked(job.jid)
    job.ties, job.ties_json = new_ties, cjson.encode(new_ties)
    job.raw = payload.set(job.raw, "ties", job.ties_json)
    if should_track then ties.track(job) end
  end
  return job.ties_json and job
end

return {
  GONE = GONE,
  emit = emit,
  emit_gone = emit_gone,
  expire = expire,
  expire_if_due = expire_if_due,
  apply_updates = apply_updates,
}
