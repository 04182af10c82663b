-- Batches, and chains, which are batches whose members come in stages. The tie is the batch's id.
--
-- Each member is counted as pending, dead or dropped, or else it has succeeded. A batch within another is one
-- member of that, and its callbacks are members too.

local OPEN_FOR = 3600 -- seconds without an addition, after which the producer is taken for dead
local KEPT_FOR = 86400 -- for its status, once it has ended
-- `open` is 1 while the producer adds, and 2 while a stage is being started.
local NUMBERS = { "total", "pending", "dead", "dropped", "open", "opened", "stage", "stages" }
local WORDS = { "parent", "counted", "state", "ended" }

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

local function start(route, raw)
  if enter(cjson.decode(route), { raw }, 1, 1)[1] then to_dead(raw) end
end

local function fire(batch, callback)
  local route, raw = unpack(call("HMGET", batch.hash, callback .. ":route", callback))
  if not raw or batch.state ~= "running" or is_cancelled_batch(batch) then return end
  start(route, raw)
  call("HDEL", batch.hash, callback .. ":route", callback)
end

local review

-- Moves a batch from one of its parent's counts to another.
local function recount(batch, count)
  local parent, before = batch_of(batch.parent), batch.counted
  if not parent or parent.ended or before == count then return end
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
  for stage = batch.stage - 1, batch.stages do
    call("UNLINK", batch.hash .. ":stage:" .. stage, batch.hash .. ":results:" .. stage)
  end
  call("UNLINK", batch.hash .. ":dead")
  call("EXPIRE", batch.hash, KEPT_FOR)
  call("ZREM", key.batches, batch.id)
  -- Whoever opened an abandoned batch has failed, and will try again with a new one.
  if state == "abandoned" and batch_of(batch.parent) then add(batch_of(batch.parent), "total", -1) end
  recount(batch, (state == "failed" or state == "cancelled") and "dropped" or nil)
end

-- Starts the current stage's jobs. It stays open until the last has been started, maybe by a timer.
local function feed(batch)
  local stage = batch.hash .. ":stage:" .. batch.stage
  local entries = batch.state == "running" and call("LRANGE", stage, 0, 399) or {}
  for i = 1, #entries, 2 do start(entries[i], entries[i + 1]) end
  call("LTRIM", stage, #entries, -1)
  if #entries > 0 and call("EXISTS", stage) == 1 then return set_timer("batch", batch.id, now()) end
  set(batch, "open", 0)
  review(batch)
end

function review(batch)
  if batch.ended then return end
  if batch.open > 0 or batch.pending > 0 then return recount(batch, "pending") end
  if is_cancelled_batch(batch) then return finish(batch, "cancelled") end
  if batch.state ~= "running" then return finish(batch, batch.state) end
  local whole = batch.dead == 0 and batch.dropped == 0
  if whole and batch.stage < batch.stages then
    call("UNLINK", batch.hash .. ":results:" .. batch.stage - 1)
    add(batch, "stage", 1)
    set(batch, "open", 2)
    return feed(batch)
  end
  fire(batch, "on_complete")
  if whole then fire(batch, "on_success") end
  if batch.dead > 0 then return recount(batch, "dead") end
  finish(batch, whole and "succeeded" or "failed")
end

local function close(batch, state)
  if not batch or batch.ended then return end
  if state and batch.state == "running" and (state == "cancelled" or batch.open == 1) then set(batch, "state", state) end
  if batch.open == 1 then
    set(batch, "open", 0)
    set_timer("batch", batch.id, nil)
  end
  review(batch)
end

-- The producer is still adding, to this batch or to one within it.
local function renew(batch)
  if not batch or batch.renewed or batch.open ~= 1 then return end
  batch.renewed = true
  set_timer("batch", batch.id, now() + OPEN_FOR)
  renew(batch_of(batch.parent))
end

local orders = {}

function orders.open(route)
  local parent = batch_of(route.parent)
  call("HSET", key.batch .. route.id, "state", "running", "open", 1, "stages", route.stages or 0,
    "created", decimal(now()), "description", route.description or "")
  call("ZADD", key.batches, now(), route.id)
  loaded_batches[route.id] = nil
  local batch = batch_of(route.id)
  if parent and not parent.ended then
    set(batch, "parent", parent.id)
    set(batch, "counted", "pending")
    add(parent, "total", 1)
    add(parent, "pending", 1)
    if route.opener then
      local name = "opened by " .. route.opener
      if call("HEXISTS", parent.hash, name) == 0 then add(parent, "opened", 1) end
      call("HSET", parent.hash, name, (call("HGET", parent.hash, name) or "") .. batch.id .. " ")
    end
  end
  renew(batch)
end

-- Stores jobs to start later, as a callback or in a stage, each with the route in route.route.
function orders.keep(route, raws, batch)
  if not batch or batch.ended then return end
  for _, raw in ipairs(raws) do
    if route.stage then
      call("RPUSH", batch.hash .. ":stage:" .. route.stage, route.route, raw)
    else
      call("HSET", batch.hash, route.callback, raw, route.callback .. ":route", route.route)
    end
  end
  renew(batch)
end

function orders.close(_, _, batch)
  if not batch or batch.state == "abandoned" then
    return "The batch was given up on, as nothing was added to it for an hour. None of its callbacks will run."
  end
  close(batch)
end

function orders.abandon(_, _, batch) close(batch, "abandoned") end

function orders.cancel(_, _, batch) close(batch, "cancelled") end

features.batch = {
  order = function(route, raws) return orders[route.order](route, raws, batch_of(route.id)) end,

  admits = function(job, id)
    if job.new and not (batch_of(id) and not batch_of(id).ended) then
      return "The batch is not open. Add to it inside its `with` block, or from one of its members."
    end
  end,

  drops = function(_, id) return is_cancelled_batch(batch_of(id)) end,

  moved = function(job, id, state)
    local batch = batch_of(id)
    if not batch or batch.ended or job.untracked then return end
    if job.new then
      add(batch, "total", 1)
      add(batch, "pending", 1)
      renew(batch)
      return batch.pending == 1 and review(batch)
    end
    -- What a member has opened and not closed by the end of its run, it never will.
    local opened = batch.opened > 0 and state ~= "running" and call("HGET", batch.hash, "opened by " .. job.jid)
    if opened then
      for child in string.gmatch(opened, "%S+") do
        if batch_of(child) and batch_of(child).open == 1 then close(batch_of(child), "abandoned") end
      end
      call("HDEL", batch.hash, "opened by " .. job.jid)
      add(batch, "opened", -1)
    end
    local before = batch.dead > 0 and call("SREM", batch.hash .. ":dead", job.jid) == 1 and "dead" or "pending"
    local after = state == "dead" and "dead" or not job.gone and "pending" or state ~= "succeeded" and "dropped"
    if state == "dead" then call("SADD", batch.hash .. ":dead", job.jid) end
    if before == after then return end
    add(batch, after, 1)
    add(batch, before, -1)
    local owner = (state == "dead" or state == "discarded") and batch
    while owner do
      fire(owner, "on_dead")
      owner = batch_of(owner.parent)
    end
    review(batch)
  end,

  due = function(id)
    local batch = batch_of(id)
    if batch and batch.open == 2 then feed(batch) else close(batch, "abandoned") end
  end,
}
