-- Checks the jobs that an exchange has just claimed against cancels, expiry and their features.
-- A job that must not start is removed from the worker's hash, and replaced with false in its
-- chunk.
local claims = require("lib/claims")
local clock = require("lib/clock")
local events = require("lib/events")
local moves = require("lib/moves")
local payload = require("lib/payload")
local queue = require("lib/queue")
local schedule = require("lib/schedule")
local ties = require("lib/ties")
local transitions = require("lib/transitions")

local MAX_REMOVED = 300 -- The jobs that one call holds, requeues, cancels or expires.

-- Requeues raws[1..last], the newest of a chunk, which no feature has seen. `number` is the claim
-- number of raws[last].
local function unclaim(hash, queues, raws, last, number)
  queue.push_front(claims.queue_of(number, queues), raws, 1, last)
  local numbers = {}
  for n = 1, last do
    numbers[n] = number + (n - 1) * #queues
    raws[n] = false
  end
  call("HDEL", hash, unpack(numbers))
end

-- If cancel.lua is searching for this job, records that it has been cancelled and returns true.
local function complete_cancel(raw)
  local jid = payload.jid(raw)
  if not jid or call("HEXISTS", key.cancels, jid) == 0 then return false end
  call("HSET", key.cancels, jid, "cancelled")
  return true
end

-- Consecutive jobs often share one table of ties.
local last_ties, can_drop, can_hold

-- Returns "cancelled", "held" or "needs_slot" if a feature stops the job from starting, or nil.
local function ask_features(job, queue_name, slot)
  if job.ties ~= last_ties then
    last_ties = job.ties
    can_drop, can_hold = events.can_drop_or_hold(job.ties)
  end
  if can_drop and events.query(job, "should_drop") then return "cancelled" end
  if not can_hold then return nil end
  job.queue = queue_name
  return events.hold_or_admit(job, slot)
end

-- Checks the chunks from `fetch.claim`, oldest job first. Returns whether a job was requeued
-- because it needs a free slot, and whether some were requeued unchecked, for the next call.
return function(hash, request, chunks)
  local queues, free_slots = request.queues, request.free or 0
  local any_cancels = call("EXISTS", key.cancels) == 1
  local admitted, removed, unfinished = 0, 0, false
  local needing_slots = {}

  for _, chunk in ipairs(chunks) do
    local number, raws = unpack(chunk)
    local queue_name = claims.queue_of(number, queues)
    local is_blocked = false -- Once a job needs a slot, those behind it must not overtake it.
    for n = #raws, 1, -1 do
      if removed >= MAX_REMOVED then
        unclaim(hash, queues, raws, n, number)
        unfinished = true
        break
      end

      local raw = raws[n]
      local job = ties.parse(raw)
      local deadline = job and ties.deadline(job)
      local outcome
      if any_cancels and complete_cancel(raw) then
        outcome = "cancelled"
      elseif is_blocked then
        outcome = "needs_slot"
      elseif deadline and deadline <= clock.now() then
        outcome = "expired"
      elseif job then
        outcome = ask_features(job, queue_name, admitted < free_slots and "free" or "busy")
      end

      if not outcome then
        admitted = admitted + 1
        if deadline then schedule.clear_timer("expires", job.jid) end
        if job then events.notify(job, "on_transition", "running") end
      elseif outcome == "expired" then
        -- The worker still gets the job, to log it. It must see it as expired whatever its clock.
        transitions.expire(job)
        raws[n] = payload.set(raw, "expires_at", "0")
      elseif outcome == "needs_slot" then
        is_blocked = true
        needing_slots[#needing_slots + 1] = { queue = queue_name, raw = raw, number = number }
        raws[n] = false
      else
        claims.delete(hash, number)
        raws[n] = false
        if outcome == "cancelled" then transitions.emit(job, "cancelled") end
      end
      if outcome then removed = removed + 1 end
      number = number + #queues
    end
  end

  for i = #needing_slots, 1, -1 do
    local claim = needing_slots[i]
    moves.requeue(claim.queue, claim.raw)
    claims.delete(hash, claim.number)
  end
  return #needing_slots > 0, unfinished
end
