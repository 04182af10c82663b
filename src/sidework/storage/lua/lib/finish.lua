-- Ends claims as their worker asks. Each move first checks that the worker still has the claim,
-- so a late or repeated call does nothing.
local budget = require("lib/budget")
local claims = require("lib/claims")
local clock = require("lib/clock")
local events = require("lib/events")
local moves = require("lib/moves")
local payload = require("lib/payload")
local schedule = require("lib/schedule")
local ties = require("lib/ties")
local transitions = require("lib/transitions")

local LARGE_PAYLOAD = 16000 -- bytes

-- Applies updates to a job that keeps running. `claimed` is the claim's payload.
local function update_running(hash, number, claimed, updates)
  local job = transitions.apply_updates(ties.parse(claimed), claimed, updates)
  if job and job.raw ~= claimed then call("HSET", hash, number, job.raw) end
  transitions.emit(job, "running")
end

-- Moves a claimed job to `state`. `raw` is the worker's new version of the payload, or "".
-- The ties always come from the claim, never from the worker's version.
local function move(queue_name, claimed, raw, state, delay, updates)
  budget.spend(#claimed)
  local job = transitions.apply_updates(ties.parse(claimed), claimed, updates)
  if raw == "" then
    raw = job and job.raw or claimed
  elseif job then
    raw = payload.set(raw, "ties", job.ties_json)
    job.raw = raw
  end

  if state == "unstarted" then
    if job then events.notify(job, "on_unclaim") end
    state = "queued"
  end
  if not transitions.GONE[state] then
    if payload.is_cancelled(claimed) or (job and events.query(job, "should_drop")) then
      state = "cancelled"
    end
  end
  if state == "waiting" then -- The worker has added a tie that may hold the job.
    job.queue = queue_name
    if events.hold_or_admit(job, nil) then return end
    state = "queued"
  end

  if state == "queued" then return moves.requeue(queue_name, raw) end
  if state == "dead" then return moves.to_dead(raw) end
  if state == "scheduled" then
    schedule.add(key.schedule, raw, clock.now() + delay)
  elseif state == "retrying" then
    schedule.add(key.retry, raw, clock.now() + delay)
  end
  transitions.emit(job, state)
end

-- Carries out an exchange request's moves, each { claim number, state, delay, failed, updates }.
-- Their payloads start at ARGV[first]. Returns how many of them were failed attempts.
local function apply_moves(hash, request, first)
  local failures = 0
  for i, requested in ipairs(request.moves) do
    local number, state, delay, failed, updates = unpack(requested)
    local raw = ARGV[first + i - 1]
    local skip_large = #raw > LARGE_PAYLOAD and not updates and not ties.parse(raw)
    local claimed = claims.get(hash, number, skip_large)
    if claimed and state == "running" then
      update_running(hash, number, claimed, updates)
    elseif claimed then
      move(claims.queue_of(number, request.queues), claimed, raw, state, delay, updates)
      claims.delete(hash, number)
      if failed then failures = failures + 1 end
    end
  end
  return failures
end

-- Ends the claims ARGV[first..last], which have succeeded and have ties or updates. `updates` is
-- nil, or has an entry for each. Returns how many the worker still had.
local function acknowledge(hash, first, last, updates)
  local jobs, raws = {}, claims.get_many(hash, ARGV, first, last)
  for i = 1, #raws do
    if raws[i] then
      local job = ties.parse(raws[i])
      if job then job.gone = true end
      if updates and updates[i] then job = transitions.apply_updates(job, raws[i], updates[i]) end
      if job then jobs[#jobs + 1] = job end
    end
  end
  local count = call("HDEL", hash, unpack(ARGV, first, last))
  transitions.emit_gone(jobs, "succeeded")
  return count
end

return { update_running = update_running, apply_moves = apply_moves, acknowledge = acknowledge }
