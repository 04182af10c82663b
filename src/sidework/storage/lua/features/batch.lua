-- Batches, and chains, which are batches whose members come in stages. The tie is the batch's id.
--include lib/batches

local OPEN_FOR = 3600 -- seconds without a word, after which the producer is taken for dead
local DEEPEST = 100 -- The end of one member can end every batch around it, in one call.

local GIVEN_UP = "The batch was given up on, as its block failed or its process was silent for an hour. No callback will run."

-- The producer is still adding, to this batch or to one within it.
local function renew(batch)
  if not batch or batch.renewed or batch.open ~= ADDING then return end
  batch.renewed = true
  set_timer("batch", batch.id, now() + OPEN_FOR)
  renew(batch_of(batch.parent))
end

local function depth_of(batch)
  return batch and 1 + depth_of(batch_of(batch.parent)) or 0
end

local function why_closed(id)
  if unended(id) then return end
  local state = batch_of(id) and batch_of(id).state
  if state == "cancelled" then return "The batch has been cancelled." end
  if state == "abandoned" then return GIVEN_UP end
  return "The batch is not open. Add to it inside its `with` block, or from one of its members."
end

local orders = {}

function orders.open(route)
  local parent = unended(route.parent)
  if route.member and not parent then return why_closed(route.parent) end
  if depth_of(parent) >= DEEPEST then
    return "Batches and chains nest " .. DEEPEST .. " deep at most. If each starts the next, pass detached=True."
  end
  call("HSET", key.batch .. route.id, "state", "running", "open", ADDING, "stages", route.stages or 0,
    "created", decimal(now()), "description", route.description or "")
  call("ZADD", key.batches, now(), route.id)
  loaded_batches[route.id] = nil
  local batch = batch_of(route.id)
  if parent then
    set(batch, "parent", parent.id)
    if route.opener then set(batch, "opener", route.opener) end
    list_as_open(batch, true)
    add(parent, "total", 1)
    recount(batch, "pending")
  end
  renew(batch)
end

-- Stores jobs to start later, as a callback or in a stage, each with the route in route.route.
function orders.keep(route, raws)
  local batch = unended(route.id)
  for _, raw in ipairs(batch and raws or {}) do
    if route.stage then
      call("RPUSH", batch.hash .. ":stage:" .. route.stage, route.route, raw)
    else
      call("HSET", batch.hash, route.callback, raw, route.callback .. ":route", route.route)
    end
  end
  renew(batch)
end

function orders.renew(route) renew(unended(route.id)) end

-- A database transaction is adding members, so the batch must not end before they are here or known not to come.
function orders.hold(route)
  local batch = unended(route.id)
  if not batch then return batch_of(route.id) and why_closed(route.id) end -- Its opening may be in the outbox too.
  add(batch, "held", call("HSET", batch.hash, "hold " .. route.hold, route.outbox))
end

function orders.release(route)
  local batch = batch_of(route.id)
  call("SREM", key.unswept, route.id)
  if not batch then return end
  for _, hold in ipairs(route.holds) do add(batch, "held", 0 - call("HDEL", batch.hash, "hold " .. hold)) end
  review(batch)
end

function orders.close(route)
  if not batch_of(route.id) or batch_of(route.id).state == "abandoned" then return GIVEN_UP end
  close(unended(route.id))
end

function orders.abandon(route) close(unended(route.id), "abandoned") end

function orders.cancel(route) close(unended(route.id), "cancelled") end

features.batch = {
  order = function(route, raws) return orders[route.order](route, raws) end,

  admits = function(job, id) return job.new and not starting and why_closed(id) end,

  drops = function(_, id) return is_cancelled_batch(batch_of(id)) end,

  moved = function(job, id, state)
    local batch = unended(id)
    if not batch or job.untracked or state == "running" and batch.dead == 0 then return end
    if job.new then
      add(batch, "total", "1")
      add(batch, "pending", "1")
      renew(batch)
      return batch.pending == 1 and review(batch)
    end
    -- What a member has opened and not closed by the end of its run, it never will.
    if batch.opened > 0 and state ~= "running" then
      for child in string.gmatch(call("HGET", batch.hash, "opened by " .. job.jid) or "", "%S+") do
        close(unended(child), "abandoned")
      end
    end
    local before = batch.dead > 0 and call("SREM", batch.hash .. ":dead", job.jid) == 1 and "dead" or "pending"
    local after = state == "dead" and "dead" or not job.gone and "pending" or state ~= "succeeded" and "dropped"
    if state == "dead" then call("SADD", batch.hash .. ":dead", job.jid) end
    if before == after then return end
    add(batch, after, 1)
    add(batch, before, "-1") -- As text: Redis is slow to print a number.
    if state == "dead" or state == "discarded" then mourn(batch) end
    review(batch)
  end,

  due = function(id)
    local batch = unended(id)
    if batch and batch.died > 0 then mourn(batch) end
    if batch and batch.open == FEEDING then return feed(batch) end
    if batch and batch.open == ADDING then
      redis.log(redis.LOG_WARNING, "sidework: the batch " .. id .. " is abandoned, since its producer has gone")
    end
    close(batch, "abandoned")
  end,
}
