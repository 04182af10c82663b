-- The state machine of a batch. After each change to its counts, `advance` decides whether to
-- wait, start the next stage, or enqueue the callbacks and end the batch.
local budget = require("lib/budget")
local clock = require("lib/clock")
local counts = require("features/batches/counts")
local moves = require("lib/moves")
local schedule = require("lib/schedule")

local KEEP_ENDED = 86400 -- The seconds for which an ended batch's status can be read.
local PRODUCER_TIMEOUT = 3600 -- The seconds of silence after which a producer is considered dead.
local START_COST = 4000 -- The budget for enqueuing one job.

local ABANDONED = "The batch was given up on, as its block failed or its process was silent for an "
  .. "hour. No callback will run."
local NOT_OPEN = "The batch is not open. Add to it inside its `with` block, or from one of its "
  .. "members."

local function rejection(message)
  return { code = "batch", detail = message }
end

-- Returns a rejection if the batch has ended or does not exist.
local function reject_if_ended(id)
  if counts.load_unfinished(id) then return nil end
  local batch = counts.load(id)
  local state = batch and batch.state
  if state == "cancelled" then return rejection("The batch has been cancelled.") end
  return rejection(state == "abandoned" and ABANDONED or NOT_OPEN)
end

-- Restarts the producer's timeout, for this batch and those that it is nested in.
local function keep_open(batch)
  if not batch or batch.renewed or batch.open ~= counts.ADDING then return end
  batch.renewed = true -- Once in a call is enough.
  schedule.set_timer("batch", batch.id, clock.now() + PRODUCER_TIMEOUT)
  keep_open(counts.load(batch.parent))
end

-- Leaves the rest of the batch's work to a later call.
local function continue_later(batch)
  schedule.set_timer("batch", batch.id, clock.now())
end

local starting_job = false

-- Returns whether a batch, and not a producer, is enqueuing. Such a job is accepted even if it is
-- tied to a batch that has ended, because a callback may outlive its batch's parent.
local function is_starting_job()
  return starting_job
end

