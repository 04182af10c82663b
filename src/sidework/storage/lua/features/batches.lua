-- Batches, and chains, which are batches whose members run in stages. The tie is the batch's id.
-- This file counts the members as they move. The parts are in batches/:
--   counts     a batch's hash
--   lifecycle  what follows from the counts: callbacks, stages, and the end of the batch
--   commands   what producers ask for: open, close, cancel and so on
--   chain      the results that one stage passes to the next
local counts = require("features/batches/counts")
local lifecycle = require("features/batches/lifecycle")

local function on_command(route, raws)
  return require("features/batches/commands")[route.order](route, raws)
end

local function before_enqueue(job, id)
  if not job.new or lifecycle.is_starting_job() then return nil end
  return lifecycle.reject_if_ended(id)
end

local function should_drop(_, id)
  return counts.is_cancelled(counts.load(id))
end

-- Returns the count that a member belongs in, or nil if it has succeeded.
local function count_for(job, state)
  if state == "dead" then return "dead" end
  if not job.gone then return "pending" end
  if state ~= "succeeded" then return "dropped" end
  return nil
end

local function on_transition(job, id, state)
  local batch = counts.load_unfinished(id)
  if not batch or job.untracked then return end
  if state == "running" and batch.dead == 0 then return end

  -- The amounts are text, because Redis is slow to format a number.
  if job.new then
    counts.add(batch, "total", "1")
    counts.add(batch, "pending", "1")
    lifecycle.keep_open(batch)
    if batch.pending == 1 then lifecycle.advance(batch) end
    return
  end

  if batch.opened > 0 and state ~= "running" then lifecycle.abandon_opened_by(batch, job.jid) end

  local was_dead = batch.dead > 0 and call("SREM", batch.hash .. ":dead", job.jid) == 1
  if state == "dead" then call("SADD", batch.hash .. ":dead", job.jid) end
  local old_count, new_count = was_dead and "dead" or "pending", count_for(job, state)
  if old_count == new_count then return end
  if new_count then counts.add(batch, new_count, "1") end
  counts.add(batch, old_count, "-1")
  if state == "dead" or state == "discarded" then lifecycle.on_member_dead(batch) end
  lifecycle.advance(batch)
end

-- Either an earlier call ran out of budget, or the batch's producer has gone silent.
local function on_timer(id)
  local batch = counts.load_unfinished(id)
  if not batch then return end
  if batch.died > 0 then lifecycle.on_member_dead(batch) end
  if batch.open == counts.STARTING_STAGE then return lifecycle.start_stage(batch) end
  if batch.open == counts.ADDING then
    redis.log(redis.LOG_WARNING,
      "sidework: the batch " .. id .. " is abandoned, since its producer has gone")
  end
  lifecycle.close(batch, "abandoned")
end

return {
  on_command = on_command,
  before_enqueue = before_enqueue,
  should_drop = should_drop,
  on_transition = on_transition,
  on_timer = on_timer,
}
