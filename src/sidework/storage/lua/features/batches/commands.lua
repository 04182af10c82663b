-- The commands that producers send to a batch. A command is a route: its "order" field names one
-- of these functions, and its "id" is the batch's. Outbox rows store these routes, so the names
-- cannot change. A command may return a rejection.
local clock = require("lib/clock")
local counts = require("features/batches/counts")
local lifecycle = require("features/batches/lifecycle")

local MAX_DEPTH = 100 -- The end of one member can end every batch around it, in a single call.

local function depth_of(batch)
  if not batch then return 0 end
  return 1 + depth_of(counts.load(batch.parent))
end

local commands = {}

-- Creates a batch, nested in `route.parent` if that has not ended. With `route.member`, it must
-- not have ended.
function commands.open(route)
  local parent = counts.load_unfinished(route.parent)
  if route.member and not parent then return lifecycle.reject_if_ended(route.parent) end
  if depth_of(parent) >= MAX_DEPTH then
    return lifecycle.rejection("Batches and chains nest " .. MAX_DEPTH .. " deep at most. "
      .. "If each starts the next, pass detached=True.")
  end
  call("HSET", key.batch .. route.id,
    "state", "running",
    "open", counts.ADDING,
    "stages", route.stages or 0,
    "created", clock.format(clock.now()),
    "description", route.description or "")
  call("ZADD", key.batches, clock.now(), route.id)
  local batch = counts.reload(route.id)
  if parent then
    counts.set(batch, "parent", parent.id)
    if route.opener then counts.set(batch, "opener", route.opener) end
    lifecycle.set_open_in_parent(batch, true)
    counts.add(parent, "total", 1)
    lifecycle.count_in_parent(batch, "pending")
  end
  lifecycle.keep_open(batch)
end

-- Stores jobs to enqueue later by `route.route`: in `route.stage`, or as `route.callback`.
function commands.keep(route, raws)
  local batch = counts.load_unfinished(route.id)
  if not batch then return end
  for _, raw in ipairs(raws) do
    if route.stage then
      call("RPUSH", batch.hash .. ":stage:" .. route.stage, route.route, raw)
    else
      call("HSET", batch.hash, route.callback, raw, route.callback .. ":route", route.route)
    end
  end
  lifecycle.keep_open(batch)
end

-- Reports that the producer is still alive.
function commands.renew(route)
  lifecycle.keep_open(counts.load_unfinished(route.id))
end

-- Keeps the batch from ending while a database transaction adds members through an outbox.
function commands.hold(route)
  local batch = counts.load(route.id)
  if not batch then return end -- The command that opens it may be in the outbox too.
  if batch.ended then return lifecycle.reject_if_ended(route.id) end
  counts.add(batch, "held", call("HSET", batch.hash, "hold " .. route.hold, route.outbox))
end

-- Removes holds, because their members have arrived or never will.
function commands.release(route)
  call("SREM", key.unswept, route.id)
  local batch = counts.load(route.id)
  if not batch then return end
  for _, hold in ipairs(route.holds) do
    if call("HDEL", batch.hash, "hold " .. hold) == 1 then counts.add(batch, "held", -1) end
  end
  lifecycle.advance(batch)
end

-- Reports that the producer has added all its members.
function commands.close(route)
  local batch = counts.load(route.id)
  if not batch or batch.state == "abandoned" then
    return lifecycle.rejection(lifecycle.ABANDONED)
  end
  lifecycle.close(counts.load_unfinished(route.id))
end

-- Reports that the producer has failed.
function commands.abandon(route)
  lifecycle.close(counts.load_unfinished(route.id), "abandoned")
end

function commands.cancel(route)
  lifecycle.close(counts.load_unfinished(route.id), "cancelled")
end

return commands
