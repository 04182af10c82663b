-- The life of a batch, from its counts to its callbacks. features/batch.lua keeps the counts.
--
-- Each member is counted as pending, dead or dropped, or else it has succeeded. A batch within another is one
-- member of that, and its callbacks are members too.

local KEPT_FOR = 86400 -- for its status, once it has ended
local ADDING, FEEDING = 1, 2 -- `open`: its producer is adding to it, or a stage is being started
local NUMBERS = { "total", "pending", "dead", "dropped", "open", "opened", "held", "died", "stage", "stages" }
local WORDS = { "parent", "opener", "counted", "state", "ended" }

local START_COST = 4000 -- Starting a job takes as long as moving so many bytes.

local loaded_batches = {}
local function batch_of(id)
  if id and loaded_batches[id] == nil then
    local batch = { id = id, hash = key.batch .. id }
    for i, value in ipairs(call("HMGET", batch.hash, unpack(NUMBERS))) do batch[NUMBERS[i]] = tonumber(value) or 0 end
    for i, value in ipairs(call("HMGET", batch.hash, unpack(WORDS))) do batch[WORDS[i]] = value end
    loaded_batches[id] = batch.state and batch
  end
  return id and loaded_batches[id]
end

local function unended(id)
  local batch = batch_of(id)
  return batch and not batch.ended and batch
end

local function set(batch, name, value)
  batch[name] = value
  call("HSET", batch.hash, name, value)
end

local function add(batch, name, amount)
  if name then batch[name] = call("HINCRBY", batch.hash, name, amount) end
end

local function is_cancelled_batch(batch)
  return batch and (batch.state == "cancelled" or is_cancelled_batch(batch_of(batch.parent)))
end

local starting -- True while a batch, and no producer, enqueues. A callback may outlive the parent that it is tied to.
local function start(route, raw)
  starting = true
  spend(2 * #raw + START_COST)
  if enter(cjson.decode(route), { raw }, 1, 1)[1] then to_dead(raw) end
  starting = false
end

local function fire(batch, callback)
  local route, raw = unpack(call("HMGET", batch.hash, callback .. ":route", callback))
  if not raw or batch.state ~= "running" or is_cancelled_batch(batch) then return end
  start(route, raw)
  call("HDEL", batch.hash, callback .. ":route", callback)
end

-- A member has died, here or in a batch within. The news waits for the producer, which may yet fail.
local function mourn(batch)
  if not batch or batch.state ~= "running" then return end
  if batch.open == ADDING then return set(batch, "died", 1) end
  if has_budget() then
    fire(batch, "on_dead")
  elseif call("HEXISTS", batch.hash, "on_dead") == 1 then
    set(batch, "died", 1)
    set_timer("batch", batch.id, now())
  end
  return mourn(unended(batch.parent))
end

local review

-- Moves a batch from one of its parent's counts to another.
local function recount(batch, count)
  local parent, before = unended(batch.parent), batch.counted
  if not parent or before == count then return end
  set(batch, "counted", count or "")
  add(parent, count, 1)
  add(parent, before, -1)
  review(parent)
end

local function finish(batch, state)
  set(batch, "state", state)
  set(batch, "ended", decimal(now()))
  for _, callback in ipairs({ "on_success", "on_complete", "on_dead" }) do
    call("HDEL", batch.hash, callback, callback .. ":route")
  end
  local spent = { batch.hash .. ":dead" }
  for stage = batch.stage - 1, batch.stage do spent[#spent + 1] = batch.hash .. ":results:" .. stage end
  for stage = batch.stage, batch.stages do spent[#spent + 1] = batch.hash .. ":stage:" .. stage end
  for at = 1, #spent, 1000 do call("UNLINK", unpack(spent, at, math.min(at + 999, #spent))) end
  call("EXPIRE", batch.hash, KEPT_FOR)
  call("ZREM", key.batches, batch.id)
  -- Whoever opened an abandoned batch has failed, and will try again with a new one.
  if state == "abandoned" and unended(batch.parent) then add(batch_of(batch.parent), "total", -1) end
  recount(batch, (state == "failed" or state == "cancelled") and "dropped" or nil)
end

-- Starts the current stage's jobs while the call's budget lasts. The batch stays open until the
-- last has been started, maybe by a timer.
local function feed(batch)
  local stage = batch.hash .. ":stage:" .. batch.stage
  while batch.state == "running" do
    if not has_budget() then return set_timer("batch", batch.id, now()) end
    local route, raw = unpack(call("LRANGE", stage, "0", "1"))
    if not raw then break end
    start(route, raw)
    call("LTRIM", stage, "2", "-1")
  end
  set(batch, "open", 0)
  return review(batch)
end

function review(batch)
  if batch.ended then return end
  if batch.open > 0 or batch.pending > 0 then return recount(batch, "pending") end
  if batch.held > 0 then
    call("SADD", key.unswept, batch.id)
    return recount(batch, "pending")
  end
  if is_cancelled_batch(batch) then return finish(batch, "cancelled") end
  if batch.state ~= "running" then return finish(batch, batch.state) end
  if not has_budget() then -- What follows may start jobs, so a timer goes on from here.
    set(batch, "open", FEEDING)
    return feed(batch)
  end
  if batch.died > 0 then fire(batch, "on_dead") end
  local whole = batch.dead == 0 and batch.dropped == 0
  if whole and batch.stage < batch.stages then
    call("UNLINK", batch.hash .. ":results:" .. batch.stage - 1)
    add(batch, "stage", 1)
    spend(START_COST)
    set(batch, "open", FEEDING)
    return feed(batch)
  end
  fire(batch, "on_complete")
  if whole then fire(batch, "on_success") end
  if batch.dead > 0 then return recount(batch, "dead") end
  finish(batch, whole and "succeeded" or "failed")
end

-- Keeps, in the parent, the list of the batches that one of its members has opened and not closed.
local function list_as_open(batch, is_open)
  local parent = batch.opener and unended(batch.parent)
  if not parent then return end
  local name = "opened by " .. batch.opener
  local ids = string.gsub(call("HGET", parent.hash, name) or "", batch.id .. " ", "")
  if is_open then ids = ids .. batch.id .. " " end
  if ids == "" then call("HDEL", parent.hash, name) else call("HSET", parent.hash, name, ids) end
  add(parent, "opened", is_open and 1 or -1)
end

-- Its producer is done with it. `state` is "abandoned" or "cancelled", if it is not to run its course.
local function close(batch, state)
  if not batch then return end
  local adding = batch.open == ADDING
  if state and batch.state == "running" and (adding or state == "cancelled") then set(batch, "state", state) end
  if adding then
    set(batch, "open", 0)
    set_timer("batch", batch.id, nil)
    list_as_open(batch, false)
    if batch.died > 0 then mourn(batch) end
  end
  review(batch)
end