-- Enqueues a stored callback or member of a stage. If it is rejected, it goes to `dead`.
local function start_job(route_json, raw)
  starting_job = true
  budget.spend(2 * #raw + START_COST)
  local rejected = moves.enqueue(cjson.decode(route_json), { raw }, 1, 1)
  if #rejected > 0 then moves.to_dead(raw) end
  starting_job = false
end

-- Enqueues a callback, if the batch has it and has not enqueued it before.
local function start_callback(batch, name)
  local route_json, raw = unpack(call("HMGET", batch.hash, name .. ":route", name))
  if not raw or batch.state ~= "running" or counts.is_cancelled(batch) then return end
  start_job(route_json, raw)
  call("HDEL", batch.hash, name .. ":route", name)
end

-- Enqueues `on_dead` for the batch and those that it is nested in. While the producer is still
-- adding, that is put off, because the producer may yet fail.
local function on_member_dead(batch)
  if not batch or batch.state ~= "running" then return end
  if batch.open == counts.ADDING then return counts.set(batch, "died", 1) end
  if budget.remains() then
    start_callback(batch, "on_dead")
  elseif call("HEXISTS", batch.hash, "on_dead") == 1 then
    counts.set(batch, "died", 1)
    continue_later(batch)
  end
  return on_member_dead(counts.load_unfinished(batch.parent))
end

local advance -- Defined below. It and the next three functions call each other.

-- Moves a nested batch to one of its parent's counts, or with nil, counts it as succeeded.
local function count_in_parent(batch, new_count)
  local parent, old_count = counts.load_unfinished(batch.parent), batch.counted
  if not parent or old_count == new_count then return end
  counts.set(batch, "counted", new_count or "")
  if new_count then counts.add(parent, new_count, 1) end
  if old_count then counts.add(parent, old_count, -1) end
  advance(parent)
end

-- Ends a batch, and deletes everything but its status.
local function finish(batch, state)
  counts.set(batch, "state", state)
  counts.set(batch, "ended", clock.format(clock.now()))
  for _, name in ipairs({ "on_success", "on_complete", "on_dead" }) do
    call("HDEL", batch.hash, name, name .. ":route")
  end
  local unused = {
    batch.hash .. ":dead",
    batch.hash .. ":results:" .. batch.stage - 1,
    batch.hash .. ":results:" .. batch.stage,
  }
  for stage = batch.stage, batch.stages do
    unused[#unused + 1] = batch.hash .. ":stage:" .. stage
  end
  for at = 1, #unused, 1000 do call("UNLINK", unpack(unused, at, math.min(at + 999, #unused))) end
  call("EXPIRE", batch.hash, KEEP_ENDED)
  call("ZREM", key.batches, batch.id)

  -- The member that opened an abandoned batch has failed, and its retry will open a new one.
  local parent = counts.load_unfinished(batch.parent)
  if parent and state == "abandoned" then counts.add(parent, "total", -1) end
  local is_dropped = state == "failed" or state == "cancelled"
  count_in_parent(batch, is_dropped and "dropped" or nil)
end

-- Enqueues the current stage's jobs while the budget lasts. The batch stays in STARTING_STAGE
-- until the last has been enqueued, which may be in a later call.
local function start_stage(batch)
  if batch.open ~= counts.STARTING_STAGE then counts.set(batch, "open", counts.STARTING_STAGE) end
  local stage = batch.hash .. ":stage:" .. batch.stage
  while batch.state == "running" do
    if not budget.remains() then return continue_later(batch) end
    local route_json, raw = unpack(call("LRANGE", stage, "0", "1"))
    if not raw then break end
    start_job(route_json, raw)
    call("LTRIM", stage, "2", "-1")
  end
  counts.set(batch, "open", counts.CLOSED)
  return advance(batch)
end

function advance(batch)
  if batch.ended then return end
  if batch.open ~= counts.CLOSED or batch.pending > 0 then
    return count_in_parent(batch, "pending")
  end
  if batch.held > 0 then
    call("SADD", key.unswept, batch.id)
    return count_in_parent(batch, "pending")
  end
  if counts.is_cancelled(batch) then return finish(batch, "cancelled") end
  if batch.state ~= "running" then return finish(batch, batch.state) end

  -- What follows enqueues jobs. With no budget, `start_stage` sets a timer that comes back here.
  if not budget.remains() then return start_stage(batch) end

  if batch.died > 0 then start_callback(batch, "on_dead") end
  local all_succeeded = batch.dead == 0 and batch.dropped == 0
  if all_succeeded and batch.stage < batch.stages then
    call("UNLINK", batch.hash .. ":results:" .. batch.stage - 1)
    counts.add(batch, "stage", 1)
    budget.spend(START_COST)
    return start_stage(batch)
  end
  start_callback(batch, "on_complete")
  if all_succeeded then start_callback(batch, "on_success") end
  -- A batch with dead members does not end, because an operator may retry them.
  if batch.dead > 0 then return count_in_parent(batch, "dead") end
  finish(batch, all_succeeded and "succeeded" or "failed")
end

-- Updates the parent's list of the batches that one of its members has opened and not closed.
local function set_open_in_parent(batch, is_open)
  local parent = batch.opener and counts.load_unfinished(batch.parent)
  if not parent then return end
  local field = "opened by " .. batch.opener
  local ids = (call("HGET", parent.hash, field) or ""):gsub(batch.id .. " ", "")
  if is_open then ids = ids .. batch.id .. " " end
  if ids == "" then
    call("HDEL", parent.hash, field)
  else
    call("HSET", parent.hash, field, ids)
  end
  counts.add(parent, "opened", is_open and 1 or -1)
end

-- Closes a batch to its producer. `state` is nil to let it run, "cancelled" to stop it, or
-- "abandoned" to stop it only if the producer had not closed it.
local function close(batch, state)
  if not batch then return end
  local was_adding = batch.open == counts.ADDING
  if state and batch.state == "running" and (was_adding or state == "cancelled") then
    counts.set(batch, "state", state)
  end
  if was_adding then
    counts.set(batch, "open", counts.CLOSED)
    schedule.clear_timer("batch", batch.id)
    set_open_in_parent(batch, false)
    if batch.died > 0 then on_member_dead(batch) end
  end
  advance(batch)
end

-- Abandons the batches that a member opened and had not closed when its attempt ended.
local function abandon_opened_by(batch, jid)
  local ids = call("HGET", batch.hash, "opened by " .. jid) or ""
  for id in ids:gmatch("%S+") do close(counts.load_unfinished(id), "abandoned") end
end

return {
  ABANDONED = ABANDONED,
  rejection = rejection,
  reject_if_ended = reject_if_ended,
  keep_open = keep_open,
  is_starting_job = is_starting_job,
  on_member_dead = on_member_dead,
  count_in_parent = count_in_parent,
  start_stage = start_stage,
  advance = advance,
  set_open_in_parent = set_open_in_parent,
  close = close,
  abandon_opened_by = abandon_opened_by,
}
